"""HTTPProxy and IngressGateway. Run it with `kopf run -A -m kopfstand_ingress`."""

from kopfstand_ingress.handlers import app
from kopfstand_ingress.models import HTTPProxy, IngressGateway

__all__ = ["HTTPProxy", "IngressGateway", "app"]

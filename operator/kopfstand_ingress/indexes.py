"""The operator, and the indexes that its handlers search."""

from kopfstand import Operator
from kopfstand_ingress.certificates import wildcard_of
from kopfstand_ingress.models import HTTPProxy
from kopfstand_ingress.rules import followed, host_of, secret_of

app = Operator("kopfstand-ingress")


@app.index(HTTPProxy)
def by_host(proxy: HTTPProxy) -> str | None:
    return host_of(proxy) or None


@app.index(HTTPProxy)
def by_include(proxy: HTTPProxy) -> list[str]:
    return ["/".join(target) for _, target, _ in followed(proxy)]


@app.index(HTTPProxy)
def by_certificate_name(proxy: HTTPProxy) -> list[str]:
    """The names by which a certificate can cover the host of a root with TLS."""
    return [host_of(proxy), wildcard_of(host_of(proxy))] if host_of(proxy) and secret_of(proxy) else []

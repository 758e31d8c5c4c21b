"""The operator, and the indexes that its handlers search."""

from kopfstand import Operator
from kopfstand_ingress.models import HTTPProxy
from kopfstand_ingress.rules import followed, host_of

app = Operator("kopfstand-ingress")


@app.index(HTTPProxy)
def by_host(proxy: HTTPProxy) -> str | None:
    return host_of(proxy) or None


@app.index(HTTPProxy)
def by_include(proxy: HTTPProxy) -> list[str]:
    return ["/".join(target) for _, target, _ in followed(proxy)]

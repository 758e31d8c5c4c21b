"""Short spellings of proxies and what they refer to."""

from kubernetes_asyncio.client import V1Secret, V1Service

from kopfstand import from_dict
from kopfstand_ingress import HTTPProxy, IngressGateway
from tests.support.certificates import certificate_for

WILDCARD = certificate_for("*.example.com")
GATEWAY = IngressGateway(metadata={"name": "edge"})


def route(*conditions, to="web", port=80):
    return {"conditions": list(conditions), "services": [{"name": to, "port": port}]}


def include(name, *conditions, **more):
    return {"name": name, "conditions": list(conditions), **more}


def prefix(path):
    return {"prefix": path}


def proxy(name, *includes, namespace=None, routes=None, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    spec |= {"includes": list(includes), "routes": [route()] if routes is None else routes}
    return from_dict(HTTPProxy, {"metadata": metadata, "spec": spec})


def root(name, *includes, fqdn=None, secret=None, **spec):
    host = {"fqdn": fqdn or f"{name}.example.com"} | ({"tls": {"secretName": secret}} if secret else {})
    return proxy(name, *includes, **{"virtualhost": host, **spec})


def service(name, port=80, **metadata):
    return V1Service(metadata={"name": name, **metadata}, spec={"ports": [{"port": port}]})


def tls_secret(name, pair=None):
    certificate, key = pair or WILDCARD
    return V1Secret(metadata={"name": name}, string_data={"tls.crt": certificate, "tls.key": key})

"""A gateway's ConfigMap, Deployment and Service. Pure."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from kubernetes_asyncio.client import V1ConfigMap, V1Deployment, V1Service

from kopfstand import from_dict
from kopfstand_ingress.models import Address, IngressGateway, LoadBalancer
from kopfstand_ingress.traefik import (
    CERTIFICATES_FOLDER,
    PORTS,
    ROUTES_FOLDER,
    TLS_FOLDER,
    certificates_file,
    routes_file,
)

LABEL = "ingress.kopfstand.dev/gateway"
_LIST = "ingress.kopfstand.dev/certificate-list"
_ROUTES = "routes.yaml"


def config_map_for(routes: str, secrets: Sequence[str]) -> V1ConfigMap:
    """The routes, and the names of the Secrets that they need."""
    return V1ConfigMap(data={_ROUTES: routes, "secrets": " ".join(secrets)})


def routes_in(config_map: V1ConfigMap | None) -> tuple[str, list[str]]:
    """What `config_map_for` was given."""
    data = (config_map and config_map.data) or {}
    stored = json.loads(data.get(_ROUTES) or routes_file([], {}))
    # A ConfigMap of the first release lists the certificates among the routes.
    listed = [item["certFile"].split("/")[-2] for item in stored.pop("tls", {}).get("certificates", ())]
    return json.dumps(stored, separators=(",", ":")), listed or data.get("secrets", "").split()


def deployment_for(
    gateway: IngressGateway, arguments: Sequence[str], certificates: Mapping[str, str]
) -> V1Deployment:
    """`certificates` has each TLS Secret's certificate, by name."""
    labels = {LABEL: gateway.metadata.name}
    # Traefik logs the private key of a certificate that it finds listed twice. It would find a file at the
    # top of a volume both by the kubelet's link and in the kubelet's own folder, so both files are nested.
    # During an update there are two such folders, so the list comes from the pod, where it never changes.
    listing = {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{_LIST}']"}
    routes = {"name": gateway.metadata.name, "items": [{"key": _ROUTES, "path": f"nested/{_ROUTES}"}]}
    sources: dict[str, dict[str, Any]] = {ROUTES_FOLDER: {"configMap": routes}}
    if certificates:
        sources[CERTIFICATES_FOLDER] = {
            "downwardAPI": {"items": [{"path": "nested/list.yaml", "fieldRef": listing}]}
        }
    for name in certificates:
        # Optional, so that a Secret that has just gone cannot keep a pod from starting.
        sources[f"{TLS_FOLDER}/{name}"] = {"secret": {"secretName": name, "optional": True}}
    container = {
        "name": "traefik",
        "image": gateway.spec.image,
        "args": arguments,
        "env": [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}}}
        ],
        "ports": [{"name": name, "containerPort": port} for name, port in PORTS.items()],
        "readinessProbe": {"httpGet": {"path": "/ping", "port": "traefik"}},
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": _digest(path), "mountPath": path, "readOnly": True} for path in sources],
    }
    pod = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": _digest(path), **source} for path, source in sources.items()],
    }
    # Traefik does not watch certificate files, so a renewed one rolls the pods.
    annotations = {"ingress.kopfstand.dev/certificates": _digest("".join(certificates.values()))}
    # Of several Secrets with one certificate, only one is listed.
    annotations[_LIST] = certificates_file(
        {text: name for name, text in certificates.items() if text}.values()
    )
    template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}
    spec = {"replicas": gateway.spec.replicas, "selector": {"matchLabels": labels}, "template": template}
    return from_dict(V1Deployment, {"spec": spec})


def service_for(gateway: IngressGateway) -> V1Service:
    ports = [
        {"name": "http", "port": 80, "targetPort": "web"},
        {"name": "https", "port": 443, "targetPort": "websecure"},
    ]
    spec = {"type": gateway.spec.service_type, "selector": {LABEL: gateway.metadata.name}, "ports": ports}
    return from_dict(V1Service, {"spec": spec})


def load_balancer_of(service: V1Service) -> LoadBalancer | None:
    if service.spec.type != "LoadBalancer":
        return LoadBalancer(ingress=[Address(ip=service.spec.cluster_ip)])
    given = service.status and service.status.load_balancer and service.status.load_balancer.ingress
    return LoadBalancer(ingress=[Address(ip=a.ip, hostname=a.hostname) for a in given]) if given else None


def is_available(deployment: V1Deployment) -> bool:
    conditions = (deployment.status and deployment.status.conditions) or ()
    return any((condition.type, condition.status) == ("Available", "True") for condition in conditions)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]

"""Where a kind lives in the API."""

import functools
import re
from typing import NamedTuple
from urllib.parse import quote

from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json


class Key(NamedTuple):
    """Which object of a kind. The namespace of a cluster-scoped object is ""."""

    namespace: str
    name: str


class Kind(NamedTuple):
    """One kind at one version, with what is needed to build its URLs."""

    group: str
    version: str
    name: str
    plural: str
    namespaced: bool

    @property
    @functools.cache  # noqa: B019
    def api_version(self) -> str:
        """As an object's `apiVersion` spells it."""
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    @functools.cache  # noqa: B019
    def resource(self) -> str:
        """As kubectl and a CRD's name spell it: `deployments.apps`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str = "", name: str | None = None, subresource: str | None = None) -> str:
        """The URL path of the collection, or of one object, or of its subresource."""
        path = _collection_path(self, namespace)
        if name is not None:
            path += f"/{_segment(name)}"
        return f"{path}/{_segment(subresource)}" if subresource else path

    def describe(self, key: Key) -> str:
        """How messages name an object: `ConfigMap default/notes`."""
        return f"{self.name} {key.namespace}/{key.name}" if key.namespace else f"{self.name} {key.name}"

    def stub(self, key: Key) -> Json:
        """An object that states nothing but which one it is."""
        metadata = {"name": key.name, "namespace": key.namespace} if key.namespace else {"name": key.name}
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata}


SECRET = Kind("", "v1", "Secret", "secrets", True)
CONFIG_MAP = Kind("", "v1", "ConfigMap", "configmaps", True)
NAMESPACE = Kind("", "v1", "Namespace", "namespaces", False)
EVENT = Kind("", "v1", "Event", "events", True)
POD = Kind("", "v1", "Pod", "pods", True)
SERVICE = Kind("", "v1", "Service", "services", True)
CLAIM = Kind("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", True)
VOLUME = Kind("", "v1", "PersistentVolume", "persistentvolumes", False)
NODE = Kind("", "v1", "Node", "nodes", False)
STORAGE_CLASS = Kind("storage.k8s.io", "v1", "StorageClass", "storageclasses", False)
DEPLOYMENT = Kind("apps", "v1", "Deployment", "deployments", True)
STATEFUL_SET = Kind("apps", "v1", "StatefulSet", "statefulsets", True)
REPLICA_SET = Kind("apps", "v1", "ReplicaSet", "replicasets", True)
DAEMON_SET = Kind("apps", "v1", "DaemonSet", "daemonsets", True)
JOB = Kind("batch", "v1", "Job", "jobs", True)
CRD = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", False)
LEASE = Kind("coordination.k8s.io", "v1", "Lease", "leases", True)
# The kinds whose status only a cluster with controllers and a node writes.
WORKLOADS = DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, JOB, POD, CLAIM
# Every cluster has this namespace for life, so its uid serves as the cluster's.
HUB_NAMESPACE = "kube-system"


def key_of(obj: Json) -> Key:
    """The key of an object in its wire form."""
    metadata = obj["metadata"]
    return Key(metadata.get("namespace", ""), metadata["name"])


@functools.lru_cache(maxsize=1024)
def _collection_path(kind: Kind, namespace: str) -> str:
    path = f"/apis/{kind.group}/{kind.version}" if kind.group else f"/api/{kind.version}"
    if namespace and kind.namespaced:
        path += f"/namespaces/{_segment(namespace)}"
    return f"{path}/{kind.plural}"


_PLAIN = re.compile("[a-z0-9][-a-z0-9.]*")


def _segment(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    # The server decodes %2F before it routes, so quoting alone would let a name reach a subresource.
    if text in ("", ".", "..") or "/" in text or "%" in text:
        raise UsageError(f"{text!r} is not a name: a name is not empty, '.' or '..', and has no '/' or '%'")
    return quote(text, safe="")


_IRREGULAR = {
    "child": "children",
    "person": "people",
    "index": "indices",
    "matrix": "matrices",
    "quiz": "quizzes",
    "leaf": "leaves",
    "shelf": "shelves",
    "life": "lives",
    "knife": "knives",
    "hero": "heroes",
    "echo": "echoes",
    "mouse": "mice",
    "man": "men",
    "data": "data",
    "metadata": "metadata",
    "series": "series",
}


def plural_of(kind: str) -> str:
    """The English plural of a kind's last word, in lower case."""
    last = re.split("(?=[A-Z][a-z])", kind)[-1].lower()
    word = kind.lower()
    if last in _IRREGULAR:
        return word.removesuffix(last) + _IRREGULAR[last]
    if word.endswith("sis"):
        return word[:-2] + "es"
    if re.search("[^aeiou]y$", word):
        return word[:-1] + "ies"
    if re.search("[^aious]s$", word) and not kind.endswith("S"):
        return word  # Already plural, like Endpoints or Settings.
    return word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")

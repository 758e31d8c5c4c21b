"""What a pod gives its process, without a kubelet."""

import os
from urllib.parse import urlsplit

from kopfstand.testing.cluster import connection_of
from kopfstand.testing.control_plane import serving_certificate
from tests.support.process import BIN, ROOT

# The account's folder is a constant under /var/run, which a test must not write to.
_REDIRECT = """\
from kubernetes_asyncio.config import incluster_config

incluster_config.SERVICE_TOKEN_FILENAME = {token!r}
incluster_config.SERVICE_CERT_FILENAME = {certificate!r}
"""


def as_pod(cluster, folder, namespace, token):
    """An environment with a service account and no kubeconfig."""
    (folder / "token").write_text(token)
    (folder / "namespace").write_text(namespace)
    redirect = _REDIRECT.format(token=str(folder / "token"), certificate=str(serving_certificate(cluster)[0]))
    (folder / "sitecustomize.py").write_text(redirect)
    return {
        "PATH": str(BIN),
        "HOME": str(folder),
        "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)]),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(urlsplit(connection_of(cluster)["server"]).port),
    }

"""How to reach a cluster's server: its URL, the proxy on the way, and TLS."""

import contextlib
import ipaddress
import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from yarl import URL

from kopfstand.client.errors import LoginError
from kopfstand.model.json import Json


def server_of(cluster: Json) -> URL:
    """The server's URL. As in kubectl, an address without a scheme means plain HTTP."""
    text = cluster["server"]
    url = URL(text if "://" in text else f"http://{text}")
    if url.user or url.password:
        raise LoginError("a user or password in the server's URL is not supported")
    if url.scheme not in ("http", "https") or not url.host:
        raise LoginError("its server is not an http or https URL")
    return url.with_query(None).with_fragment(None)


def proxy_for(cluster: Json, server: URL) -> str | None:
    """The cluster's `proxy-url`, or else the proxy that the environment names for this server."""
    source, proxy = "proxy-url", cluster.get("proxy-url")
    if not proxy and not _is_direct(server, cluster["server"]):
        source = f"{server.scheme.upper()}_PROXY"
        proxy = _variable(source)
    if not proxy:
        return None
    url = URL(proxy if "://" in proxy else f"http://{proxy}")
    if url.scheme not in ("http", "https"):
        raise LoginError(f"{source} names a {url.scheme} proxy, and only http and https ones are supported")
    return str(url)


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_direct(server: URL, as_written: str) -> bool:
    """Whether the server is on this machine or in NO_PROXY. Go's rules include networks and ports."""
    host, address = server.host or "", None
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
    if (host == "localhost" and host in as_written) or (address and address.is_loopback):
        return True
    for entry in _variable("NO_PROXY").lower().replace(" ", "").split(","):
        name = entry.removesuffix(f":{server.port}").strip("[]")
        if entry == "*":
            return True
        if address:
            with contextlib.suppress(ValueError):
                if address in ipaddress.ip_network(name, strict=False):
                    return True
        elif name and (host == name or host.endswith("." + name.lstrip("*").lstrip("."))):
            return True
    return False


def tls_context(authority: bytes, certificate: bytes, key: bytes, insecure: bool) -> ssl.SSLContext:
    """A context from PEM data. Without an `authority` it trusts the system's."""
    if insecure and authority:
        raise LoginError("it has both a certificate-authority and insecure-skip-tls-verify")
    if certificate and not key:
        raise LoginError("it has a client-certificate and no client-key")
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # Like Go, trust an intermediate or a leaf that is given as the authority, and allow older CAs.
    tls.verify_flags = (tls.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    if insecure:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if certificate:
        with _as_file(certificate + b"\n" + key) as path:
            # With a password given, an encrypted key fails instead of prompting.
            tls.load_cert_chain(path, password="")
    return tls


@contextlib.contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """A path for `ssl`, which reads keys only from files. On Linux the content stays in memory."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "key")
            file.write_bytes(content)
            yield str(file)

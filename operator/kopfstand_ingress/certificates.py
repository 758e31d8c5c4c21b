"""What a TLS Secret holds, and which hosts Traefik would serve it for. Pure."""

import base64
import functools
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from kubernetes_asyncio.client import V1Secret


class Certificate(NamedTuple):
    """A certificate whose key fits it. `names` are its DNS names and its common name, in lower case."""

    fingerprint: bytes
    names: frozenset[str]

    def covers(self, host: str) -> bool:
        """Whether it names the host, exactly or by a wildcard."""
        return host in self.names or wildcard_of(host) in self.names

    def competes_with(self, other: "Certificate", host: str) -> bool:
        """Whether Traefik might serve this one for a host that should get the `other`.

        It chooses among all certificates that cover a host, and tries those with a wildcard last.
        """
        tried_later = self._has_wildcard and not other._has_wildcard
        return self.fingerprint != other.fingerprint and self.covers(host) and not tried_later

    @property
    def _has_wildcard(self) -> bool:
        return any(name.startswith("*") for name in self.names)


def wildcard_of(host: str) -> str:
    """The wildcard name that covers a host."""
    return "*." + host.partition(".")[2]


def certificate_in(secret: V1Secret | None) -> Certificate | None:
    """The Secret's certificate, if it and its key are PEM and belong together."""
    data = (secret and secret.data) or {}
    return _parsed(data.get("tls.crt", ""), data.get("tls.key", ""))


@functools.lru_cache(maxsize=4096)
def _parsed(chain: str, key: str) -> Certificate | None:
    try:
        leaf = x509.load_pem_x509_certificates(base64.b64decode(chain))[0]
        # The key is only compared, and checking an RSA key's primes would block the loop.
        private = load_pem_private_key(base64.b64decode(key), None, unsafe_skip_rsa_key_validation=True)
        if private.public_key() != leaf.public_key():
            return None
        names = [str(name.value) for name in leaf.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
        for extension in leaf.extensions:
            if isinstance(extension.value, x509.SubjectAlternativeName):
                names += extension.value.get_values_for_type(x509.DNSName)
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.DuplicateExtension, x509.InvalidVersion):
        return None
    return Certificate(leaf.fingerprint(hashes.SHA256()), frozenset(name.lower() for name in names))

"""Certificates for tests."""

import datetime
import ipaddress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Pair(NamedTuple):
    certificate: str
    key: str


def certificate_for(*names, issuer=None, ca=False):
    """A PEM certificate and its key. The first name is also the common name."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={names[0]}")
    signer = serialization.load_pem_private_key(issuer.key.encode(), None) if issuer else key
    signed_by = x509.load_pem_x509_certificate(issuer.certificate.encode()).subject if issuer else subject
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    alternatives = [
        x509.IPAddress(ipaddress.ip_address(n)) if n[0].isdigit() else x509.DNSName(n) for n in names
    ]
    builder = x509.CertificateBuilder(
        signed_by, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
    builder = builder.add_extension(x509.BasicConstraints(ca, None), critical=True)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Pair(builder.sign(signer, hashes.SHA256()).public_bytes(pem).decode(), private.decode())

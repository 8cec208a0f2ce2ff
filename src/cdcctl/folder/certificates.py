"""Certificates and keys as PEM: read from the files that people have, or made anew."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12

from cdcctl.errors import UsageError

_JAVA_STORES = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")
_PEM = b"-----BEGIN "


def read(path: Path, origin: str) -> bytes:
    """`origin` is the setting or the property that names the file."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}, which {origin} names: {error.strerror}.", "Check the path and its permissions."
        ) from error
    if content.startswith(_JAVA_STORES):
        raise UsageError(
            f"{path}, which {origin} names, is a JKS store. cdcctl reads PEM and PKCS#12.",
            f"Convert it: keytool -importkeystore -srckeystore {path} -destkeystore store.p12 -deststoretype PKCS12",
        )
    return content


def authorities(content: bytes, origin: str, password: str | None = None) -> str:
    try:
        if _PEM in content:
            found = x509.load_pem_x509_certificates(content)
        else:
            _, own, others = pkcs12.load_key_and_certificates(content, _bytes(password))
            found = [*([own] if own else []), *others]
    except ValueError:
        found = []
    if not found:
        raise UsageError(
            f"No certificate can be read from {origin}.", "It must be PEM, or PKCS#12 with the right password."
        )
    return _text(found)


def identity(certificate: bytes, key: bytes | None, origin: str, password: str | None) -> tuple[str, str]:
    """The certificate's chain, and its key as unencrypted PKCS#8, which every client takes."""
    try:
        if _PEM in certificate:
            chain, key = x509.load_pem_x509_certificates(certificate), key or certificate
            private = pem.load_pem_private_key(key, _bytes(password) if b"ENCRYPTED" in key else None)
        else:
            found, own, others = pkcs12.load_key_and_certificates(certificate, _bytes(password))
            if found is None or own is None:
                raise ValueError("no key")
            private, chain = found, [own, *others]
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise UsageError(
            f"No certificate with its key can be read from {origin}.",
            "Both must be PEM, or one PKCS#12 file. An encrypted key needs its password.",
        ) from None
    if private.public_key() != chain[0].public_key():
        raise UsageError(f"The key does not belong to the certificate of {origin}.", "Name the two files of one pair.")
    return _text(chain), private.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()


def self_signed(hosts: Sequence[str]) -> tuple[str, str]:
    """A certificate that is its own authority and never expires, and its key."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=cdcctl")
    names = [x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host) for host in hosts]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(2020, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return _text([certificate]), private.decode()


def java_truststore(certificates: str, password: str) -> bytes:
    found = x509.load_pem_x509_certificates(certificates.encode())
    named = [pkcs12.PKCS12Certificate(each, f"ca-{place}".encode()) for place, each in enumerate(found)]
    return pkcs12.serialize_java_truststore(named, pem.BestAvailableEncryption(password.encode()))


def java_keystore(certificate: str, key: str, password: str) -> bytes:
    own, *others = x509.load_pem_x509_certificates(certificate.encode())
    private, locked = pem.load_pem_private_key(key.encode(), None), pem.BestAvailableEncryption(password.encode())
    return pkcs12.serialize_key_and_certificates(b"client", private, own, others, locked)  # type: ignore[arg-type]


def _bytes(password: str | None) -> bytes | None:
    return password.encode() if password else None


def _text(certificates: list[x509.Certificate]) -> str:
    return b"".join(each.public_bytes(pem.Encoding.PEM) for each in certificates).decode()

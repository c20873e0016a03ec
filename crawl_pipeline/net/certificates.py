"""Reading certificates, and finding where a chain that lacks an issuer can be completed (RFC 5280, 4.2.2.1)."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import pkcs7
from cryptography.x509.oid import AuthorityInformationAccessOID, PublicKeyAlgorithmOID

_MOST_IN_ONE_FILE = 10
_LONGEST_URL = 1000
# RFC 5280 asks for DER or PKCS #7, and browsers also take PEM.
_FORMATS: tuple[Callable[[bytes], list[x509.Certificate]], ...] = (
    lambda data: [x509.load_der_x509_certificate(data)],
    x509.load_pem_x509_certificates,
    pkcs7.load_der_pkcs7_certificates,
    pkcs7.load_pem_pkcs7_certificates,
)
_UNREADABLE = (
    ValueError,
    TypeError,
    KeyError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
_KEY_TYPES = {
    PublicKeyAlgorithmOID.RSAES_PKCS1_v1_5: "RSA",
    PublicKeyAlgorithmOID.RSASSA_PSS: "RSA",
    PublicKeyAlgorithmOID.EC_PUBLIC_KEY: "EC",
    PublicKeyAlgorithmOID.DSA: "DSA",
    PublicKeyAlgorithmOID.ED25519: "Ed25519",
    PublicKeyAlgorithmOID.ED448: "Ed448",
}


@dataclass
class CertificateFields:
    """What a certificate says. A field that cannot be read is None, and costs none of the others."""

    subject: str | None = None
    issuer: str | None = None
    names: list[str] | None = None
    not_before: float | None = None
    not_after: float | None = None
    key_type: str | None = None


@contextmanager
def if_readable() -> Iterator[None]:
    """Leaves the block at a certificate that OpenSSL accepts and this stricter reader does not."""
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        yield


def read_certificates(files: Iterable[bytes]) -> list[x509.Certificate]:
    """Returns those in the files whose names can be read."""
    found: list[x509.Certificate] = []
    for data in files:
        for load in _FORMATS:
            with if_readable():
                loaded = load(data)[:_MOST_IN_ONE_FILE]
                found += [each for each in loaded if None not in (each.issuer, each.subject)]  # names are read lazily
                break
    return found


def fields_of(der: bytes) -> CertificateFields:
    fields = CertificateFields()
    with if_readable():
        certificate = x509.load_der_x509_certificate(der)
        with suppress(*_UNREADABLE):
            fields.subject = certificate.subject.rfc4514_string()
        with suppress(*_UNREADABLE):
            fields.issuer = certificate.issuer.rfc4514_string()
        with suppress(*_UNREADABLE):
            fields.names = _names(certificate)
        with suppress(*_UNREADABLE):
            fields.not_before = certificate.not_valid_before_utc.timestamp()
        with suppress(*_UNREADABLE):
            fields.not_after = certificate.not_valid_after_utc.timestamp()
        algorithm = certificate.public_key_algorithm_oid
        fields.key_type = _KEY_TYPES.get(algorithm, algorithm.dotted_string)
    return fields


def _names(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))]


def missing_issuer_url(chain: Sequence[x509.Certificate]) -> str | None:
    """Follows a chain from its first certificate as far as it goes, and returns where the next one can be had."""
    by_subject = {each.subject: each for each in chain}
    last = chain[0]
    while issuer := by_subject.pop(last.issuer, None):
        last = issuer
    if last.issuer == last.subject:
        return None
    with if_readable(), suppress(x509.ExtensionNotFound):
        for access in last.extensions.get_extension_for_class(x509.AuthorityInformationAccess).value:
            url = str(access.access_location.value)
            is_web = url.lower().startswith(("http://", "https://")) and len(url) <= _LONGEST_URL
            if access.access_method == AuthorityInformationAccessOID.CA_ISSUERS and is_web:
                return url
    return None

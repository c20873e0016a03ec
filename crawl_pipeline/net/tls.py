"""TLS over memory buffers. Unlike the event loop's own, it is small when idle, and it nests inside a proxy's TLS."""

import ssl
import warnings
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import certifi
from cryptography import x509

from crawl_pipeline.errors import BadInput
from crawl_pipeline.net.exchange import FetchError, Phase, Tls, shortage
from crawl_pipeline.outcomes import Reason

# What browsers offer. Python's default leaves out RSA key exchange and SHA-1 MACs, which older sites still need.
_BROWSER_CIPHERS = "@SECLEVEL=2:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:kRSA+AESGCM:kRSA+AES:!AESCCM:!aNULL"
_OP_LEGACY_SERVER_CONNECT = 0x4  # browsers do not insist on RFC 5746; Python names this option from 3.12
_RECORD = 16 * 1024
_WRONG_NAME = "wrong name"
_UNKNOWN_ISSUER = "incomplete chain or unknown authority"
_CAUSES = {  # by OpenSSL's X509_V_ERR_ number
    2: _UNKNOWN_ISSUER,
    9: "not yet valid",
    10: "expired",
    18: "self-signed",
    19: "unknown authority",
    20: _UNKNOWN_ISSUER,
    21: _UNKNOWN_ISSUER,
    62: _WRONG_NAME,
    64: _WRONG_NAME,
}


class Contexts:
    """The strict and the lenient TLS context. Each is made on first use, as loading authorities is slow."""

    def __init__(self, ca_bundle: Path | None) -> None:
        self._ca_bundle = ca_bundle

    @cached_property
    def strict(self) -> ssl.SSLContext:
        context = _context(_BROWSER_CIPHERS)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False
        trust(context, Path(certifi.where()))
        if self._ca_bundle is not None:
            trust(context, self._ca_bundle)
        return context

    @cached_property
    def lenient(self) -> ssl.SSLContext:
        context = _context("ALL:!aNULL:@SECLEVEL=0")
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context


def _context(ciphers: str) -> ssl.SSLContext:
    # Not `create_default_context`: its checks differ between Python versions, and would change a study's results.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers(ciphers)
    context.set_alpn_protocols(["http/1.1"])
    context.options |= _OP_LEGACY_SERVER_CONNECT
    return context


def trust(context: ssl.SSLContext, bundle: Path) -> None:
    try:
        context.load_verify_locations(bundle)
    except ssl.SSLError:
        raise BadInput(f"network.ca_bundle: {bundle} is not a file of PEM certificates.") from None
    except OSError as error:
        raise shortage(error) or BadInput(f"network.ca_bundle: cannot read {bundle}: {error.strerror}.") from None


class TlsLayer:
    """One TLS session. After each call, `outgoing` may hold bytes for the peer."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.established = False
        self.closed = False
        self.error: FetchError | None = None
        self.outgoing = ssl.MemoryBIO()
        self._incoming = ssl.MemoryBIO()
        self._host = host
        # OpenSSL's wildcards never match an underscore, but those of browsers do.
        checks_name = context.check_hostname
        self._own_name_check = checks_name and "_" in host
        context.check_hostname = checks_name and not self._own_name_check
        try:
            self._session = context.wrap_bio(self._incoming, self.outgoing, server_hostname=host.encode())
        except (ValueError, ssl.SSLError):
            raise FetchError(Reason.TLS_ERROR, "not a possible server name", Phase.TLS) from None
        finally:
            context.check_hostname = checks_name

    def encrypt(self, data: bytes) -> bytes:
        try:
            self._session.write(data)
        except ssl.SSLError as error:
            self.error = _failure(error)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        """Returns the plain bytes, even those before a fault. It also drives the handshake."""
        pieces: list[bytes] = []
        # A memory buffer never shrinks, so it is given little at a time.
        for start in range(0, len(data) or 1, _RECORD):
            self._incoming.write(data[start : start + _RECORD])
            try:
                if not self.established:
                    self._handshake()
                while self._incoming.pending and not self.closed:
                    pieces.append(self._session.read(_RECORD))
                    self.closed = not pieces[-1]
            except ssl.SSLWantReadError:
                continue
            except ssl.SSLZeroReturnError:
                self.closed = True
            except ssl.SSLError as error:
                self.error = _failure(error)
            if self.closed or self.error:
                break
        return b"".join(pieces)

    def describe(self, problem: str | None) -> Tls:
        issuer = expires = None
        # OpenSSL accepts certificates that this stricter reader does not.
        with suppress(ValueError, TypeError, KeyError, x509.InvalidVersion), warnings.catch_warnings(action="ignore"):
            certificate = x509.load_der_x509_certificate(self._session.getpeercert(binary_form=True) or b"")
            expires = certificate.not_valid_after_utc.timestamp()
            issuer = certificate.issuer.rfc4514_string()[:500]
        return Tls(self._session.version() or "", issuer, expires, problem)

    def _handshake(self) -> None:
        self._session.do_handshake()
        if self._own_name_check:
            names = (self._session.getpeercert() or {}).get("subjectAltName", ())
            parent = self._host.partition(".")[2]
            wanted = (self._host, f"*.{parent}") if "." in parent else (self._host,)
            if not any(name[0] == "DNS" and str(name[1]).lower() in wanted for name in names):
                self.error = FetchError(Reason.TLS_CERTIFICATE, _WRONG_NAME, Phase.TLS)
        self.established = True


def _failure(error: ssl.SSLError) -> FetchError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return FetchError(Reason.TLS_CERTIFICATE, _CAUSES.get(error.verify_code, error.verify_message), Phase.TLS)
    cause = (error.reason or "handshake failed").lower().replace("_", " ")
    if cause in ("wrong version number", "record layer failure", "packet length too long"):
        cause = "the answer is not TLS"
    elif cause in ("unsupported protocol", "tlsv1 alert protocol version"):
        cause = "legacy TLS version"
    return FetchError(Reason.TLS_ERROR, cause, Phase.TLS)

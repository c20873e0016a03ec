"""TLS over memory buffers. Unlike the event loop's own, it is small when idle, and it nests inside a proxy's TLS."""

import _ssl
import hashlib
import ssl
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from crawl_pipeline.errors import BadInput
from crawl_pipeline.net.certificates import if_readable, missing_issuer_url, read_certificates
from crawl_pipeline.net.exchange import FetchError, Phase, Tls, shortage
from crawl_pipeline.outcomes import Reason

# What browsers offer. Python's default leaves out RSA key exchange and SHA-1 MACs, which older sites still need.
_BROWSER_CIPHERS = "@SECLEVEL=2:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:kRSA+AESGCM:kRSA+AES:!AESCCM:!aNULL"
_OP_LEGACY_SERVER_CONNECT = 0x4  # browsers do not insist on RFC 5746; Python names this option from 3.12
_RECORD = 16 * 1024
_WRONG_NAME = "wrong name"
_UNKNOWN_AUTHORITY = "unknown authority"
UNKNOWN_ISSUER = "incomplete chain or unknown authority"
# By OpenSSL's X509_V_ERR_ number:
_ISSUER_NOT_FOUND = (2, 20, 21)
_CAUSES = {
    **dict.fromkeys(_ISSUER_NOT_FOUND, UNKNOWN_ISSUER),
    9: "not yet valid",
    10: "expired",
    18: "self-signed",
    19: _UNKNOWN_AUTHORITY,
    62: _WRONG_NAME,
    64: _WRONG_NAME,
}


class CompletingContext(ssl.SSLContext):
    """Knows some fetched issuers. OpenSSL trusts all that it is given, so `TlsLayer` checks where the chain ends."""

    roots: frozenset[bytes]  #: the authorities that were trusted before, in DER


class Contexts:
    """The TLS contexts. Each is made on first use, as loading authorities is slow."""

    def __init__(self, ca_bundle: Path | None) -> None:
        self._ca_bundle = ca_bundle

    @cached_property
    def strict(self) -> ssl.SSLContext:
        context = _checking(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        trust(context, Path(certifi.where()))
        if self._ca_bundle is not None:
            trust(context, self._ca_bundle)
        return context

    @cached_property
    def lenient(self) -> ssl.SSLContext:
        context = _offering(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ALL:!aNULL:@SECLEVEL=0")
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context

    def completing(self, fetched: Sequence[x509.Certificate]) -> CompletingContext | None:
        """Returns a context for chains that lack these issuers, or None if none of them names a trusted authority."""
        named = {each.issuer for each in fetched}
        if not (roots := [root for root in self._authorities if root.subject in named]):
            return None
        context = CompletingContext(ssl.PROTOCOL_TLS_CLIENT)
        context.roots = frozenset(root.public_bytes(Encoding.DER) for root in roots)
        issuers = [each.public_bytes(Encoding.DER) for each in fetched if each.issuer != each.subject]
        try:
            _checking(context).load_verify_locations(cadata=b"".join([*context.roots, *issuers]))
        except ssl.SSLError:
            return None
        return context

    @cached_property
    def _authorities(self) -> list[x509.Certificate]:
        return read_certificates(self.strict.get_ca_certs(binary_form=True))


def _offering(context: ssl.SSLContext, ciphers: str) -> ssl.SSLContext:
    # Not `create_default_context`: its checks differ between Python versions, and would change a study's results.
    context.set_ciphers(ciphers)
    context.set_alpn_protocols(["http/1.1"])
    context.options |= _OP_LEGACY_SERVER_CONNECT
    return context


def _checking(context: ssl.SSLContext) -> ssl.SSLContext:
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST
    context.hostname_checks_common_name = False
    return _offering(context, _BROWSER_CIPHERS)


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
        self._roots = context.roots if isinstance(context, CompletingContext) else None
        # OpenSSL's wildcards never match an underscore, but those of browsers do.
        checks_name = context.check_hostname
        self._own_name_check = checks_name and "_" in host
        context.check_hostname = checks_name and not self._own_name_check
        try:
            self._session = context.wrap_bio(self._incoming, self.outgoing, server_hostname=host.encode())
        except (ValueError, ssl.SSLError):
            raise FetchError(Reason.TLS_ERROR, "not a possible server name", Phase.TLS, is_lasting=True) from None
        finally:
            context.check_hostname = checks_name

    def encrypt(self, data: bytes) -> bytes:
        try:
            self._session.write(data)
        except ssl.SSLError as error:
            self.error = self._failure(error)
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
                self.error = self._failure(error)
            if self.closed or self.error:
                break
        return b"".join(pieces)

    def describe(self, problem: str | None) -> Tls:
        """Says what the handshake showed, even if it failed. No session is resumed, so each is sent its own chain."""
        sent, cipher = self._chain(verified=False), self._session.cipher()
        chain = tuple(hashlib.sha256(certificate).hexdigest() for certificate in sent)
        issuer = expires = None
        with if_readable():
            leaf = x509.load_der_x509_certificate(sent[0] if sent else b"")
            expires = leaf.not_valid_after_utc.timestamp()
            issuer = leaf.issuer.rfc4514_string()[:500]
        return Tls(
            version=self._session.version(),
            cipher=cipher[0] if cipher else None,
            chain=chain,
            certificates=dict(zip(chain, sent, strict=True)),
            issuer=issuer,
            expires=expires,
            problem=problem,
            chain_repaired=self._roots is not None,
        )

    def _handshake(self) -> None:
        self._session.do_handshake()
        if self._own_name_check:
            names = (self._session.getpeercert() or {}).get("subjectAltName", ())
            parent = self._host.partition(".")[2]
            wanted = (self._host, f"*.{parent}") if "." in parent else (self._host,)
            if not any(name[0] == "DNS" and str(name[1]).lower() in wanted for name in names):
                self.error = FetchError(Reason.TLS_CERTIFICATE, _WRONG_NAME, Phase.TLS)
        if self._roots is not None and self._roots.isdisjoint(self._chain(verified=True)[-1:]):
            self.error = FetchError(Reason.TLS_CERTIFICATE, _UNKNOWN_AUTHORITY, Phase.TLS)
        self.established = True

    def _chain(self, *, verified: bool) -> list[bytes]:
        """Returns the chain in DER, leaf first: as OpenSSL completed and checked it, or as it was sent."""
        session = self._session._sslobj  # type: ignore[attr-defined]  # Python makes these public from 3.13
        chain = session.get_verified_chain() if verified else session.get_unverified_chain()
        return [certificate.public_bytes(_ssl.ENCODING_DER) for certificate in chain or ()]

    def _failure(self, error: ssl.SSLError) -> FetchError:
        if isinstance(error, ssl.SSLCertVerificationError):
            refused = FetchError(
                Reason.TLS_CERTIFICATE, _CAUSES.get(error.verify_code, error.verify_message), Phase.TLS
            )
            if error.verify_code in _ISSUER_NOT_FOUND and (sent := read_certificates(self._chain(verified=False))):
                refused.issuer_url = missing_issuer_url(sent)
            return refused
        cause = (error.reason or "handshake failed").lower().replace("_", " ")
        if cause in ("wrong version number", "record layer failure", "packet length too long"):
            cause = "the answer is not TLS"
        elif cause in ("unsupported protocol", "tlsv1 alert protocol version"):
            cause = "legacy TLS version"
        return FetchError(Reason.TLS_ERROR, cause, Phase.TLS, is_lasting=not self.established)

"""A small web on loopback: a name server, and an HTTP and an HTTPS listener that serve any number of hosts."""

import asyncio
import itertools
import re
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, cast

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from dnslib import AAAA, QTYPE, RCODE, RR, A, DNSError, DNSRecord

from crawl_pipeline.demo.answers import Answer, Hit, bytes_of, reply

LOOPBACK = "127.0.0.1"
_TTL = 300
_NOT_FOUND = reply("Not found", 404)
_CLIENT_LEFT = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)

DnsFault = Callable[[str], int | None]


class Web:
    """The practice web. From construction until `close`, it serves on a background thread and records requests."""

    listens_on = LOOPBACK
    #: In place of a response code, for a DNS query that gets no answer.
    DROP = -1

    def __init__(self) -> None:
        self.ca = trustme.CA(organization_name="Practice Root")
        self.hits: list[Hit] = []
        self._sites: dict[str, _Site] = {}
        self.dns_down = False  #: while set, every DNS query gets SERVFAIL
        #: Each is given the name in a DNS query, and may return the response code that it gets instead of an answer.
        self.dns_faults: list[DnsFault] = [lambda name: RCODE.SERVFAIL if self.dns_down else None]
        self._names = _NameServer(self.dns_faults)
        #: The name in every DNS query. Asking for both kinds of address is two queries.
        self.lookups = self._names.lookups
        self._counts: Counter[tuple[str, str]] = Counter()
        self._connections = itertools.count(1)
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="practice-web", daemon=True)
        self._thread.start()
        self._run(self._listen())
        self.resolver = f"{LOOPBACK}:{self._dns.get_extra_info('sockname')[1]}"
        #: The real port behind each standard one.
        self.ports: dict[int, int] = {port: s.sockets[0].getsockname()[1] for port, s in self._servers.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._run(self._stop())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def site(
        self,
        host: str,
        routes: dict[str, Answer],
        *,
        schemes: Collection[str] = ("http", "https"),
        cert: trustme.LeafCert | None = None,
        address: str | None = LOOPBACK,
    ) -> None:
        """Adds or replaces a host. The route "*" answers every other path but /robots.txt.

        Hosts share the listeners, so none can refuse a connection: one without "https" fails the handshake, and one
        without "http" hangs up on the request. Nothing listens at any `address` but the default.
        """
        self._sites[host] = _Site(routes, schemes, cert)
        self._names.addresses[host] = address

    def network(self, folder: Path) -> dict[str, Any]:
        """Returns the `network` settings that lead to this web, and puts its authority's certificate in `folder`."""
        # Several webs may share a folder, each with an authority of its own.
        bundle = folder.absolute() / f"practice-ca-{self.ports[443]}.pem"
        bundle.parent.mkdir(parents=True, exist_ok=True)
        bundle.write_bytes(self.ca.cert_pem.bytes())
        return {"allow_private": True, "ca_bundle": str(bundle), "resolvers": [self.resolver], "ports": {**self.ports}}

    def _run(self, coroutine: Coroutine[None, None, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self) -> None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.sslobject_class = _AlertingConnection
        tls.sni_callback = self._choose_certificate
        self._dns, _ = await self._loop.create_datagram_endpoint(lambda: self._names, (LOOPBACK, 0))
        self._servers = {
            port: await asyncio.start_server(self._serve, self.listens_on, 0, ssl=context, backlog=1024, limit=2**20)
            for port, context in {80: None, 443: tls}.items()
        }

    async def _stop(self) -> None:
        self._dns.close()
        for server in self._servers.values():
            server.close()
        # A connection that was just accepted starts its task only now, hence the loop.
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await asyncio.sleep(0)

    def _choose_certificate(self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> int | None:
        host = (name or LOOPBACK).removesuffix(".")
        site = self._sites.get(host)
        if site is None or "https" not in site.schemes:
            return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE
        if site.tls is None:
            site.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            (site.cert or _certificate_for(host, self.ca)).configure_cert(site.tls)
        connection.context = site.tls
        return None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = next(self._connections)
        try:
            while True:
                hit = self._record(await reader.readuntil(b"\r\n\r\n"), connection, reader, writer)
                data = await bytes_of(self._answer_to(hit), hit)
                if data is None:
                    break
                await hit.send(data)
                if hit.headers.get("connection", "").lower() == "close":
                    break
            writer.close()
            await writer.wait_closed()
        except (*_CLIENT_LEFT, asyncio.CancelledError):
            pass
        finally:
            writer.transport.abort()

    def _record(self, head: bytes, connection: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Hit:
        request, *lines = head.decode("latin-1").strip().split("\r\n")
        path = request.partition(" ")[2].rpartition(" ")[0]
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]").lower().removesuffix(".")
        self._counts[host, path] += 1
        tls, now = writer.get_extra_info("ssl_object") is not None, time.time()
        hit = Hit(host, path, headers, tls, self._counts[host, path], connection, now, now, reader, writer)
        self.hits.append(hit)
        return hit

    def _answer_to(self, hit: Hit) -> Answer:
        site = self._sites.get(hit.host)
        if site is None:
            return _NOT_FOUND
        if ("https" if hit.tls else "http") not in site.schemes:
            return lambda _: None
        otherwise = _NOT_FOUND if hit.path == "/robots.txt" else site.routes.get("*", _NOT_FOUND)
        return site.routes.get(hit.path, otherwise)


@dataclass
class _Site:
    routes: dict[str, Answer]
    schemes: Collection[str]
    cert: trustme.LeafCert | None
    tls: ssl.SSLContext | None = None


class _NameServer(asyncio.DatagramProtocol):
    """Answers DNS queries for the practice web's hosts."""

    def __init__(self, faults: list[DnsFault]) -> None:
        self.addresses: dict[str, str | None] = {}
        self.lookups: list[str] = []
        self._faults = faults

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: tuple[str, int]) -> None:
        try:
            query = DNSRecord.parse(data)
        except DNSError:
            return
        self.lookups.append(name := str(query.q.qname).lower().removesuffix("."))
        code = next(filter(None, (fault(name) for fault in self._faults)), None)
        if code != Web.DROP:
            self._transport.sendto(self._answer(query, name, code).pack(), addr)

    def _answer(self, query: DNSRecord, name: str, code: int | None) -> DNSRecord:
        response = query.reply()
        if code:
            response.header.rcode = code
        elif name not in self.addresses:
            response.header.rcode = RCODE.NXDOMAIN
        elif address := self.addresses[name]:
            kind, record = (QTYPE.AAAA, AAAA) if ":" in address else (QTYPE.A, A)
            if query.q.qtype == kind:
                response.add_answer(RR(query.q.qname, kind, ttl=_TTL, rdata=record(address)))
        return response


class _AlertingConnection(ssl.SSLObject):
    """asyncio drops the connection when a handshake fails. A real server first sends the alert that says why."""

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLError:
            raise ssl.SSLWantReadError from None


def _certificate_for(host: str, ca: trustme.CA) -> trustme.LeafCert:
    try:
        return ca.issue_cert(host)
    except UnicodeError:
        # trustme holds names to IDNA 2008, but hosts with an emoji or an underscore exist, and browsers reach them.
        return _renamed(ca.issue_cert("unnamed.test"), host, ca)


def expired_certificate(host: str, ca: trustme.CA) -> trustme.LeafCert:
    return ca.issue_cert(host, not_after=datetime.now(UTC) - timedelta(days=30))


def _renamed(leaf: trustme.LeafCert, host: str, ca: trustme.CA) -> trustme.LeafCert:
    old = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes())
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), old.serial_number, old.not_valid_before_utc, old.not_valid_after_utc
    )
    for extension in old.extensions:
        is_name = isinstance(extension.value, x509.SubjectAlternativeName)
        value = x509.SubjectAlternativeName([x509.DNSName(host)]) if is_name else extension.value
        builder = builder.add_extension(value, extension.critical)
    key = serialization.load_pem_private_key(ca.private_key_pem.bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return trustme.LeafCert(leaf.private_key_pem.bytes(), pem, [])

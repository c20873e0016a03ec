"""A c-ares channel, driven by the event loop itself: a thread would have to fight it for the interpreter."""

import asyncio
import socket
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import pycares
from pycares import errno as codes

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.net.exchange import shortage

_TICK = 0.1
_FLAGS = pycares.ARES_FLAG_EDNS | pycares.ARES_FLAG_STAYOPEN


class DnsRecord(NamedTuple):
    """An address or an alias in an answer. Names are in lower case, without a final dot."""

    name: str
    type: str
    value: str
    ttl: int


class Reply(NamedTuple):
    """The answer to one query, for one family of addresses."""

    code: int | None  #: c-ares' error, if any
    addresses: tuple[str, ...] = ()
    ttl: int = 0
    fault: OwnFault | None = None
    records: tuple[DnsRecord, ...] = ()

    @property
    def is_verdict(self) -> bool:
        """Whether it says what addresses the name has, even if that is none."""
        return self.code in (None, codes.ARES_ENODATA, codes.ARES_ENOTFOUND, codes.ARES_EBADNAME)


class Channel:
    """Sends DNS queries to `servers`, or to the system's if there are none.

    A query goes to each server once, and c-ares fits its wait to the usual answer: at least 0.25 s. A new channel that
    is `patient` sends it three times, and listens for 14 s.
    """

    def __init__(self, servers: Sequence[str], *, patient: bool = False) -> None:
        #: c-ares keeps these in a cache that can be neither bounded nor bypassed, other than with a new channel.
        self.answered: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._waiting = 0
        self._sockets: set[int] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._retired = False
        self.closed = False
        timeout, tries = (2, 3) if patient else (1, 1)
        try:
            self._ares = pycares.Channel(
                flags=_FLAGS,
                timeout=timeout,
                tries=tries,
                sock_state_cb=self._watch,
                socket_receive_buffer_size=1 << 20,
            )
        except pycares.AresError:
            raise _no_socket() or OwnFault("Cannot start the DNS resolver: check /etc/resolv.conf.") from None
        if servers:
            try:
                self._ares.servers = list(servers)
            except pycares.AresError:
                self.close()
                raise BadInput(f"network.resolvers: cannot use {', '.join(servers)}.") from None
        self.servers: list[str] = self._ares.servers

    def ask(self, name: str, record_type: int) -> asyncio.Future[Reply]:
        future: asyncio.Future[Reply] = self._loop.create_future()
        replied = False

        def on_reply(result: pycares.DNSResult | None, code: int | None) -> None:
            nonlocal replied
            if replied:  # an error found before sending is both passed here and raised
                return
            replied = True
            self._waiting -= 1
            if code in (None, codes.ARES_ENOTFOUND, codes.ARES_ENODATA):
                self.answered.add(name)
            if code == codes.ARES_ENOTFOUND:
                result = _withheld_result(sys._getframe(1))
            if not future.done():
                future.set_result(_reply(result, code))

        self._waiting += 1
        try:
            self._ares.query(name, record_type, callback=on_reply)
        except pycares.AresError as error:
            on_reply(None, error.args[0])
        if self._timer is None:
            self._timer = self._loop.call_later(_TICK, self._tick)
        return future

    def retire(self) -> None:
        """Closes the channel once the questions already asked have ended."""
        self._retired = True
        if not self._waiting:
            self.close()

    def close(self) -> None:
        if self.closed:
            return
        self._ares.cancel()
        for descriptor in list(self._sockets):
            self._watch(descriptor, False, False)
        if self._timer is not None:
            self._timer.cancel()
        self.closed = True
        self._ares.close()

    def _watch(self, descriptor: int, readable: bool, writable: bool) -> None:
        if self.closed:  # pycares destroys a channel on another thread
            return
        self._loop.remove_reader(descriptor)
        self._loop.remove_writer(descriptor)
        self._sockets.discard(descriptor)
        if readable:
            self._loop.add_reader(descriptor, self._ares.process_read_fd, descriptor)
        if writable:
            self._loop.add_writer(descriptor, self._ares.process_write_fd, descriptor)
        if readable or writable:
            self._sockets.add(descriptor)

    def _tick(self) -> None:
        for descriptor in list(self._sockets):  # or a late event loop would time out what has been answered
            self._ares.process_read_fd(descriptor)
        self._ares.process_fd(pycares.ARES_SOCKET_BAD, pycares.ARES_SOCKET_BAD)
        self._timer = self._loop.call_later(_TICK, self._tick) if self._waiting else None
        if self._retired:
            self.retire()


def _reply(result: pycares.DNSResult | None, code: int | None) -> Reply:
    if result is None:
        # c-ares reports a socket that it could not open as a server that it could not reach.
        return Reply(code, fault=_no_socket() if code in (codes.ARES_ECONNREFUSED, codes.ARES_ENOMEM) else None)
    records = tuple(_records(result))
    addresses = tuple(dict.fromkeys(record.value for record in records if record.type != "CNAME"))
    if code or not addresses:
        return Reply(code or codes.ARES_ENODATA, records=records)
    return Reply(None, addresses, min(record.ttl for record in result.answer), records=records)


def _records(result: pycares.DNSResult) -> Iterator[DnsRecord]:
    for record in result.answer:
        match record.data:
            case pycares.ARecordData(addr=address):
                yield DnsRecord(record.name.lower(), "A", address, record.ttl)
            case pycares.AAAARecordData(addr=address):
                yield DnsRecord(record.name.lower(), "AAAA", address, record.ttl)
            case pycares.CNAMERecordData(cname=target):
                yield DnsRecord(record.name.lower(), "CNAME", target.lower(), record.ttl)


def _withheld_result(caller: FrameType) -> pycares.DNSResult | None:
    """Reads an NXDOMAIN answer, which holds the aliases that led nowhere. pycares has it, but does not pass it on."""
    message, parse = caller.f_locals.get("dnsrec"), getattr(pycares, "parse_dnsrec", None)  # neither is promised
    return parse(message)[0] if message and parse else None


def _no_socket() -> OwnFault | None:
    try:
        socket.socket(type=socket.SOCK_DGRAM).close()
    except OSError as error:
        return shortage(error)
    return None

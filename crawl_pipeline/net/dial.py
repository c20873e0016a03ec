"""A TCP connection to the first of a host's addresses that accepts one (RFC 8305).

Each address keeps its own errno, which tells our faults from the site's. aiohappyeyeballs drops them when they differ.
"""

import asyncio
import errno
import os
import socket
from itertools import zip_longest

from crawl_pipeline.net.connection import HttpConnection
from crawl_pipeline.net.exchange import FetchError, Phase, shortage
from crawl_pipeline.outcomes import Reason

MAX_TRIED = 6
STAGGER = 0.25

_NO_IPV6 = {errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT, errno.ENETUNREACH, errno.EADDRNOTAVAIL}
_NO_ROUTE = {*_NO_IPV6, errno.ENETDOWN, errno.EHOSTUNREACH, errno.EINVAL}


async def dial(addresses: tuple[str, ...], port: int) -> HttpConnection:
    """Connects to one of the addresses. It has no deadline, so the caller cancels it."""
    if not addresses:
        raise ValueError("there is no address to connect to")
    errors: dict[str, OSError] = {}
    if len(addresses) == 1:
        connection = await _connect(addresses[0], port, errors)
    else:
        connection = await _race(_alternate_families(addresses)[:MAX_TRIED], port, errors)
    if connection is None:
        raise _failure({address: errors[address] for address in addresses if address in errors})
    return connection


def has_route(address: str) -> bool:
    """Asks this machine's routing table. Connecting a UDP socket sends nothing."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as asking:
            asking.connect((address, 9))
    except OSError as error:
        return error.errno not in _NO_ROUTE
    return True


async def _connect(address: str, port: int, errors: dict[str, OSError]) -> HttpConnection | None:
    try:
        return (await asyncio.get_running_loop().create_connection(lambda: HttpConnection(address), address, port))[1]
    except OSError as error:
        if (fault := shortage(error)) and not _lacks_route(address, error):
            raise fault from error
        errors[address] = error
        return None


async def _race(addresses: list[str], port: int, errors: dict[str, OSError]) -> HttpConnection | None:
    tasks: set[asyncio.Task[HttpConnection | None]] = set()
    try:
        while addresses or tasks:
            if addresses:
                tasks.add(asyncio.create_task(_connect(addresses.pop(0), port, errors)))
            wait = STAGGER if addresses else None
            done, _ = await asyncio.wait(tasks, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                tasks.remove(task)
                if (connection := task.result()) is not None:
                    return connection
        return None
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(_close_loser)


def _close_loser(task: asyncio.Task[HttpConnection | None]) -> None:
    if not task.cancelled() and task.exception() is None and (connection := task.result()) is not None:
        connection.close()


def _alternate_families(addresses: tuple[str, ...]) -> list[str]:
    same = [address for address in addresses if (":" in address) == (":" in addresses[0])]
    other = [address for address in addresses if address not in same]
    return [address for pair in zip_longest(same, other) for address in pair if address]


def _lacks_route(address: str, error: OSError) -> bool:
    """Says whether the fault is on our side. A distant router's refusal can give the same error numbers."""
    return (":" in address and error.errno in _NO_IPV6) or (error.errno in _NO_ROUTE and not has_route(address))


def _failure(errors: dict[str, OSError]) -> Exception:
    telling = [error for address, error in errors.items() if not _lacks_route(address, error)]
    if not telling and all(":" in address for address in errors):
        detail = "only IPv6 addresses, and this machine has no IPv6 route"
        return FetchError(Reason.CONNECT_ERROR, detail, Phase.CONNECT, is_lasting=True)
    if not telling:
        failure = FetchError(Reason.CONNECT_ERROR, "this machine has no route to the address", Phase.CONNECT)
        failure.is_ours = True
        return failure
    if (number := telling[0].errno or errno.EIO) == errno.ETIMEDOUT:
        return FetchError(Reason.TIMEOUT, "no connection in time", Phase.CONNECT)
    refused = all(error.errno == errno.ECONNREFUSED for error in telling)
    return FetchError(Reason.CONNECT_ERROR, os.strerror(number).lower(), Phase.CONNECT, is_lasting=refused)

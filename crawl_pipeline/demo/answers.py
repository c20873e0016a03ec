"""How a site of the practice web answers a request, with ready-made answers."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from html import escape
from http.client import responses


@dataclass
class Hit:
    """One request that the practice web received, and the connection to answer it on."""

    host: str  #: without port or brackets
    path: str  #: with the query
    headers: dict[str, str]  #: by lower-case name
    tls: bool
    nth: int  #: counts requests for this host and path, from 1
    connection: int  #: equal for requests that shared a connection
    at: float  #: when the request arrived, as `time.time()`
    ended: float  #: when the latest bytes of the answer were sent; `at` if there were none
    reader: asyncio.StreamReader = field(repr=False)
    _writer: asyncio.StreamWriter = field(repr=False)

    async def send(self, data: bytes) -> None:
        # Stamped before writing, so that a busy machine can never make a client's pause look shorter than it was.
        self.ended = time.time()
        self._writer.write(data)
        await self._writer.drain()
        # Draining does not yield while the client keeps up, and an endless answer must not starve the other sites.
        await asyncio.sleep(0)


#: The bytes to send, or a function that returns them. A function that returns None closes the connection.
Answer = bytes | Callable[[Hit], bytes | Awaitable[bytes | None] | None]


async def bytes_of(answer: Answer, hit: Hit) -> bytes | None:
    result = answer(hit) if callable(answer) else answer
    return await result if inspect.isawaitable(result) else result


def reply(body: bytes | str = b"", status: int = 200, **headers: str) -> bytes:
    """Returns a whole response. `retry_after="5"` is sent as `Retry-After: 5`."""
    content = body.encode() if isinstance(body, str) else body
    fields = {"Content-Type": "text/html; charset=utf-8", "Content-Length": str(len(content))}
    fields |= {name.replace("_", "-").title(): value for name, value in headers.items()}
    lines = [f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}", *(f"{k}: {v}" for k, v in fields.items())]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + content


def page(text: str, *links: str) -> bytes:
    anchors = "".join(f'<a href="{escape(link)}">{escape(link)}</a>\n' for link in links)
    return reply(f"<!doctype html>\n<title>{escape(text[:60])}</title>\n<p>{escape(text)}</p>\n{anchors}")


def redirect(location: str, status: int = 302, **headers: str) -> bytes:
    return reply(b"", status, location=location, **headers)


def robots(text: str | bytes) -> bytes:
    return reply(text, content_type="text/plain")


def in_turn(*answers: Answer) -> Answer:
    """Gives the first request the first answer, and so on. The last answer repeats."""
    return lambda hit: bytes_of(answers[min(hit.nth, len(answers)) - 1], hit)


def slowly(seconds: float, answer: Answer) -> Answer:
    async def late(hit: Hit) -> bytes | None:
        await asyncio.sleep(seconds)
        return await bytes_of(answer, hit)

    return late


async def hang(hit: Hit) -> None:
    """Says nothing for as long as the client waits."""
    while await hit.reader.read(65536):
        pass

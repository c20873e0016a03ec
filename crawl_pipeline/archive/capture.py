"""A capture as users' code gets it."""

from dataclasses import dataclass, field
from functools import cached_property

import httpx

from crawl_pipeline.archive.reader import Record, resolved
from crawl_pipeline.net.content import Content, StoredResponse
from crawl_pipeline.parse.charsets import css_charset, html_charset, to_utf8, xml_charset
from crawl_pipeline.parse.html import is_html
from crawl_pipeline.policy.media import media_type

#: The most bytes of a body, once it is decompressed.
MAX_CONTENT = 200_000_000


@dataclass(eq=False)
class Capture:
    """A reached URL's final response. A revisit has the body of its original. Nothing is unpacked until it is used."""

    url_id: int
    url: str
    final_url: str
    kind: str
    site: str
    rank: int | None  #: of the seed that it is, or came from
    _status: int = field(repr=False)
    _is_partial: bool = field(repr=False)
    _body: Record = field(repr=False)
    _revisit: Record | None = field(repr=False)
    _dom: Record | None = field(repr=False)

    @property
    def status(self) -> int:
        """For a 304, that of the original."""
        return self._response.status if self._status == 304 else self._status

    @cached_property
    def headers(self) -> httpx.Headers:
        """By name in any case. Repeated ones are joined by commas, and `get_list` gives them apart."""
        return httpx.Headers([(name.encode(), value.encode()) for name, value in self._response.headers], "utf-8")

    @property
    def content(self) -> bytes:
        """The body, decompressed."""
        return self._content.data

    @cached_property
    def text(self) -> str:
        """The body, decoded as a browser would. For a page that is its HTML."""
        content_type = self._response.header("content-type")
        if is_html(content_type, self.content):
            declared_in = html_charset
        else:
            declared_in = css_charset if media_type(content_type) == "text/css" else xml_charset
        return to_utf8(self.content, content_type, declared_in)[0].decode()

    @cached_property
    def dom(self) -> str | None:
        """The page's HTML after its scripts had run, or None if it was not rendered."""
        return self._dom.block().decode(errors="replace") if self._dom else None

    @property
    def truncated(self) -> bool:
        """Whether `content` is only the start of the body."""
        return self._is_partial or self._content.cut

    @cached_property
    def _content(self) -> Content:
        return self._response.content(MAX_CONTENT)

    @cached_property
    def _response(self) -> StoredResponse:
        original = self._body.response()
        return resolved(self._revisit.response(), original) if self._revisit else original


def stored_size(capture: Capture) -> int:
    """Returns the bytes that a capture holds before it is unpacked."""
    return sum(record.place.length for record in (capture._body, capture._dom) if record)

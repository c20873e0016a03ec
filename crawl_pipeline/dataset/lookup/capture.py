"""One archived response of any wave, read within bounds in order to be shown."""

from datetime import datetime
from functools import cached_property
from typing import Any

from polars import col

from crawl_pipeline.archive.reader import Place
from crawl_pipeline.dataset.captures import NotCaptured
from crawl_pipeline.dataset.lookup.subject import read_subject
from crawl_pipeline.dataset.lookup.waves import StoredWave
from crawl_pipeline.net.content import Content, StoredResponse
from crawl_pipeline.outcomes import State
from crawl_pipeline.parse.charsets import to_utf8, xml_charset
from crawl_pipeline.parse.html import Document, is_html, parse_html
from crawl_pipeline.parse.main_text import main_blocks
from crawl_pipeline.policy.urls import route_of
from crawl_pipeline.study.settings import TextMethod

#: A body that is stored larger than this is not read at all. Of the others, only the start is decoded.
MAX_STORED, MAX_DECODED = 32_000_000, 2_000_000


class ShownCapture:
    """The response to a URL: the one that was asked for at a given time, or else the wave's last."""

    def __init__(self, wave: StoredWave, url: str, time: datetime | None = None) -> None:
        subject = read_subject(url)
        self.wave, self.files = wave, wave.tables(subject.site)
        rows = self.files.scan("index").filter(col("url").is_in([url, *subject.urls]))
        rows = rows.filter(fetch_time=time) if time else rows
        if not (found := rows.sort("fetch_time").tail(1).collect().to_dicts()):
            raise NotCaptured(f"Wave {wave.name} has no such response for {subject.name[:200]}.")
        self.row: dict[str, Any] = found[0]  #: of `index`
        self.url: str = self.row["url"] + route_of(url)

    @classmethod
    def of_outcome(cls, wave: StoredWave, url: str) -> "ShownCapture":
        """Finds the response at which a URL's redirects ended."""
        subject = read_subject(url)
        answered = wave.tables(subject.site).scan("outcomes").filter(url=url).drop_nulls("final_url")
        best = answered.select("state", "final_url", "fetched_at").sort(col("state") != State.DONE.value).head(1)
        for _, final_url, time in best.collect().rows():
            return cls(wave, final_url, time)
        raise NotCaptured(f"Wave {wave.name} has no response for {subject.name[:200]}.")

    @property
    def obstacle(self) -> str | None:
        """Says why the response cannot be read, if it cannot."""
        if self.row["warc_filename"] not in self.files.keys:
            if self.wave.manifest:
                return "This wave's archive has been removed."
            return "This response is not in the store yet. A working shard stores its responses every minute."
        if self.row["content_size"] > MAX_STORED:
            return f"This response is over {MAX_STORED // 10**6} MB, which is too large to show. The archive has it."
        return None

    @cached_property
    def response(self) -> StoredResponse:
        if self.obstacle:
            raise NotCaptured(self.obstacle)
        return self.files.archive.response(self.row)

    @cached_property
    def content(self) -> Content:
        return self.response.content(MAX_DECODED)

    @cached_property
    def document(self) -> Document | None:
        """The page as it was sent, if it is HTML or plain text."""
        declared, body = self.response.header("content-type"), self.content.data
        is_text = self.row["content_mime_type"] == "text/plain" or is_html(declared, body)
        return parse_html(body, declared, self.url) if is_text else None

    @cached_property
    def rendered(self) -> Document | None:
        """The page as a browser left it, if one rendered it."""
        place = self._rendering("dom")
        dom = place and self.files.archive.read(place).block()[:MAX_DECODED]
        return parse_html(dom, "text/html; charset=utf-8", self.url) if dom else None

    @property
    def has_screenshot(self) -> bool:
        return self._rendering("screenshot") is not None

    def screenshot(self) -> bytes:
        if not (place := self._rendering("screenshot")):
            raise NotCaptured(f"Wave {self.wave.name} has no screenshot of {self.url[:200]}.")
        return self.files.archive.read(place).block()

    @property
    def text_method(self) -> TextMethod:
        return self.wave.manifest.text_method if self.wave.manifest else "fast"

    def text(self, method: TextMethod | None = None) -> list[str]:
        """Returns the headings and paragraphs of the main content, by default as its own wave found them."""
        page = self.rendered or self.document
        return main_blocks(page, method or self.text_method) if page else []

    @cached_property
    def source(self) -> str | None:
        """The body as text, or None if it is binary."""
        body = self.content.data
        if self.document:
            return body.decode(self.document.encoding, "replace")
        text = to_utf8(body, self.response.header("content-type"), xml_charset)[0].decode()
        return None if "\0" in text[:1024] else text

    def _rendering(self, kind: str) -> Place | None:
        for outcome in self._rendered_outcomes:
            if (key := self.files.keys.get(outcome[f"{kind}_filename"])) and outcome[f"{kind}_length"] <= MAX_STORED:
                return Place(key, outcome[f"{kind}_offset"], outcome[f"{kind}_length"])
        return None

    @cached_property
    def _rendered_outcomes(self) -> list[dict[str, Any]]:
        if not self.wave.start or self.wave.start.settings["render"] == "never":
            return []
        own = self.files.scan("outcomes").filter(fetched_at=self.row["fetch_time"], final_url=self.url)
        return own.select("^(dom|screenshot)_.*$").drop_nulls("dom_filename").head(1).collect().to_dicts()

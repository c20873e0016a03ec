"""The stylesheets, images and fonts that the archive has for a page, embedded so that showing it takes no request."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from polars import col

from crawl_pipeline.archive.reader import Damaged
from crawl_pipeline.dataset.lookup.capture import ShownCapture
from crawl_pipeline.parse.charsets import css_charset, to_utf8
from crawl_pipeline.parse.css import css_links
from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.link_list import Link
from crawl_pipeline.parse.links import links_of
from crawl_pipeline.policy.urls import canonical_href
from crawl_pipeline.storage.store.base import Missing

MAX_FILES, MAX_FILE_BYTES = 200, 2_000_000
#: Of all that is read for one page, and of all that is embedded in it.
MAX_BYTES = 12_000_000
#: Each redirect or import takes another look at the index.
_ROUNDS = 3
_KINDS = ("stylesheet", "image", "font")
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_REFERENCE = re.compile(
    r"""(?P<import>@import\s*+)?(?:url\(\s*+(?P<url>"[^"\n]*+"|'[^'\n]*+'|[^\s"'()]*+)\s*+\)"""
    r"""|(?(import)(?P<string>"[^"\n]*+"|'[^'\n]*+')|(?!)))""",
    re.IGNORECASE,
)
NOTHING = "data:,"


def data_url(media_type: str | None, data: bytes) -> str:
    safe_type = media_type if media_type and _MEDIA_TYPE.fullmatch(media_type) else "application/octet-stream"
    return f"data:{safe_type};base64,{base64.b64encode(data).decode()}"


class _File(NamedTuple):
    url: str
    content_type: str | None
    media_type: str | None
    data: bytes


class ArchivedRequisites:
    """Turns a page's references into `data:` URLs. One that the wave did not fetch becomes an empty one."""

    def __init__(self, capture: ShownCapture, page: Document) -> None:
        settings = capture.wave.start.settings if capture.wave.start else {}
        self._wave, self._strip_params = capture.files, tuple(settings["fetch.strip_params"])
        self._files: dict[str, _File] = {}
        self._redirects: dict[str, str] = {}
        self._room_to_read = self._room_to_embed = MAX_BYTES
        if settings["requisites"] or settings["render"] != "never":
            self._gather(self._targets(links_of(page, for_replay=True).links))

    def embedded(self, reference: str, base: str) -> str:
        if reference.startswith(("data:", "#")):
            return reference
        file = self._take(reference, base)
        return data_url(file.media_type, file.data) if file else NOTHING

    def stylesheet(self, reference: str, base: str, depth: int = 0) -> str:
        file = self._take(reference, base) if depth < _ROUNDS else None
        return (
            self.css(to_utf8(file.data, file.content_type, css_charset)[0].decode(), file.url, depth + 1)
            if file
            else ""
        )

    def css(self, text: str, base: str, depth: int = 0) -> str:
        """Embeds what a stylesheet refers to. A reference that this misses is stopped by the browser's policy."""

        def embed(found: re.Match[str]) -> str:
            reference = (found["url"] or found["string"] or "").strip("\"'")
            if reference.startswith(("data:", "#")):
                return found[0]
            if found["import"]:
                imported = self.stylesheet(reference, base, depth).encode()
                return f'@import url("{data_url("text/css", imported)}")'
            return f'url("{self.embedded(reference, base)}")'

        return _REFERENCE.sub(embed, text)

    def _take(self, reference: str, base: str) -> _File | None:
        url = (self._files and canonical_href(reference, base, self._strip_params)) or ""
        for _ in range(_ROUNDS):
            url = self._redirects.get(url, url)
        if (file := self._files.get(url)) and len(file.data) <= self._room_to_embed:
            self._room_to_embed -= len(file.data)
            return file
        return None

    def _targets(self, links: Iterable[Link]) -> list[str]:
        needed = sorted((link for link in links if link.kind in _KINDS), key=lambda link: _KINDS.index(link.kind))
        return [canonical_href(link.target, None, self._strip_params) or link.target for link in needed[:MAX_FILES]]

    def _gather(self, wanted: list[str]) -> None:
        for _ in range(_ROUNDS):
            new = [url for url in wanted if url not in self._files][: MAX_FILES - len(self._files)]
            if not new:
                return
            index = self._wave.scan("index").filter(col("url").is_in(new)).sort("fetch_time")
            rows = index.unique("url", keep="last", maintain_order=True).collect().to_dicts()
            moved = {row["url"]: row["fetch_redirect"] for row in rows if row["fetch_redirect"]}
            files = self._read([row for row in rows if row["subset"] == "warc" and self._fits(row)])
            self._redirects |= moved
            self._files |= {file.url: file for file in files}
            sheets = (file for file in files if file.media_type == "text/css")
            links = (link for sheet in sheets for link in css_links(sheet.data, sheet.content_type, sheet.url))
            wanted = [*moved.values(), *self._targets(links)]

    def _fits(self, row: dict[str, Any]) -> bool:
        return row["warc_filename"] in self._wave.keys and row["content_size"] <= MAX_FILE_BYTES

    def _read(self, rows: list[dict[str, Any]]) -> list[_File]:
        archive, files = self._wave.archive, []
        for row, record in archive.read_many(sorted(rows, key=archive.body_of), archive.body_of):
            with suppress(Damaged, Missing):
                response = record.response()
                data, is_cut = response.content(min(MAX_FILE_BYTES, self._room_to_read))
                self._room_to_read -= len(data)
                if not is_cut:
                    files.append(_File(row["url"], response.header("content-type"), row["content_mime_type"], data))
            if not self._room_to_read:
                break
        return files

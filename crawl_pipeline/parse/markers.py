"""Reads `markers.toml`, and says which challenge or parking service a response fits. That file explains the fields."""

import re
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Literal

import msgspec

from crawl_pipeline.parse.outline import Outline
from crawl_pipeline.policy.urls import Url

# All that the tags of a bare page may be. F5 wraps its scripts in the last.
_BARE_TAGS = frozenset({"html", "head", "body", "title", "meta", "link", "script", "noscript", "apm_do_not_touch"})


class Evidence(msgspec.Struct, frozen=True):
    """A short page or a refusal, in the lower-case forms that markers are written in."""

    page: Outline
    title: str
    words: str
    markup: str
    is_refused: bool
    is_bare: bool

    @classmethod
    def of(cls, page: Outline, url: Url, *, is_refused: bool, may_be_bare: bool) -> "Evidence":
        # Any page may link to a vendor, and the vendor's own site loads its own files.
        markup = _squeezed("".join(f"<{t.name}{t.attributes}>{t.content}" for t in page.tags if t.name != "a"))
        site = url.host.removeprefix("www.")
        markup = markup.replace(f"/{site}/", "/").replace(f".{site}/", "/")
        is_empty = page.is_short and not (page.title or page.text) and {tag.name for tag in page.tags} <= _BARE_TAGS
        return cls(page, page.title.lower(), page.text.lower(), markup, is_refused, may_be_bare and is_empty)


class Marker(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One row of the table. A response fits it if all the conditions that it has hold."""

    name: str
    source: str
    header: tuple[str, re.Pattern] | None = None  # type: ignore[type-arg]
    url: tuple[str, re.Pattern] | None = None  # type: ignore[type-arg]
    title: re.Pattern | None = None  # type: ignore[type-arg]
    words: tuple[str, ...] = ()
    markup: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    page: Literal["short", "bare", "refusal"] | None = None

    @property
    def needs_body(self) -> bool:
        return bool(self.title or self.words or self.markup or self.page)

    def fits_head(self, url: Url, header: Callable[[str], str | None]) -> bool:
        if self.header and not self.header[1].match((header(self.header[0]) or "").lower()):
            return False
        return not self.url or (url.host.removeprefix("www.") == self.url[0] and bool(self.url[1].match(url.target)))

    def fits_body(self, seen: Evidence) -> bool:
        return (
            (self.page != "refusal" or seen.is_refused)
            and (self.page != "bare" or (seen.is_bare and self._owns_scripts(seen.page)))
            and (not self.title or bool(self.title.match(seen.title)))
            and (not self.words or _has_any(seen.words, self.words))
            and (not self.markup or _has_any(seen.markup, self.markup))
            and not _has_any(seen.markup, self.unless)
        )

    def _owns_scripts(self, page: Outline) -> bool:
        own = self.scripts or self.markup
        return all(_has_any(src.lower(), own) for script in page.named("script") if (src := script.get("src")))


class Cues(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What makes a page with a 2xx status worth reading."""

    headers: tuple[str, ...]
    titles: tuple[str, ...]
    large: tuple[str, ...]
    small: tuple[str, ...]


class MarkerTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cues: Cues
    challenge: tuple[Marker, ...]
    parked: tuple[Marker, ...]


def _squeezed(markup: str) -> str:
    return "".join(markup.lower().split()).replace("'", '"')


def _has_any(text: str, parts: Iterable[str]) -> bool:
    return any(part in text for part in parts)


TABLE = msgspec.toml.decode(
    files(__package__).joinpath("markers.toml").read_bytes(),
    type=MarkerTable,
    dec_hook=lambda _, pattern: re.compile(pattern),
)

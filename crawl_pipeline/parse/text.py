"""What a page says: its main text, language and metadata, and which blocks its whole site repeats."""

import re
from collections.abc import Iterable

import msgspec
from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.language import language_of
from crawl_pipeline.parse.main_text import main_blocks
from crawl_pipeline.parse.metadata import metadata_of, metas_of, one_line
from crawl_pipeline.parse.reservations import reservations_of
from crawl_pipeline.study.settings import TextMethod

MAX_TITLE = 1_000
MAX_TEXT = 2_000_000
MAX_JSON_LD_SCRIPTS = 100
MAX_JSON_LD_SIZE = 1_000_000

_WRAPPER_START = re.compile(r"(?:\s|<!--|<!\[CDATA\[|//|/\*|\*/)*+")

# For `Boilerplate`.
MIN_PAGES = 5
MIN_SHARE = 0.5
MAX_COUNTERS = 500_000
MAX_BLOCKS_COUNTED = 2_000

# A page with less than both of these left would be a copy that lost its text, more likely than a page of its own.
_ENOUGH_CHARACTERS = 200
_ENOUGH_SHARE = 0.2


class Page(msgspec.Struct, frozen=True):
    """The text of one page, and what it says about itself."""

    title: str | None
    text: str  #: headings and paragraphs, with a blank line between each two
    language: str | None  #: ISO 639-1
    json_ld: list[str]  #: each a valid JSON object or array
    truncated: bool = False  #: the text went on beyond its limit
    author: str | None = None
    published: float | None = None
    description: str | None = None
    reservations: list[str] = []  #: those of its meta tags and headers


def read_page(document: Document, method: TextMethod, headers: Iterable[tuple[str, str]] = (), agent: str = "") -> Page:
    """Reads a page. `agent` is our product token, which its meta tags and `headers` may address."""
    tree = document.tree
    text = "\n\n".join(main_blocks(document, method))
    text, cut = text[:MAX_TEXT], len(text) > MAX_TEXT
    root = tree.root.attributes if tree.root else {}
    language = language_of(text, root.get("lang") or root.get("xml:lang"))
    metas, json_ld = metas_of(tree), _json_ld(document)
    about, reservations = metadata_of(tree, metas, json_ld), reservations_of(metas, headers, agent)
    return Page(_title(tree), text, language, json_ld, cut, *about, reservations)


def merged_pages(plain: Page, rendered: Page) -> Page:
    """Returns the rendered text, and then the blocks that only the plain page has."""
    shown = rendered.text.split("\n\n")
    known = set(shown)
    blocks = shown + [block for block in plain.text.split("\n\n") if block not in known]
    return Page(
        rendered.title or plain.title,
        "\n\n".join(filter(None, blocks)),
        rendered.language or plain.language,
        list(dict.fromkeys(rendered.json_ld + plain.json_ld)),
        plain.truncated or rendered.truncated,
        rendered.author or plain.author,
        rendered.published or plain.published,
        rendered.description or plain.description,
        sorted({*plain.reservations, *rendered.reservations}),
    )


def _title(tree: LexborHTMLParser) -> str | None:
    # A <title> in the body may be the tooltip of a drawing.
    for selector in ("head > title", ":not(svg, symbol, g, path) > title", "meta[property='og:title']", "h1"):
        if (node := tree.css_first(selector)) is not None:
            text = node.attributes.get("content") if node.tag == "meta" else node.text()
            if title := one_line(text or "", MAX_TITLE):
                return title
    return None


def _json_ld(document: Document) -> list[str]:
    found: list[str] = []
    for source in document.json_ld_sources[:MAX_JSON_LD_SCRIPTS]:
        if len(source) > MAX_JSON_LD_SIZE:
            continue
        # Old templates wrap a script in a comment or CDATA, and many leave line breaks inside strings.
        wrapper = _WRAPPER_START.match(source)
        source = source[wrapper.end() if wrapper else 0 :].rstrip(" \t\r\n/*;").removesuffix("-->").removesuffix("]]>")
        try:
            value = msgspec.json.decode(source.rstrip(" \t\r\n/*").replace("\n", " ").replace("\t", " "))
            if isinstance(value, dict | list):
                found.append(msgspec.json.encode(value).decode())
        except (msgspec.DecodeError, RecursionError):
            continue
    return found


class Boilerplate:
    """Removes the blocks that one site's pages repeat. Give every page to `count`, in any order, then each to `strip`.

    When the counters run out, all are lowered and the rarest forgotten (Misra and Gries, 1982). A count is therefore
    never too high: a lack of memory can leave boilerplate in, but cannot take a page's own text out.
    """

    def __init__(self, max_counters: int = MAX_COUNTERS) -> None:
        self._max_counters = max_counters
        # Python's hash will do, since these never leave the process. The pages are counted as the empty block.
        self._counts: dict[int, int] = {}

    def count(self, text: str) -> None:
        if not text:
            return
        blocks = text.split("\n\n")
        if len(blocks) > MAX_BLOCKS_COUNTED:
            blocks = blocks[: MAX_BLOCKS_COUNTED // 2] + blocks[-MAX_BLOCKS_COUNTED // 2 :]
        counts = self._counts
        for block in {"", *blocks}:
            key = hash(block)
            counts[key] = counts.get(key, 0) + 1
        if len(counts) > self._max_counters:
            while len(self._counts) > self._max_counters * 3 // 4:
                self._counts = {key: count - 1 for key, count in self._counts.items() if count > 1}

    def strip(self, text: str) -> str:
        counts = self._counts
        pages = counts.get(hash(""), 0)
        if pages < MIN_PAGES:
            return text
        repeated = max(MIN_PAGES, MIN_SHARE * pages)
        kept = "\n\n".join([block for block in text.split("\n\n") if counts.get(hash(block), 0) < repeated])
        return kept if len(kept) >= min(_ENOUGH_CHARACTERS, _ENOUGH_SHARE * len(text)) else text

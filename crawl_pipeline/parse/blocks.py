"""The main content of a page, as a list of headings and paragraphs."""

# ruff: noqa: SIM905  (a list of words reads better than a column of strings)

import re
from functools import lru_cache

from selectolax.lexbor import LexborHTMLParser, LexborNode

# Elements whose content a reader never sees as text.
_UNSEEN = frozenset(
    """-comment audio canvas datalist head iframe noembed noframes noscript object script select style
    svg template textarea title video""".split()
)

_PREFORMATTED = frozenset({"pre", "plaintext", "xmp", "listing"})
_PARAGRAPHS = frozenset({"p", "dt", "h1", "h2", "h3", "h4", "h5", "h6"})
_CONTAINERS = frozenset(
    """address article aside blockquote body caption center dd details dialog div dl fieldset
    figcaption figure footer form header hgroup hr legend li main menu nav ol section summary table
    tr ul""".split()
)
_BLOCKS = _PARAGRAPHS | _PREFORMATTED | _CONTAINERS
_FURNITURE_TAGS = frozenset({"nav", "aside", "footer", "dialog", "button", "menu"})
_FURNITURE_ROLES = frozenset(
    """alertdialog banner complementary contentinfo dialog menu menubar navigation search toolbar""".split()
)
_FURNITURE_NAMES = re.compile(
    r"(?<![a-z])(?:(?P<banner>cookies?[-_]?(?:banner|bar|notice|consent|law|popup|modal|warning|message)|consent|gdpr"
    r"|onetrust|cybotcookiebot[a-z]{0,20})|cookies?|(?:main|top|site|sub)?(?:nav|navbar|navigation|menu)"
    r"|(?:sphinx)?sidebar|(?:site|page)?footer|masthead|breadcrumbs?|pagination|pager|share|sharing|social|related"
    r"|newsletter|ads?|advert|advertisement|popup|modal|skip-link|sr-only|visually-hidden)(?![a-z])"
)
_HIDDEN_STYLE = re.compile(r"display\s?:\s?none|visibility\s?:\s?hidden", re.I)
_BLANK_LINES = re.compile(r"\n\s*\n")
_PERMALINK_MARKS = "¶\u200b "
_BREAK = "\0"  # The parser lets no NUL into a page's text.
_MAX_REPRIEVES = 8
# More than a page's text may hold. Split into words, a longer block would take twenty times its size in memory.
_MAX_BLOCK = 3_000_000


def main_blocks(tree: LexborHTMLParser) -> list[str]:
    """Reads the blocks of `<main>`, else of the body less its furniture, else of whatever text there is."""
    body = tree.body
    if body is None:
        return []
    mixed = _ancestors(tree.css("br,script,style,svg,noscript,button,select,[hidden]"))
    main = tree.css_first(":is(main,[role=main]):not([hidden])")
    if main is not None and (blocks := _Reader(main, mixed, selective=True).read()):
        return [text for text, _ in blocks]
    if blocks := _Reader(body, mixed, selective=True).read():
        prose = [text for text, is_links in blocks if not is_links]
        return prose or [text for text, _ in blocks]
    return [text for text, _ in _Reader(body, mixed, selective=False).read()]


def _ancestors(nodes: list[LexborNode]) -> set[int]:
    found: set[int] = set()
    for node in nodes:
        parent = node.parent
        while parent is not None and parent.mem_id not in found:
            found.add(parent.mem_id)
            parent = parent.parent
    return found


class _Reader:
    """One walk over a subtree. Paragraphs that hold only text, which most do, are read whole by the parser."""

    def __init__(self, root: LexborNode, mixed: set[int], selective: bool) -> None:
        self._root = root
        self._mixed = mixed
        self._selective = selective
        self._blocks: list[tuple[str, bool]] = []
        self._parts: list[str] = []
        self._has_link = self._has_prose = False
        self._size: int | None = None
        self._reprieves = 0

    def read(self) -> list[tuple[str, bool]]:
        """Returns each block's text, and whether it is nothing but links."""
        parts, mixed = self._parts, self._mixed
        # A stack, because pages nest deeper than Python recurses.
        stack = [(self._root.iter(include_text=True), True, False, False)]
        while stack:
            children, is_block, in_link, in_pre = stack[-1]
            for node in children:
                if node.is_text_node:
                    text = node.text_content or ""
                    if parts or not text.isspace():
                        parts.append(text)
                        if in_link:
                            self._has_link = True
                        elif not self._has_prose:
                            self._has_prose = len(text.strip(" \t\n\xa0|·•»>/,-[]")) > 0
                elif (tag := node.tag) == "code" and node.mem_id not in mixed:  # Highlighting fills it with spans.
                    parts.append(node.text_lexbor())
                    self._has_link |= in_link
                    self._has_prose |= not in_link
                elif tag == "br":
                    parts.append("\n" if in_pre else _BREAK)
                elif tag in _UNSEEN or (self._selective and self._is_furniture(node, tag)):
                    continue
                elif tag not in _BLOCKS or in_pre:
                    if tag == "td" or tag == "th":
                        parts.append(" ")
                    stack.append((node.iter(include_text=True), False, in_link or tag == "a", in_pre))
                    break
                else:
                    if parts:
                        self._end_block(False)
                    preformatted = tag in _PREFORMATTED
                    if (preformatted or tag in _PARAGRAPHS) and node.mem_id not in mixed:
                        self._add_block(node.text_lexbor(), preformatted, in_link)
                    else:
                        stack.append((node.iter(include_text=True), True, in_link, preformatted))
                        break
            else:
                stack.pop()
                if is_block and parts:
                    self._end_block(in_pre)
        return self._blocks

    def _end_block(self, preformatted: bool) -> None:
        self._add_block("".join(self._parts), preformatted, self._has_link and not self._has_prose)
        self._parts.clear()
        self._has_link = self._has_prose = False

    def _add_block(self, text: str, preformatted: bool, is_links: bool) -> None:
        text = text[:_MAX_BLOCK]
        if preformatted:
            self._blocks += [
                (part.rstrip().lstrip("\n"), is_links) for part in _BLANK_LINES.split(text) if part.strip()
            ]
        elif _BREAK in text:
            lines = "\n".join(" ".join(line.split()) for line in text.split(_BREAK))
            self._blocks += [(part.strip(), is_links) for part in _BLANK_LINES.split(lines) if part.strip()]
        elif text := _collapsed(text).rstrip(_PERMALINK_MARKS):
            self._blocks.append((text, is_links))

    def _is_furniture(self, node: LexborNode, tag: str | None) -> bool:
        attributes = node.attributes
        if tag in _FURNITURE_TAGS:
            return "note" not in (attributes.get("class") or "")  # Footnotes are often asides.
        if tag == "header" and self._root.tag == "body":
            parent = node.parent
            in_article = parent is not None and parent.tag in ("article", "section")
            return not in_article and not self._is_wrapper(node, by_size=False)
        if not attributes:
            return False
        if "hidden" in attributes or attributes.get("role") in _FURNITURE_ROLES:
            return True
        if "style" in attributes and _HIDDEN_STYLE.search(attributes["style"] or ""):
            return True
        if tag not in ("div", "ul", "form", "table", "td", "section", "p"):
            return False
        # The id of a section is usually made from its heading, which may well be "Cookies" or "Navigation".
        names = f"{attributes.get('class') or ''} {'' if tag == 'section' else attributes.get('id') or ''}"
        named = _furniture_name(names[:500])
        return named is not None and not self._is_wrapper(node, by_size=named["banner"] is None)

    def _is_wrapper(self, node: LexborNode, by_size: bool) -> bool:
        """Names such as `has-sidebar` are also given to the element that holds the content."""
        if self._reprieves >= _MAX_REPRIEVES:  # Weighing reads the whole subtree, so it cannot go on at every level.
            return True
        if self._size is None:
            self._size = _prose_size(self._root)
        wraps = node.css_first("h1") is not None or (by_size and 2 * _prose_size(node) > self._size)
        self._reprieves += wraps
        return wraps


def _collapsed(text: str) -> str:
    """Leaves one space between words. Most text needs no splitting, since no other white space is printable."""
    text = text.strip().replace("\n", " ")
    return text if "  " not in text and text.isprintable() else " ".join(text.split())


@lru_cache(maxsize=4096)
def _furniture_name(names: str) -> re.Match[str] | None:
    return _FURNITURE_NAMES.search(names.lower())


def _prose_size(node: LexborNode) -> int:
    """Returns the characters of text under a node, less those of scripts and links."""
    return len(node.text(strip=True)) - sum(
        len(part.text(deep=False, strip=True)) for part in node.css("script,style,a")
    )

"""Recognises, in one step of a regular expression, an element that cannot slow the parser.

It is shallow, all its tags are ordinary and closed in order, and none has many attributes. No block stands inside an
anchor or a formatting element, so the parser never has one of those to copy into paragraph after paragraph.
"""

import re
from functools import cache

MAX_BLOCK_DEPTH = 4
MAX_INLINE_DEPTH = 3

_BLOCKS = "li|p|div|td|tr|th|ul|ol|dl|dt|dd|pre|h[1-6]|section|article|blockquote"
_INLINE = "span|a|code|em|strong|b|i|small|sub|sup|abbr|cite|time"
# No value holds a bracket, so every "<" starts a tag, wherever the parser may believe the element to begin.
_ATTRIBUTES = r"""(?:[ \t\r\n]++[\w:-]++(?:="[^"<>]*+"|='[^'<>]*+')?+){0,32}+ ?+"""


def plain_element_end(markup: bytes, start: int) -> int | None:
    """Where the element that begins at `start` ends, if it is plain."""
    found = _plain().match(markup, start)
    return found.end() if found else None


@cache
def _plain() -> re.Pattern[bytes]:
    return re.compile(f"<(?:{_any_element(MAX_BLOCK_DEPTH)})".encode())


def _any_element(depth: int) -> str:
    inline = _inline_element(f"inline{depth}", MAX_INLINE_DEPTH)
    return f"{inline}|{_element(f'block{depth}', _BLOCKS, _any_element(depth - 1))}" if depth else inline


def _inline_element(label: str, depth: int) -> str:
    void = f"(?:br|img){_ATTRIBUTES}/?>"
    return f"{_element(f'{label}_{depth}', _INLINE, _inline_element(label, depth - 1))}|{void}" if depth else void


def _element(label: str, names: str, child: str) -> str:
    """All but its first "<"."""
    # The lookahead lets no group fail halfway, which inside a possessive repeat is a SystemError (CPython gh-101955).
    start = rf"(?=(?:{names})[ >])(?P<{label}>\w++){_ATTRIBUTES}>"
    return rf"{start}[^<]*+(?:<(?!/)(?:{child})[^<]*+)*+</(?P={label})>"

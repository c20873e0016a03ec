"""Keeps the HTML parser's time and memory in proportion to the page.

The standard's algorithm is quadratic in three things: the depth of nesting, the attributes of one tag, and the
formatting elements left open, which are copied into every later paragraph. A cheap test passes the pages that are
too small or too plain to suffer much from any of these. The others are rewritten with each of the three bounded.
"""

import re
from functools import cache

MAX_TAGS = 300_000
MAX_DEPTH = 256
MAX_ATTRIBUTES = 256

_FEW_TAGS = 20_000  # Nested as deep as they go, these take the parser about half a second.
_FEW_BYTES = 80_000  # So do these, as the attributes of one tag.
_MANY_BYTES = 1_000_000
_NODE_BYTES = 150
_SHORT_ANCHOR = 100
_MAX_COPIED_BYTES = 100_000_000
_MAX_COPIED_PER_ANCHOR = 50_000

_FORMATTING = frozenset(b"b big code em font i nobr s small strike strong tt u".split())
_VOID = frozenset(
    b"area base bgsound br col embed frame hr image img input keygen link meta param source track wbr".split()
)
_FOREIGN = frozenset({b"svg", b"math"})
_IMPLIED_ENDS = {
    b"p": (b"p",),
    b"li": (b"p", b"li"),
    b"option": (b"option",),
    b"tr": (b"p", b"td", b"th", b"tr"),
    **dict.fromkeys((b"td", b"th"), (b"p", b"td", b"th")),
    **dict.fromkeys((b"dd", b"dt"), (b"p", b"dd", b"dt")),
}
_RAW_TEXT_END = {
    name: re.compile(rb"</%b(?=[\s/>])|\Z" % name, re.I)
    for name in b"iframe noembed noframes script style textarea title xmp".split()
}

_ATTRIBUTE = rb"""(?:[\s/]*+[^\s/>][^\s/>=]*+(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s>]*+))?+)"""
# What is left of a tag, up to a length, where the ">" is surely outside quotes: there is none, or one has just closed.
_SURE_END = rb"""(?:[^<>']{0,%(most)d}+(?<=[^=\s]")|[^<>'"]{0,%(most)d}+)>"""
_ENDS_SOON = _SURE_END % {b"most": 500}
# An attribute takes two bytes or more, so a tag that ends soon cannot have too many.
_MAY_BE_LONG = re.compile(rb"<[a-zA-Z](?!%b)" % _ENDS_SOON)
_COPIED_NAMES = b"|".join([b"a", b"body", b"html", *sorted(_FORMATTING)])
_REST_OF_TAG = rb"""(?:[^>=]*+=\s*+(?:"[^"]*+"|'[^']*+')?+)*+[^>]*+"""
_CLOSED_AT_ONCE = b"|".join(
    rb"%b %b[^<]*+(?:<(?:/span>|span%b)[^<]*+){0,20}+</%b>" % (name, _ENDS_SOON, _ENDS_SOON, name)
    for name in sorted(_FORMATTING)
)
# The first lookahead only saves time: it turns away <span> and most other tags at their second letter.
# The second passes over what is too small to count, or is closed before it can be copied.
_COPIED = re.compile(
    rb"<(?=[abcefhinstuABCEFHINSTU][\s/otimOTIM])(?!a %b|%b)(?i:%b)[\s/]%b"
    % (_SURE_END % {b"most": _SHORT_ANCHOR - 3}, _CLOSED_AT_ONCE, _COPIED_NAMES, _REST_OF_TAG)
)
_QUOTED = re.compile(rb'="[^"]*+"')
_TOKEN = re.compile(
    rb"<(?:(/?)([a-zA-Z][^\s/>]*+)(%b{0,%d}+)%b*+[\s/]*+>?|!--(?:-?>|.*?(?:--!?>|\Z))|[!?][^>]*+>?|)"
    % (_ATTRIBUTE, MAX_ATTRIBUTES, _ATTRIBUTE),
    re.S,
)

# What a plain element may hold.
MAX_BLOCK_DEPTH = 4
MAX_INLINE_DEPTH = 3
_BLOCKS = "li|p|div|td|tr|th|ul|ol|dl|dt|dd|pre|h[1-6]|section|article|blockquote"
_INLINE = "span|a|code|em|strong|b|i|small|sub|sup|abbr|cite|time"
# No value holds a bracket, so every "<" starts a tag, wherever the parser may believe the element to begin.
_ATTRIBUTES = r"""(?:[ \t\r\n]++[\w:-]++(?:="[^"<>]*+"|='[^'<>]*+')?+){0,32}+ ?+"""


def within_limits(markup: bytes) -> tuple[bytes, bool]:
    """Returns markup that is safe to parse, and whether some was cut off its end."""
    return (markup, False) if _is_harmless(markup) else _rewritten(markup)


def _is_harmless(markup: bytes) -> bool:
    tags = markup.count(b"<")
    if tags > _FEW_TAGS or len(markup) > _MANY_BYTES or (len(markup) > _FEW_BYTES and _may_be_crowded(markup)):
        return False
    return _copies_little(markup, tags)


def _may_be_crowded(markup: bytes) -> bool:
    """Says whether a tag may have too many attributes. Each "<" is tried, until so many overlap that this is slow."""
    markup = markup.replace(b"\v", b"x") + b"\"'>"  # As the parser sees it, and with no quote left open.
    allowance = 4 * len(markup)
    for start in _MAY_BE_LONG.finditer(markup):
        tag = _TOKEN.match(markup, start.start())
        assert tag
        allowance -= tag.end() - tag.start()
        if allowance < 0 or markup[tag.end(3) : tag.end()].strip(b" \t\n\r\f/>"):
            return True
    return False


def _copies_little(markup: bytes, tags: int) -> bool:
    # The parser keeps at most one anchor open, and three of each identical formatting tag.
    copied = set(_COPIED.findall(markup))
    others = sum(_copy_size(tag) for tag in copied if tag[1] not in b"aA")
    room = _MAX_COPIED_BYTES // max(tags, 1) - 3 * others
    # An attribute takes two bytes or more, so most anchors are seen to fit without counting theirs.
    fits = max(_SHORT_ANCHOR, (room - _NODE_BYTES) // (1 + _NODE_BYTES // 2))
    anchor = max((_copy_size(tag) for tag in copied if len(tag) > fits and tag[1] in b"aA"), default=0)
    return others <= _FEW_BYTES and anchor <= room


def _copy_size(tag: bytes) -> int:
    """Returns about the memory that an element takes, with its attributes."""
    return len(tag) + _NODE_BYTES * len(_QUOTED.sub(b" ", tag).replace(b"/", b" ").split())


def _rewritten(markup: bytes) -> tuple[bytes, bool]:
    """Nests the markup well, drops comments, and writes `span` for formatting outside plain elements. Text stays."""
    markup = markup.replace(b"\v", b" ")  # White space to our patterns, but not to the parser.
    out = bytearray()
    stack: list[bytes] = []
    roots: set[bytes] = set()
    position, count, anchor_ends = 0, 0, -1
    while (count := count + 1) <= MAX_TAGS:
        token = _TOKEN.search(markup, position)
        if token is None:
            return bytes(out) + markup[position:], False
        out += markup[position : token.start()]
        position = token.end()
        if count == anchor_ends:
            out += b"</a>"
        closing, name, attributes = token.groups()
        if name is None:
            out += b"&lt;" if token[0] == b"<" else b""
            continue
        name = name.lower()
        if name in _FORMATTING:
            name = b"span"
        if closing:
            if stack and (stack[-1] == name or name in stack):
                while (closed := stack.pop()) != name:
                    out += b"</%b>" % closed
                out += b"</%b>" % name
                anchor_ends = -1 if name == b"a" else anchor_ends
            continue
        attributes = attributes.replace(b"<", b"&lt;")  # No tag can hide here, should the parser read this as text.
        if name in (b"html", b"body"):  # Each repeat would add its attributes to the first.
            out += b"" if name in roots else b"<%b%b>" % (name, attributes)
            roots.add(name)
            continue
        if name in _VOID:
            out += b"<%b%b />" % (name, attributes)
            continue
        if len(stack) >= MAX_DEPTH:  # Closing many at once leaves room for what follows to keep its shape.
            out += b"".join(b"</%b>" % stack.pop() for _ in range(MAX_DEPTH // 2))
        while stack and stack[-1] in _IMPLIED_ENDS.get(name, ()):
            out += b"</%b>" % stack.pop()
        if count > anchor_ends and (end := plain_element_end(markup, token.start())):
            further_tags = markup.count(b"<", position, end)
            if count + further_tags <= MAX_TAGS:
                out += markup[token.start() : end]
                position, count = end, count + further_tags
                continue
        out += b"<%b%b>" % (name, attributes)
        if token[0].endswith(b"/>") and (name in _FOREIGN or not _FOREIGN.isdisjoint(stack)):
            out += b"</%b>" % name
            continue
        if name == b"a":
            anchor_ends = count + 1 + _MAX_COPIED_PER_ANCHOR // _copy_size(name + attributes)
        elif name in _RAW_TEXT_END and _FOREIGN.isdisjoint(stack):
            end = next(_RAW_TEXT_END[name].finditer(markup, position)).start()
            out += markup[position:end]
            position = end
        stack.append(name)
    return bytes(out), position < len(markup)


def plain_element_end(markup: bytes, start: int) -> int | None:
    """Returns where the element that begins at `start` ends, if it is plain and so cannot slow the parser.

    One step of a regular expression recognises it. It is shallow, all its tags are ordinary and closed in order, and
    none has many attributes. No block stands inside an anchor or a formatting element, so the parser never has one of
    those to copy into paragraph after paragraph.
    """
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
    """Returns the pattern of an element, less its first "<"."""
    # The lookahead lets no group fail halfway, which inside a possessive repeat is a SystemError (CPython gh-101955).
    start = rf"(?=(?:{names})[ >])(?P<{label}>\w++){_ATTRIBUTES}>"
    return rf"{start}[^<]*+(?:<(?!/)(?:{child})[^<]*+)*+</(?P={label})>"

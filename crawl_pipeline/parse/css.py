"""The stylesheets, fonts and images that CSS refers to."""

import re

from crawl_pipeline.parse.charsets import css_charset, to_utf8
from crawl_pipeline.parse.link_list import Link, LinkList

MAX_CSS_BYTES = 8 * 2**20

# No alternative can fail after reading far: a string or comment left open runs to its end, as in CSS Syntax 3.
_CSS_STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_CSS_TOKEN = re.compile(
    rf"""(?=[/"'uU@iItT;}}])(?:/\*.*?(?:\*/|\Z)
    |url\(\s*+(?P<url>{_CSS_STRING}|(?:[^)\\]++|\\.)*+)
    |type\(\s*+(?:{_CSS_STRING})
    |(?P<string>{_CSS_STRING})
    |(?P<context>@import|@font-face|@namespace|image-set\(|[;}}]))""",
    re.I | re.S | re.X,
)
_CSS_ESCAPE = re.compile(r"\\(?:([0-9a-fA-F]{1,6})\s?|\n|(.))", re.S)


def css_links(body: bytes, content_type: str | None, url: str) -> list[Link]:
    """Reads the links of a stylesheet's file."""
    found = LinkList(url)
    add_css_links(found, to_utf8(body[:MAX_CSS_BYTES], content_type, css_charset)[0].decode())
    return found.links


def add_css_links(found: LinkList, css: str) -> None:
    if "(" not in css and "@" not in css:
        return
    statement, in_font_face = "", False
    for token in _CSS_TOKEN.finditer(css):
        if context := token["context"]:
            statement = context.lower()
            in_font_face = statement == "@font-face" or (in_font_face and statement != "}")
        elif statement == "@import" and (reference := token["url"] or token["string"]):
            found.add(_unquoted(reference), "stylesheet")
            statement = ""
        elif statement == "image-set(" and token["string"]:
            found.add(_unquoted(token["string"]), "image")
        elif token["url"] and statement != "@namespace":
            found.add(_unquoted(token["url"]), "font" if in_font_face else "image")


def _unquoted(value: str) -> str:
    if value[0] in "\"'":
        value = value[1:].removesuffix(value[0])
    return _CSS_ESCAPE.sub(_unescaped, value) if "\\" in value else value


def _unescaped(escape: re.Match[str]) -> str:
    if not escape[1]:
        return escape[2] or ""
    code = int(escape[1], 16)
    return chr(code) if 0 < code < 0xD800 or 0xDFFF < code <= 0x10FFFF else "\ufffd"

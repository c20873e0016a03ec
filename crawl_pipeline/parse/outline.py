"""What a short page shows and what it runs, read in one pass that stops as soon as the page proves to be long.

This is not the HTML parser, for three reasons: it runs in the fetch loop, so its time must be linear; it must stop
early; and it must read `<noscript>` as a browser with scripts does.
"""

import re
from html import unescape

import msgspec

#: Characters of text, and start tags, that make a page long.
MAX_TEXT = 2000
MAX_TAGS = 400
#: The usual values of `type` on a script that browsers run.
SCRIPT_TYPES = ("", "module", "text/javascript", "application/javascript")

# No alternative can fail after reading far: whatever is left open runs to the end.
_TOKEN = re.compile(
    r"""(?P<text>(?:[^<]++|<(?![a-z/!?]))++)
    |<(?P<name>[a-z][^\s/>]*+)(?P<attributes>(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?)?+)*+)>?
    |(?:<!--(?:-?>|.*?(?:--!?>|\Z))|<(?=[/!?])[^>]*+>?|\s++)++""",
    re.I | re.S | re.X | re.A,
)
_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""", re.A)
# In an attribute, "?a=1&copy=2" keeps its "&copy". The digits are few because `int` refuses very many.
_REFERENCE = re.compile(r"&(?:#[0-9]{1,8}(?![0-9]);?|#[xX][0-9a-fA-F]{1,8};?|[a-zA-Z][a-zA-Z0-9]{1,31};|amp(?![\w=]))")
_UNSHOWN_END = {
    name: re.compile(rf"</{name}[\s/>]|\Z", re.I | re.A)
    for name in ("iframe", "noembed", "noframes", "noscript", "script", "style", "template", "textarea", "title")
}


class StartTag(msgspec.Struct, frozen=True, gc=False):
    name: str
    attributes: str  #: as written
    content: str  #: only of an element that is not shown, such as a script

    def get(self, name: str) -> str | None:
        """Returns the first value of the attribute with this lower-case name."""
        for found in _ATTRIBUTE.finditer(self.attributes):
            if found[1].lower() == name:
                return _unescaped(found[2] or found[3] or found[4] or "")
        return None


class Outline(msgspec.Struct, frozen=True):
    """A page's title, visible text and start tags. Of a long page, it has only the first of them."""

    title: str
    text: str
    tags: list[StartTag]
    is_short: bool

    def named(self, name: str) -> list[StartTag]:
        return [tag for tag in self.tags if tag.name == name]


def outline_of(markup: str) -> Outline:
    text, at = "", 0
    tags: list[StartTag] = []
    while len(text) <= MAX_TEXT and len(tags) <= MAX_TAGS and (token := _TOKEN.match(markup, at)):
        at = token.end()
        if token["name"]:
            name = token["name"].lower()
            if name in _UNSHOWN_END:
                at = next(_UNSHOWN_END[name].finditer(markup, at)).start()
            tags.append(StartTag(name, token["attributes"], markup[token.end() : at]))
        elif token["text"] and (words := _plain(token["text"])):
            text += f" {words}"
    title = next((_plain(tag.content) for tag in tags if tag.name == "title"), "")
    return Outline(title, text.lstrip(), tags, is_short=len(text) <= MAX_TEXT and len(tags) <= MAX_TAGS)


def _plain(text: str) -> str:
    return " ".join(_unescaped(text).split())


def _unescaped(text: str) -> str:
    return _REFERENCE.sub(lambda reference: unescape(reference[0]), text) if "&" in text else text

"""The one place where a response body becomes text, in the order that the HTML, CSS and Encoding standards give."""

import codecs
import re
from collections.abc import Callable

import webencodings
from resiliparse.parse.encoding import detect_encoding

_DETECTION_BYTES = 32_768
_PARAMETER = re.compile(r"""charset\s{0,8}=\s{0,8}["']?\s{0,8}([\w.:-]{1,40})""", re.I | re.A)
_XML_DECLARATION = re.compile(rb"""\s*+<\?xml[^>]*?encoding\s?=\s?["']([\w.:-]{1,40})""")
_CSS_RULE = re.compile(rb'@charset "([\w.:-]{1,40})";')
# The standard looks at 1,024 bytes first, but browsers start again when they meet a later declaration.
_META_BYTES = 16_384
_META = re.compile(rb"<!--.*?(?:-->|\Z)|<meta[\s/]([^>]*+)", re.I | re.S)
_META_ATTRIBUTE = re.compile(rb"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
# Python's codecs of these names know fewer characters than browsers do. The last two are not text encodings.
_AS_BROWSERS_DECODE = {
    "gbk": "gb18030",
    "iso2022_jp": "iso2022_jp_ext",
    "x-user-defined": "cp1252",
    "replacement": None,
}


def to_utf8(
    body: bytes, content_type: str | None, declared_in: Callable[[bytes], str | None] | None
) -> tuple[bytes, str]:
    """Returns the body as valid UTF-8, and the Python codec that it was in.

    A byte order mark decides, else the header, else what `declared_in` finds in the body, else detection.
    """
    codec = _codec(_label_in(content_type)) or (declared_in and declared_in(body)) or _detected(body)
    if codec == "utf-8" and body.isascii():
        return body, codec
    text, encoding = webencodings.decode(body, webencodings.Encoding(codec, codecs.lookup(codec)))
    return text.encode("utf-8", "replace"), encoding.codec_info.name


def html_charset(body: bytes) -> str | None:
    for meta in _META.findall(body, 0, _META_BYTES):
        attributes = {name.lower(): b"".join(value).decode("latin-1") for name, *value in _META_ATTRIBUTE.findall(meta)}
        label = attributes.get(b"charset")
        if label is None and attributes.get(b"http-equiv", "").lower() == "content-type":
            label = _label_in(attributes.get(b"content"))
        if label and (codec := _declared_codec(label)):
            return codec
    return xml_charset(body)


def xml_charset(body: bytes) -> str | None:
    declaration = _XML_DECLARATION.match(body, 0, 256)
    return _declared_codec(declaration[1].decode()) if declaration else None


def css_charset(body: bytes) -> str:
    rule = _CSS_RULE.match(body)
    return (_declared_codec(rule[1].decode()) if rule else None) or "utf-8"


def _label_in(content_type: str | None) -> str:
    found = _PARAMETER.search(content_type or "")
    return found[1] if found else ""


def _codec(label: str) -> str | None:
    """Returns the Python codec for a label that browsers know."""
    encoding = webencodings.lookup(label) if label.isascii() else None
    if encoding is None:
        return None
    name: str = encoding.codec_info.name
    return _AS_BROWSERS_DECODE.get(name, name)


def _declared_codec(label: str) -> str | None:
    """Returns the codec for a label inside the body. That could be read as ASCII, so a claim of UTF-16 is false."""
    codec = _codec(label)
    return "utf-8" if codec and codec.startswith("utf-16") else codec


def _detected(body: bytes) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(body)  # A body may be cut inside its last character.
    except UnicodeDecodeError as error:
        start = max(0, error.start - 1024)  # The evidence may come after a long head of plain ASCII.
        return _declared_codec(detect_encoding(body[start : start + _DETECTION_BYTES]) or "") or "cp1252"
    return "utf-8"

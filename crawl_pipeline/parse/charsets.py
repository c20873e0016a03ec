"""Which encoding a body is in, found in the order that the HTML, CSS and Encoding standards give."""

import codecs
import re

import webencodings
from resiliparse.parse.encoding import detect_encoding

_DETECTION_BYTES = 32_768
_BOMS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))
_PARAMETER = re.compile(r"""charset\s{0,8}=\s{0,8}["']?\s{0,8}([\w.:-]{1,40})""", re.I | re.A)
_XML_DECLARATION = re.compile(rb"""\s*+<\?xml[^>]*?encoding\s?=\s?["']([\w.:-]{1,40})""")
# Python's codecs of these names know fewer characters than browsers do. The last two are not text encodings.
_AS_BROWSERS_DECODE = {
    "gbk": "gb18030",
    "iso2022_jp": "iso2022_jp_ext",
    "x-user-defined": "cp1252",
    "replacement": None,
}


def charset_label(content_type: str | None) -> str:
    found = _PARAMETER.search(content_type or "")
    return found[1] if found else ""


def charset_parameter(content_type: str | None) -> str | None:
    """The Python codec for the charset that a Content-Type names, if browsers know it."""
    return _codec(charset_label(content_type))


def declared_codec(label: str) -> str | None:
    """For a label inside the body. It could be read as ASCII, so a claim of UTF-16 is false."""
    codec = _codec(label)
    return "utf-8" if codec and codec.startswith("utf-16") else codec


def xml_charset(body: bytes) -> str | None:
    declaration = _XML_DECLARATION.match(body, 0, 256)
    return declared_codec(declaration[1].decode()) if declaration else None


def to_utf8(body: bytes, declared: str | None) -> tuple[bytes, str]:
    """The body as valid UTF-8, and the codec it was in: by its BOM, else as declared, else by detection."""
    for bom, codec in _BOMS:
        if body.startswith(bom):
            body, declared = body[len(bom) :], codec
            break
    codec = declared or _detected(body)
    if codec == "utf-8" and body.isascii():
        return body, codec
    text = body.decode(codec, "replace")
    return body if codec == "utf-8" and "\ufffd" not in text else text.encode("utf-8", "replace"), codec


def _codec(label: str) -> str | None:
    encoding = webencodings.lookup(label) if label.isascii() else None
    if encoding is None:
        return None
    name: str = encoding.codec_info.name
    return _AS_BROWSERS_DECODE.get(name, name)


def _detected(body: bytes) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(body)  # A body may be cut inside its last character.
    except UnicodeDecodeError as error:
        start = max(0, error.start - 1024)  # The evidence may come after a long head of plain ASCII.
        return declared_codec(detect_encoding(body[start : start + _DETECTION_BYTES]) or "") or "cp1252"
    return "utf-8"

"""Where an almost empty page sends its visitor at once: by a refresh, or by a script that does nothing else."""

import re
from contextlib import suppress
from typing import NamedTuple

from crawl_pipeline.parse.link_list import with_query_in
from crawl_pipeline.parse.outline import SCRIPT_TYPES, Outline, StartTag
from crawl_pipeline.policy.urls import InvalidUrl, Url, parse

#: What "at once" and "almost empty" mean: seconds, and characters of visible text.
MAX_DELAY = 5
MAX_STUB_TEXT = 300

# The HTML standard's "shared declarative refresh steps".
_REFRESH = re.compile(
    r"""\s*+(?=[\d.])(\d*+)[\d.]*+(?:\s*+[;,]|\s|\Z)\s*+(?:url\s*+=\s*+)?(?:'([^']*+)|"([^"]*+)|(.*+))""",
    re.I | re.S | re.A,
)

_STUB_SCRIPT_TYPES = (*SCRIPT_TYPES, "application/x-javascript")
# Some of the patterns below backtrack, so they get only so many scripts, so long and so deeply wrapped.
_MAX_SCRIPTS = 20
_MAX_SCRIPT = 2000
_MAX_WRAPPERS = 4
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`[^`\\$]*+`)"""
_STRING_OR_FILLER = re.compile(rf"""({_STRING}|["'].*+)|(?://|<!--|-->).*+|/\*(?s:.*?)(?:\*/|\Z)|\s++""")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|(.))")
# These read a script that has lost its comments and white space.
_NAVIGATION = re.compile(
    r"(?:(?:window|document|top|self|parent)\.)*+location"
    rf"(?:(?:\.href)?=({_STRING})|\.(?:replace|assign)\(({_STRING})\))"
)
_DECLARATION = re.compile(r"(?<![^;}])function(\w++)\(\)\{((?:[^{}]|\{[^{}]*+\})*+)\}")
_FUNCTION = re.compile(r"(?:function\w*+\(\w*+\)|\(\w*+\)=>|\w++=>)(?:\{(.*)\}|(.*))")
_WRAPPERS = [
    re.compile(rf"(?:window\.|document\.)?{pattern}")
    for pattern in (
        r"(?:body\.)?onload=(?P<callback>.*)",
        r"""addEventListener\(["'](?:load|DOMContentLoaded)["'],(?P<callback>.*?)(?:,false)?\)""",
        r"setTimeout\((?P<callback>.*?)(?:,(?P<milliseconds>[0-9]++(?:e[0-9])?+))?\)",
        r"\((?P<callback>.*)\)\(\)",
        r"(?P<callback>\w++)\(\)",
    )
]


class Forward(NamedTuple):
    seconds: float
    reference: str  #: empty for the page itself


def read_refresh(content: str) -> Forward | None:
    """Reads the value of a Refresh header or a meta refresh. Returns None for one that browsers ignore."""
    found = _REFRESH.match(content)
    return Forward(float(found[1] or 0), found[2] or found[3] or found[4] or "") if found else None


def forward_of(page: Outline, url: Url, refresh_header: str | None, encoding: str) -> str | None:
    """Returns the other URL that the page leads to first, if it does so at once and shows next to nothing."""
    if not page.is_short or len(page.text) > MAX_STUB_TEXT:
        return None
    base = _base(page, url)
    forwards = [(forward, base) for forward in _scripted(page)]
    # A browser heeds only the first refresh that it can read. The header's comes before any <base>.
    refreshes = [(refresh_header, url.href)] + [
        (meta.get("content"), base) for meta in page.named("meta") if _keyword(meta, "http-equiv") == "refresh"
    ]
    forwards += [(forward, start) for content, start in refreshes if (forward := read_refresh(content or ""))][:1]
    if not forwards:
        return None
    (seconds, reference), base = min(forwards, key=lambda pair: pair[0].seconds)
    if seconds > MAX_DELAY or not reference.strip():
        return None
    try:
        target = parse(with_query_in(encoding, reference), base).href
    except InvalidUrl:
        return None
    return target if target != url.href else None


def _base(page: Outline, url: Url) -> str:
    href = next((href for base in page.named("base") if (href := base.get("href")) is not None), "")
    with suppress(InvalidUrl):
        return parse(href, url.href).href
    return url.href


def _keyword(tag: StartTag, name: str) -> str:
    return (tag.get(name) or "").strip().lower()


def _scripted(page: Outline) -> list[Forward]:
    """Returns the forwards of the inline scripts and of `<body onload>`."""
    sources = [
        script.content
        for script in page.named("script")
        if script.get("src") is None and _keyword(script, "type") in _STUB_SCRIPT_TYPES
    ]
    sources += [(body.get("onload") or "").removeprefix("javascript:") for body in page.named("body")]
    scripts = [_compact(source) for source in sources[-_MAX_SCRIPTS:] if len(source) <= _MAX_SCRIPT]
    functions = {name: body for script in scripts for name, body in _DECLARATION.findall(script)}
    return [forward for script in scripts if (forward := _navigation(_DECLARATION.sub("", script), functions))]


def _navigation(code: str, functions: dict[str, str]) -> Forward | None:
    """Peels off whatever only calls the code within it, and returns the forward if a navigation is all that is left."""
    seconds = 0.0
    for _ in range(_MAX_WRAPPERS + 1):
        code = code.strip(";")
        if found := _NAVIGATION.fullmatch(code):
            return Forward(seconds, _value(found[1] or found[2]))
        if not (wrapper := next(filter(None, (pattern.fullmatch(code) for pattern in _WRAPPERS)), None)):
            break
        seconds += float(wrapper.groupdict().get("milliseconds") or 0) / 1000
        code = _body(wrapper["callback"], functions)
    return None


def _body(callback: str, functions: dict[str, str]) -> str:
    """Returns the code of a callback, which may be a function, a function's name, or code in a string."""
    if function := _FUNCTION.fullmatch(callback):
        return function[1] or function[2] or ""
    return _compact(_value(callback)) if re.fullmatch(_STRING, callback) else functions.get(callback, callback)


def _compact(script: str) -> str:
    return _STRING_OR_FILLER.sub(r"\1", script)


def _value(string: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[3] or chr(int(escape[1] or escape[2], 16)), string[1:-1])

"""The static imports of a script module (ECMAScript, 16.2), and a page's import maps (HTML, 8.1.5).

Outside comments, strings, templates and regular expressions, a string follows `import` or `from` only in such a
statement. So this does not parse the script, but only steps over those four.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from crawl_pipeline.parse.link_list import Link, LinkList

# No pattern can fail after reading far: what is left open runs to the end of its line, or of the script.
_COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"
_STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_IMPORT = rf"(?<![\w$.#])(?:import|from)(?:\s++|{_COMMENT})*+(?P<specifier>{_STRING})"
_WHOLE = rf"(?P<comment>{_COMMENT})|{_STRING}|{_IMPORT}"
_TOKEN = re.compile(rf"""(?=[/"'`if])(?:{_WHOLE}|(?P<mark>[`/]))""", re.S)
#: Within a template's `${…}` braces count too, since one of them leads back to its text.
_TOKEN_IN_TEMPLATE = re.compile(_WHOLE + r"|(?P<mark>[`/{}])", re.S)
_TEMPLATE_TEXT = re.compile(r"(?:[^`\\$]++|\\.|\$(?!\{))*+(?:`|(?P<opens>\$\{))?", re.S)
_REGEX_BODY = re.compile(r"(?:[^/\\\[\n]++|\\.|\[(?:[^\]\\\n]++|\\.)*+\]?)*+/?")
#: After these a slash begins a regular expression. After any other code it divides.
_BEFORE_A_VALUE = re.compile(
    r"(?:[(,=:\[!&|?{};~^%*<>]|(?<!\+)\+|(?<!-)-"
    r"|(?<![\w$.])(?:return|typeof|instanceof|case|default|in|of|do|else|void|delete|throw|new|yield|await))\Z"
)
_PERHAPS_AN_IMPORT = re.compile(r"""(?:import|from)\s*+["'/]""")
_IS_ADDRESS = re.compile(r"\.{0,2}/|https?://", re.I)


def module_links(body: bytes, url: str) -> list[Link]:
    """Reads the modules that a script imports by their addresses. A browser takes every module for UTF-8."""
    found = LinkList(url)
    add_imports(found, body.decode(errors="replace"), {})
    return found.links


def add_imports(found: LinkList, source: str, folders: Mapping[str, str]) -> None:
    """Adds a module's imports. `folders` is what an import map says of the names that end in a slash."""
    for specifier in _specifiers(source):
        prefixes = (specifier[: slash.end()] for slash in re.finditer("/", specifier[:200]))
        if prefix := max((prefix for prefix in prefixes if prefix in folders), key=len, default=None):
            specifier = folders[prefix] + specifier.removeprefix(prefix)
        if _IS_ADDRESS.match(specifier):
            found.add(specifier, "script")


def add_import_map(found: LinkList, text: str) -> dict[str, str]:
    """Adds every file that an import map names, since any module may ask for it. Returns the map's folders."""
    try:
        whole = _as_object(json.loads(text))
    except (ValueError, RecursionError):
        return {}
    folders = {}
    for imports in (*_as_object(whole.get("scopes")).values(), whole.get("imports")):
        for name, address in _as_object(imports).items():
            if isinstance(address, str) and address.isprintable() and _IS_ADDRESS.match(address):
                if name.endswith("/"):
                    folders[name] = address
                else:
                    found.add(address, "script")
    return folders


def _as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _specifiers(source: str) -> Iterator[str]:
    # A bundle has its imports at the top, or none, so most of it need not be read.
    last = max((found.start() for found in _PERHAPS_AN_IMPORT.finditer(source)), default=-1)
    braces: list[int] = []  # for each `${` that is open, the braces that are open within it
    at, expects_value = 0, True
    while at <= last and (token := (_TOKEN_IN_TEMPLATE if braces else _TOKEN).search(source, at)):
        if code := source[at : token.start()].rstrip():
            expects_value = bool(_BEFORE_A_VALUE.search(code[-12:]))
        at, mark = token.end(), token["mark"]
        if token["comment"]:
            continue
        if mark == "`" or (mark == "}" and not braces[-1]):
            if mark == "}":
                braces.pop()
            text = _match(_TEMPLATE_TEXT, source, at)
            at, expects_value = text.end(), bool(text["opens"])
            braces += [0] * expects_value
        elif mark == "/":
            at, expects_value = _match(_REGEX_BODY, source, at).end() if expects_value else at, not expects_value
        elif mark:
            braces[-1] += 1 if mark == "{" else -1
            expects_value = True
        else:
            expects_value = False
            if (string := token["specifier"]) and string[0] == string[-1]:
                yield string[1:-1].replace("\\/", "/")


def _match(pattern: re.Pattern[str], source: str, at: int) -> re.Match[str]:
    found = pattern.match(source, at)
    assert found, "the pattern may match nothing"
    return found

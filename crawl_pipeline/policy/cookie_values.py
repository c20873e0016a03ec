"""Taking the values out of cookie headers. Names and attributes stay, since they are what studies count."""

import re

COOKIE_HEADERS = ("set-cookie", "set-cookie2", "cookie")

_ATTRIBUTES = frozenset(
    {"domain", "expires", "httponly", "max-age", "partitioned", "path", "priority", "samesite", "secure"}
)
#: Some servers join several cookies with commas, which dates have too.
_NEXT_COOKIE = re.compile(r",(?=\s*[^\s=;,]+=)")
_LINE = rb"^(%b)([ \t]*:[ \t]*)([^\r\n]*(?:\r?\n[ \t][^\r\n]*)*)" % "|".join(COOKIE_HEADERS).encode()
_IN_HEAD = re.compile(_LINE, re.IGNORECASE | re.MULTILINE)


def without_values(header: str, value: str) -> str:
    """Gives `id=; Secure` for `id=7; Secure`. A cookie without a name is all value."""
    parts = []
    for position, part in enumerate(re.sub(r"\s+", " ", value, flags=re.ASCII).split(";")):
        name, equals, _ = part.partition("=")
        if position and header.lower() != "cookie" and name.strip().lower() in _ATTRIBUTES:
            parts.append(_NEXT_COOKIE.split(part, maxsplit=1)[0])
        else:
            parts.append(name + equals if equals else "")
    return ";".join(parts)


def head_without_values(head: bytes) -> bytes:
    """Does the same for every cookie header of a request's or response's head, as it crossed the wire."""

    def rewritten(line: re.Match[bytes]) -> bytes:
        return line[1] + line[2] + without_values(line[1].decode(), line[3].decode("latin-1")).encode("latin-1")

    return _IN_HEAD.sub(rewritten, head)

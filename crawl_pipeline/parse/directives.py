"""The robots directives in a page's meta tags and X-Robots-Tag headers, such as `noindex`."""

from collections.abc import Iterable
from typing import NamedTuple

# These are written "name: value", which otherwise means that what follows is for the agent of that name.
_WITH_VALUE = frozenset({"unavailable_after", "max-snippet", "max-image-preview", "max-video-preview"})


class Directives(NamedTuple):
    noindex: bool
    nofollow: bool


def robots_directives(headers: Iterable[tuple[str, str]], agent: str, metas: Iterable[str] = ()) -> Directives:
    """Returns what the headers and the meta tags that apply ask of this agent. The strictest wins."""
    words = directive_words(metas, (value for name, value in headers if name.lower() == "x-robots-tag"), agent)
    return Directives(bool(words & {"noindex", "none"}), bool(words & {"nofollow", "none"}))


def directive_words(metas: Iterable[str], header_values: Iterable[str], agent: str) -> set[str]:
    """Returns every directive in the meta tags' contents, and those in the headers that address this agent or all."""
    words = {word for content in metas for part in content.lower().split(",") for word in _words(part)}
    return words.union(word for value in header_values for word in _header_words(value.lower(), agent.lower()))


def _header_words(value: str, agent: str) -> Iterable[str]:
    applies = True
    for part in value.split(","):
        prefix, colon, rest = part.strip().partition(":")
        # A date such as "Friday, 25 Jun 2027 15:00:00 GMT" has a colon too, but an agent's name has no space.
        if colon and prefix not in _WITH_VALUE and " " not in prefix.strip():
            applies, part = prefix.strip() in (agent, "*", "robots"), rest
        if applies:
            yield from _words(part)


def _words(part: str) -> list[str]:
    # "max-image-preview: none" does not mean "none".
    return part.partition(":")[0].replace(";", " ").split()

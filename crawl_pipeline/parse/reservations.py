"""The uses of a page that its meta tags and headers reserve. Those of robots.txt are in `policy/robots.py`."""

from collections.abc import Iterable

from crawl_pipeline.parse.directives import directive_words
from crawl_pipeline.parse.metadata import Metas
from crawl_pipeline.policy.robots import MAX_SIGNALS, signals_in

#: The headers that are read here.
HEADERS = ("x-robots-tag", "tdm-reservation", "content-signal")
#: The robots directives that limit what is done with a page. `noindex` has a column of its own.
_DIRECTIVES = frozenset({"noai", "noimageai", "noarchive", "nocache", "nosnippet", "noimageindex"})


def reservations_of(metas: Metas, headers: Iterable[tuple[str, str]], agent: str) -> list[str]:
    """Returns what is reserved against all agents or this one. Where sources disagree, the reservation stands."""
    agent = agent.lower()
    said = {name: [*metas.get(name, ())] for name in HEADERS}
    for name, value in headers:
        if name.lower() in said:
            said[name.lower()].append(value)
    contents = *metas.get("robots", ()), *metas.get(agent, ())
    found = directive_words(contents, said["x-robots-tag"], agent) & _DIRECTIVES
    if any(value.strip() == "1" for values in said["tdm-reservation"] for value in values.split(",")):
        found.add("tdm-reservation")
    refused = {use for value in said["content-signal"] for use, allowed in signals_in(value) if not allowed}
    return sorted([*found, *(f"{use}=no" for use in sorted(refused)[:MAX_SIGNALS])])

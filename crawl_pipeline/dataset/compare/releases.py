"""The rules of measurement that differ between release 1.0 and later ones. docs/upgrading.md explains each."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from crawl_pipeline.storage.wave.records import Manifest


class _ChangedRule(NamedTuple):
    first: str  #: in release 1.0
    later: str
    applies: Callable[[Mapping[str, Any]], object] = lambda settings: True


_RULES = {
    "our own trouble": _ChangedRule("counted against sites", "taken back"),
    "spellings": _ChangedRule("next after any network failure", "next after a lasting one, or a 404"),
    "missing issuers": _ChangedRule("a certificate failure", "fetched"),
    "challenges": _ChangedRule("fewer vendors", "also with status 200"),
    "compression": _ChangedRule("also br and zstd", "gzip only"),
    "crawl-delay groups": _ChangedRule("lift the rules for *", "keep them"),
    "order of pages": _ChangedRule("breadth first", "content first, each once", lambda wave: wave["mode"] == "site"),
    "unlinked pages": _ChangedRule("left alone", "tried again", lambda wave: wave["mode"] == "site"),
    "text for focus": _ChangedRule(
        "by block rules", "the fast text", lambda wave: wave["focus.terms"] or wave["focus.function"]
    ),
    "feed items": _ChangedRule("one for each link", "all, with enclosures", lambda wave: wave["mode"] == "feed"),
    "requisites": _ChangedRule("plain ones", "also lazy, SVG and modules", lambda wave: wave["requisites"]),
    "rendering": _ChangedRule("without CORS", "with CORS, and no pop-ups", lambda wave: wave["render"] != "never"),
}


def rules_of(wave: Manifest) -> list[dict[str, str]]:
    """Gives the rules that each of a wave's workers followed. Release 1.0 may have begun what a later one finished."""
    applying = {name: rule for name, rule in _RULES.items() if rule.applies(wave.settings)}
    return [
        {name: rule.first if setup.is_first_release else rule.later for name, rule in applying.items()}
        for setup in wave.setups
    ]

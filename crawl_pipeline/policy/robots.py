"""robots.txt, to RFC 9309. The group is chosen here; protego matches its rules."""

import codecs
import math
import re
import sys
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import quote

import msgspec
import webencodings
from protego import Protego

from crawl_pipeline.policy.rule_index import index_of, longest_matches
from crawl_pipeline.policy.urls import Url

MAX_BYTES = 1024 * 1024  # section 2.5 asks for at least 500 KiB
MAX_REDIRECTS = 5  # section 2.3.1.2
MAX_AGE = 24 * 3600  # section 2.4
MAX_SITEMAPS = 1000
#: The most uses that are read from the `Content-Signal` lines of a file, or from the headers of a page.
MAX_SIGNALS = 20
#: The characters of rules, about 200 lines, that protego is given whole.
MOST_UNINDEXED = 6000

_FIELD = re.compile(r"\s*(user[- _]?agent|allow|dis+al+ow|crawl[- _]?delay|site-?map)(?:\s*:|\s)([^#]*)", re.IGNORECASE)
_SIGNAL_FIELD = re.compile(
    r"\s*(user[- _]?agent|allow|dis+al+ow|crawl[- _]?delay|content-signals?)\s*:([^#]*)", re.IGNORECASE
)
_SIGNAL = re.compile(r"(?<![^\s,;])([a-z][a-z0-9_-]{0,39}) ?= ?(yes|no)\b")
_PRODUCT_TOKEN = re.compile(r"\*(?!\S)|[A-Za-z0-9_-]*")
#: A byte order mark that was encoded twice, or cut short. It would hide the first line, and with it the first group.
_SPOILT_MARK = re.compile(r"\A(?:ï»¿|%EF(?:%BB)?)")
_SECONDS = re.compile(r"(\d+[.,]?\d*|\.\d+)(e\d+)?", re.IGNORECASE)

# Bytes that are not UTF-8 become escapes, which is how they stand in the URLs that they are meant to match.
codecs.register_error(__name__, lambda bad: (quote(bad.object[bad.start : bad.end]), bad.end))


class RobotsRules(msgspec.Struct, dict=True, omit_defaults=True):
    """What one file says to our agent."""

    lines: list[str] = []  #: with an `index`, one text that holds them all
    crawl_delay: float = 0
    sitemaps: list[str] = []
    index: list[str] = []

    def allows(self, url: Url) -> bool:
        if not self.lines or url.target == "/robots.txt":  # section 2.2.2
            return True
        return self.narrowed_to(url)._judge.can_fetch(url.href, "*")

    def narrowed_to(self, url: Url) -> "RobotsRules":
        """Returns rules that say the same of this one URL, and are small enough to hold while it waits."""
        if not self.index:
            return self
        return RobotsRules(longest_matches(self.index, self.lines[0], url.target), self.crawl_delay)

    def indexed(self) -> "RobotsRules":
        """Returns the same rules with an index, if they are long enough to need one and have none."""
        if self.index or sum(map(len, self.lines)) <= MOST_UNINDEXED:
            return self
        text = "\n".join([*dict.fromkeys(self.lines), ""])
        return RobotsRules([text], self.crawl_delay, self.sitemaps, index_of(text))

    def bytes_in_memory(self) -> int:
        """Estimates their size once they have been used."""
        judged = () if self.index else self.lines
        parsed = sum(500 + 3 * len(line) + 100 * line.count("*") for line in judged)
        return parsed + sum(map(sys.getsizeof, (*self.lines, *self.sitemaps, *self.index)))

    @cached_property
    def _judge(self) -> Protego:
        return Protego.parse("\n".join(["User-agent: *", *self.lines]))


def parse_robots(body: bytes, agent: str, *, cut: bool = False) -> RobotsRules:
    """Merges the groups that name our whole product token, or else those for `*` (section 2.2.1).

    We depart from that in one case. An owner who gives us a Crawl-delay or a Content-Signal, and no rule, hardly means
    to lift the rules for `*`, so those still hold.
    """
    text = robots_text(body, cut=cut)
    fields = _fields(text, _FIELD)
    groups = _groups((line for line in fields if not line[0].startswith("site")), agent)
    group = groups.get(agent.lower(), groups.get("*", []))
    delays = [_seconds(value) for field, value in group if field.startswith("crawl")]
    has_no_rule = agent.lower() in groups and len(delays) == len(group)
    if has_no_rule and (delays or _groups(_fields(text, _SIGNAL_FIELD), agent).get(agent.lower())):
        group = groups.get("*", [])
        delays = delays or [_seconds(value) for field, value in group if field.startswith("crawl")]
    rules = [(field, value) for field, value in group if value and not field.startswith("crawl")]
    return RobotsRules(
        [f"{'Allow' if field == 'allow' else 'Disallow'}: {value}" for field, value in rules],
        max(delays, default=0),
        [value for field, value in fields if value and field.startswith("site")][:MAX_SITEMAPS],
    ).indexed()


def content_signals(text: str, agent: str) -> dict[str, RobotsRules]:
    """Reads a file's `Content-Signal` lines (contentsignals.org): for each use, the paths that it is allowed for.

    A line may begin with a path, and the longest that matches decides. The lines for our agent override those for `*`
    use by use. Lines above the first group count as lines for `*`, and of a yes and a no for one path, the no stands.
    """
    if "content-signal" not in text.lower():
        return {}
    fields = [("user-agent", "*"), ("allow", ""), *_fields(text, _SIGNAL_FIELD)]
    groups, by_use = _groups(fields, agent), dict[str, dict[str, bool]]()
    for member in ("*", agent.lower()):
        said: dict[str, dict[str, bool]] = {}
        for value in (value for field, value in groups.get(member, []) if field.startswith("content")):
            path = value.split()[0] if value.startswith(("/", "*")) else "/"
            for use, allowed in signals_in(value):
                paths = said.setdefault(use, {})
                paths[path] = allowed and paths.get(path, True)
        by_use |= said
    refused = [(use, paths) for use, paths in by_use.items() if not all(paths.values())][:MAX_SIGNALS]
    return {
        use: RobotsRules([f"{'Allow' if ok else 'Disallow'}: {path}" for path, ok in paths.items()]).indexed()
        for use, paths in refused
    }


def signals_in(value: str) -> list[tuple[str, bool]]:
    """Returns the uses that a `Content-Signal` such as "search=yes, ai-train=no" names, and whether each is allowed."""
    return [(use, answer == "yes") for use, answer in _SIGNAL.findall(value.lower())[:MAX_SIGNALS]]


def _fields(text: str, known: re.Pattern[str]) -> list[tuple[str, str]]:
    matches = map(known.match, re.split(r"\r\n|\r|\n", text))
    return [(match[1].lower(), match[2].strip()) for match in matches if match]


def _groups(fields: Iterable[tuple[str, str]], agent: str) -> dict[str, list[tuple[str, str]]]:
    """Gathers the lines for our agent and those for `*`, under whichever of the two the file names."""
    groups: dict[str, list[tuple[str, str]]] = {}
    wanted, members, in_rules = {agent.lower(), "*"}, set[str](), False
    for field, value in fields:
        if field.startswith("user"):
            token = next(_PRODUCT_TOKEN.finditer(value))[0].lower()
            members = (set() if in_rules else members) | ({token} & wanted)
            in_rules = False
            for member in members:
                groups.setdefault(member, [])
        else:
            in_rules = True
            for member in members:
                groups[member].append((field, value))
    return groups


def robots_text(body: bytes, *, cut: bool = False) -> str:
    """Decodes a file. One that was `cut` loses its last line: half a rule could allow or forbid far too much."""
    text = webencodings.decode(body, webencodings.UTF8, __name__)[0].replace("\0", "")
    # protego would take the other Unicode line breaks for the end of a rule.
    text = re.sub("[\v\f\x1c-\x1e\x85\u2028\u2029]", lambda mark: quote(mark[0]), text)
    text = _SPOILT_MARK.sub("", text.replace("\ufeff", ""))
    return text[: max(map(text.rfind, "\r\n")) + 1] if cut else text


def _seconds(value: str) -> float:
    number = _SECONDS.match(value)
    seconds = float(number[0].replace(",", ".")) if number else 0
    return seconds if math.isfinite(seconds) else 1e9

"""Finding the few rules of a long robots.txt that match a URL, without an object for each rule.

protego takes 700 bytes and 20 µs for every rule that it is given, and then tries them in turn. So it is given only
the longest of those that this index finds, and decides between them. The patterns here are spelt as it spells them.

An index is a sorted list of entries, cut into blocks of text. An entry is a key, a space, and the rules that can match
only if the key is part of the URL. A URL's path and query are written between `^` and `$`, which no escaped text has.
"""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from heapq import nlargest
from itertools import accumulate
from operator import itemgetter
from urllib.parse import quote, unquote_to_bytes

_BLOCK = 16
_LONGEST_KEY = 200
#: Only the longest match counts (RFC 9309, 2.2.2). protego is given some more, so that the last word is its own.
_FINALISTS = 4

_ESCAPED = re.compile(r"[A-Za-z0-9_.~/=-]*")
_NEEDS_ESCAPING = re.compile(r"[^A-Za-z0-9_.~/=*\n-]")
_KEPT_IN_URLS = re.compile("%(2F|25)", re.IGNORECASE)
_KEPT_IN_RULES = re.compile("%(2F|25|2A|0A)", re.IGNORECASE)
_STARS = re.compile(r"\*\*+")


def index_of(text: str) -> list[str]:
    """Indexes lines of the forms `Allow: <pattern>` and `Disallow: <pattern>`."""
    readings = sorted(_readings(text), key=itemgetter(0), reverse=True)
    # A key that few rules share leaves few to be tried.
    uses = Counter("*".join(pattern for _, _, pattern in readings if "*" in pattern).split("*"))
    uses[""] = uses["^"] = uses["$"] = len(text)
    by_key: defaultdict[str, list[str]] = defaultdict(list)
    for precedence, place, pattern in readings:
        key = (min(pattern.split("*"), key=uses.__getitem__) if "*" in pattern else pattern)[:_LONGEST_KEY] or "^"
        by_key[key].append(f"{precedence},{place},{pattern if pattern != key else ''}")
    entries = sorted(f"{key} {' '.join(rules)}" for key, rules in by_key.items())
    return ["\n".join(entries[first : first + _BLOCK]) for first in range(0, len(entries), _BLOCK)]


def longest_matches(index: list[str], text: str, target: str) -> list[str]:
    """Returns the lines of the indexed `text` that decide whether a path and query may be fetched."""
    url = f"^{target if _ESCAPED.fullmatch(target) else _escaped(target, _KEPT_IN_URLS, '/%=')}$"
    matches = []
    for entry in _entries_within(index, url):
        for rule in entry.split(" ")[1:]:
            precedence, place, pattern = rule.split(",")
            if _matches(pattern, url):
                matches.append((int(precedence), int(place)))
                break  # the entry's other rules give way to this one
    return [text[place : text.index("\n", place)] for _, place in nlargest(_FINALISTS, matches)]


def _readings(text: str) -> Iterator[tuple[int, int, str]]:
    """Yields each way in which protego reads a rule: its precedence, the place of its line, and its pattern."""
    lines = text.split("\n")[:-1]
    rules = []
    for place, line in zip(accumulate((len(line) + 1 for line in lines), initial=0), lines, strict=False):
        field, _, value = line.partition(": ")
        if value.startswith(("https://", "http://")):
            value = f"/{value}"
        if value.endswith("$"):  # it ends the URL, or else stands for itself
            rules.append((field == "Allow", place, value[:-1], "$"))
        rules.append((field == "Allow", place, value, ""))
    values = "\n".join(map(itemgetter(2), rules))
    if _NEEDS_ESCAPING.search(values):
        values = _escaped(values, _KEPT_IN_RULES, "/%=*\n")
    for (allows, place, _, end), value in zip(rules, values.split("\n"), strict=True):
        pattern = value + end
        yield 2 * len(pattern) + allows, place, f"^{_STARS.sub('*', pattern) if '**' in pattern else pattern}"
        if allows and pattern.endswith("/index.html"):  # which allows its folder too
            folder = pattern.removesuffix("index.html") + "$"
            yield 2 * len(folder) + allows, place, f"^{folder}"


def _escaped(text: str, kept: re.Pattern[str], safe: str) -> str:
    """Spells percent-escapes in one way. The `kept` ones would mean something else if they were decoded."""
    shielded = kept.sub(lambda escape: f"%25{escape[1].upper()}", text)
    return quote(unquote_to_bytes(shielded).decode(errors="replace"), safe)


def _entries_within(index: list[str], url: str) -> set[str]:
    """Finds the entries whose keys are part of a URL."""
    found = set()
    # `^` sorts before the lower-case letters and after `/`, so the ends of the index show if every key has it.
    is_anchored = index[0].startswith("^") and index[-1].rpartition("\n")[2].startswith("^")
    for rest in {url[start : start + _LONGEST_KEY] for start in range(1 if is_anchored else len(url))}:
        # The last entry up to `rest` has a key that starts it, or else shows how long such a key can be at most.
        while rest and (number := bisect(index, bound := f"{rest}!")):
            entries = index[number - 1].split("\n")
            entry = entries[bisect(entries, bound) - 1]
            key = entry[: entry.index(" ")]
            if rest.startswith(key):
                found.add(entry)
                rest = key[:-1]
            else:
                rest = rest[: next(n for n, pair in enumerate(zip(key, rest, strict=False)) if pair[0] != pair[1])]
    return found


def _matches(pattern: str, url: str) -> bool:
    """Takes each piece between wildcards at its first place, so it never goes back."""
    position = 0
    for piece in pattern.split("*"):
        if (position := url.find(piece, position)) < 0:
            return False
        position += len(piece)
    return True

"""Finding the few rules of a long robots.txt that match a URL, without an object for each rule.

protego makes several objects for every rule that it is given, and then tries them in turn. So it is given only
the longest of those that this index finds, and decides between them. The patterns here are spelt as it spells them.

An index is a sorted list of entries, cut into blocks of text. An entry is a key, a space, and the rules that can match
only if the key is part of the URL. A URL's path and query are written between `^` and `$`, which no escaped text has.
"""

import re
from bisect import bisect
from heapq import nlargest
from urllib.parse import unquote_to_bytes

import polars as pl

_BLOCK = 16
_LONGEST_KEY = 200
#: Only the longest match counts (RFC 9309, 2.2.2). protego is given some more, so that the last word is its own.
_FINALISTS = 4

_UNSAFE_IN_URLS = re.compile(r"[^A-Za-z0-9_.~/=%-]+")
_UNSAFE_IN_RULES = re.compile(r"[^A-Za-z0-9_.~/=%*\n-]+")
_KEPT_IN_URLS = re.compile("%(2F|25)", re.IGNORECASE)
_KEPT_IN_RULES = re.compile("%(2F|25|2A|0A)", re.IGNORECASE)


def index_of(text: str) -> list[str]:
    """Indexes lines of the forms `Allow: <pattern>` and `Disallow: <pattern>`."""
    pattern, key = pl.col("pattern"), pl.col("key")
    pieces = _readings(text).with_row_index().with_columns(key=pattern.str.split("*")).explode("key")
    # A key that few rules share leaves few to be tried.
    uses = pl.when(key.is_in(["", "^", "$"])).then(len(text)).otherwise(pl.len().over("key"))
    rules = pieces.sort(uses, maintain_order=True).unique("index", keep="first")
    rest = pl.when(pattern != key).then(pattern).otherwise(pl.lit(""))
    entries = (
        rules.with_columns(key.str.head(_LONGEST_KEY))
        .sort("precedence", descending=True)
        .group_by("key")
        .agg(rules=pl.concat_str("precedence", "place", rest, separator=","))
        .select(pl.concat_str("key", pl.col("rules").list.join(" "), separator=" ").sort())
        .to_series()
        .to_list()
    )
    return ["\n".join(entries[first : first + _BLOCK]) for first in range(0, len(entries), _BLOCK)]


def longest_matches(index: list[str], text: str, target: str) -> list[str]:
    """Returns the lines of the indexed `text` that decide whether a path and query may be fetched."""
    url = f"^{_escaped(target, _KEPT_IN_URLS, _UNSAFE_IN_URLS)}$"
    matches = []
    for entry in _entries_within(index, url):
        for rule in entry.split(" ")[1:]:
            precedence, place, pattern = rule.split(",")
            if _matches(pattern, url):
                matches.append((int(precedence), int(place)))
                break  # the entry's other rules give way to this one
    return [text[place : text.index("\n", place)] for _, place in nlargest(_FINALISTS, matches)]


def _readings(text: str) -> pl.DataFrame:
    """Lists each way in which protego reads a rule: its `precedence`, the `place` of its line, and its `pattern`."""
    line, pattern = pl.col("line"), pl.col("pattern")
    length = line.str.len_chars() + 1
    rules = pl.DataFrame({"line": text.split("\n")[:-1]}).select(
        place=length.cum_sum() - length,
        allows=line.str.starts_with("Allow"),
        pattern=line.str.splitn(": ", 2).struct[1].str.replace("^https?://", "/$0"),
    )
    escaped = _escaped(rules["pattern"].str.join("\n").item(), _KEPT_IN_RULES, _UNSAFE_IN_RULES).split("\n")
    literal = rules.with_columns(pattern=pl.Series(escaped))
    # A last `$` stands for itself, and also for the end of the URL. To allow `index.html` is to allow its folder.
    ends = literal.filter(rules["pattern"].str.ends_with("$")).with_columns(pattern.str.strip_suffix("%24") + "$")
    folders = literal.filter("allows", pattern.str.ends_with("/index.html"))
    return pl.concat([literal, ends, folders.with_columns(pattern.str.strip_suffix("index.html") + "$")]).select(
        "place",
        precedence=2 * pattern.str.len_bytes() + pl.col("allows"),
        pattern="^" + pattern.str.replace_all(r"\*\*+", "*"),
    )


def _escaped(text: str, kept: re.Pattern[str], unsafe: re.Pattern[str]) -> str:
    """Spells percent-escapes in one way. The `kept` ones would mean something else if they were decoded."""
    shielded = kept.sub(lambda escape: f"%25{escape[1].upper()}", text)
    decoded = unquote_to_bytes(shielded).decode(errors="replace")
    return unsafe.sub(lambda run: "%" + run[0].encode().hex("%").upper(), decoded)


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

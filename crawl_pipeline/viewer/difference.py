"""The difference between two texts, within limits, since the time to find it can grow with the cube of their length."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Literal, NamedTuple

#: Of each text, after the lines that both begin and end with.
MAX_LINES = 1000
#: Of one changed passage, and of all. Past either, whole lines are marked.
_PASSAGE_WORDS, _ALL_WORDS = 600, 4000
_WORD = re.compile(r"\S+\s*|\s+")

Mark = Literal["same", "del", "ins"]
#: A passage, as runs of text.
Passage = list[tuple[Mark, str]]


class TextDifference(NamedTuple):
    """The passages that differ, in groups, each with a line of what surrounds it."""

    groups: list[list[Passage]]
    is_cut: bool


def difference(before: Sequence[str], after: Sequence[str]) -> TextDifference:
    if before == after:
        return TextDifference([], is_cut=False)
    start = max(_shared(before, after) - 1, 0)
    before, after = before[start:], after[start:]
    end = max(_shared(before[::-1], after[::-1]) - 1, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    groups: list[list[Passage]] = []
    words_left = _ALL_WORDS
    for changes in SequenceMatcher(None, before[:MAX_LINES], after[:MAX_LINES]).get_grouped_opcodes(1):
        groups.append(passages := [])
        for kind, old_start, old_end, new_start, new_end in changes:
            old, new = "\n".join(before[old_start:old_end]), "\n".join(after[new_start:new_end])
            words = _WORD.findall(old), _WORD.findall(new)
            if kind == "replace" and (count := sum(map(len, words))) <= min(_PASSAGE_WORDS, words_left):
                words_left -= count
                passages.append(list(_by_word(*words)))
            else:
                passages += ([run] for run in _runs(kind, old, new))
    return TextDifference(groups, is_cut=max(len(before), len(after)) > MAX_LINES)


def _shared(before: Sequence[str], after: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False)))


def _by_word(old: list[str], new: list[str]) -> Iterator[tuple[Mark, str]]:
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        yield from _runs(kind, "".join(old[old_start:old_end]), "".join(new[new_start:new_end]))


def _runs(kind: str, old: str, new: str) -> Passage:
    runs: Passage = [("same", old)] if kind == "equal" else [("del", old), ("ins", new)]
    return [run for run in runs if run[1]]

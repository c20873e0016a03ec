"""The opt-out file, which may change while a wave runs."""

import logging
import re
from collections.abc import Set
from pathlib import Path

from crawl_pipeline.errors import BadInput
from crawl_pipeline.policy.sites import HostList, names_for
from crawl_pipeline.policy.urls import Url, without_credentials
from crawl_pipeline.study.text_files import NOT_UTF8, UNDECODED, read_text

MAX_BYTES = 20_000_000
_MAX_FAULTS_SHOWN = 5
#: A second column or a remark would pass for the end of a prefix, which would then cover nothing.
_SURELY_TWO = re.compile(r'\t|/[ ,;]|[,;" ] |"[,;]|[ ,;]https?://')
_PERHAPS_TWO = re.compile(r'^[^"].*[,;]|\s')
_HOW_TO_WRITE = (
    "Write one domain or URL prefix on each line, and any remark after ` #`. "
    "In a prefix, write a space as %20, and put one with a comma or semicolon in double quotes."
)

log = logging.getLogger(__name__)


class OptOuts:
    """The domains and URL prefixes that must not be requested: those in the file, and the sites that were `forgotten`.

    A file with a bad line is refused at the start.
    """

    def __init__(self, file: Path | None, forgotten: Set[str] = frozenset()) -> None:
        self.file, self._forgotten = file, forgotten
        self._stamp = self._stat()
        self._list = HostList([])
        self._entries: dict[str, int] = {}
        if file:
            self._load(file)

    def __bool__(self) -> bool:
        return bool(self.file or self._forgotten)

    def covers(self, url: Url) -> bool:
        return self.why(url) is not None

    def why(self, url: Url) -> str | None:
        if self._forgotten and not self._forgotten.isdisjoint(names_for(url.host)):
            return "among the sites that were forgotten"
        return "in the opt-out file" if self._list.covers(url) else None

    def warn_of_doubts(self) -> None:
        """Warns of what may be a mistake: a file without entries, or a prefix that may end in a second column."""
        if self.file and not self._entries:
            log.warning("The opt-out file %s (politeness.opt_out) has no entries. Is it the right one?", self.file)
        if doubts := {each: f"is read whole, as {_shown(each)}" for each in filter(_PERHAPS_TWO.search, self._entries)}:
            log.warning("Check the opt-out file %s. %s %s", self.file, self._lines(doubts), _HOW_TO_WRITE)

    def refresh(self) -> None:
        """Reads the file again if it has changed. A bad line undoes no opt-out, and holds up no good line."""
        if self.file is None or (stamp := self._stat()) == self._stamp:
            return
        self._stamp = stamp
        try:
            self._load(self.file)
        except BadInput as error:
            log.warning("%s The opt-outs that were read earlier stay in force, as do any good lines.", error)
        else:
            self.warn_of_doubts()

    def _load(self, file: Path) -> None:
        """Puts the good lines in force, and then raises `BadInput` if there are others."""
        entries, encoding = _read(file)
        faults = {entry: NOT_UTF8 for entry in entries if _is_garbled(entry.strip('"'), encoding)}
        decoded = {entry: entry.strip('"') for entry in entries if entry not in faults}
        found = HostList(decoded.values())
        unreadable = set(found.unreadable)
        unclear = [entry for entry, text in decoded.items() if text in unreadable or _SURELY_TWO.search(entry)]
        faults |= {entry: f"holds {_shown(entry)}" for entry in unclear}
        # An editor may be caught halfway through saving, so a line that has gone holds until the next pass.
        self._list.update(found)
        self._entries = entries
        if faults:
            said = f"{self._lines(faults)} {_HOW_TO_WRITE}" if unclear else self._lines(faults)
            raise BadInput(f"The opt-out file {file} has lines that cannot be read ({len(faults):,}). {said}")

    def _lines(self, remarks: dict[str, str]) -> str:
        first = sorted(remarks, key=self._entries.__getitem__)[:_MAX_FAULTS_SHOWN]
        return " ".join(f"Line {self._entries[entry]} {remarks[entry]}." for entry in first)

    def _stat(self) -> tuple[int, int] | None:
        try:
            return None if self.file is None else ((stat := self.file.stat()).st_mtime_ns, stat.st_size)
        except OSError:
            return None


def _read(file: Path) -> tuple[dict[str, int], str]:
    """Returns each entry with the number of its line, and the file's encoding."""
    try:
        text, encoding, has_more = read_text(file, MAX_BYTES)
    except OSError as error:
        raise BadInput(f"Cannot read the opt-out file {file} (politeness.opt_out): {error.strerror}.") from None
    if has_more:
        raise BadInput(f"The opt-out file {file} is larger than 20 MB.")
    entries: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        entry = re.sub(r"(^|\s)#.*", "", line).strip().rstrip(",;").strip()
        if entry.strip('"'):
            entries.setdefault(entry, number)
    return entries, encoding


def _shown(entry: str) -> str:
    return repr(without_credentials(entry.strip('"'))[:100])


def _is_garbled(entry: str, encoding: str) -> bool:
    # UTF-8 that was appended to UTF-16 decodes as one foreign word, which would pass for a top-level domain or its end.
    is_mixed = encoding != "utf-8" and re.fullmatch(r"([^/]*\.[A-Za-z]+)?[^\0-\u09ff\u3002]+", entry)
    return bool(is_mixed or UNDECODED.search(entry)) or "\ufffd" in entry

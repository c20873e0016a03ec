"""The opt-out file, which may change while a wave runs."""

import codecs
import logging
import re
from pathlib import Path

from crawl_pipeline.errors import BadInput
from crawl_pipeline.policy.sites import HostList
from crawl_pipeline.policy.urls import Url, without_credentials

MAX_BYTES = 20_000_000

log = logging.getLogger(__name__)


class OptOuts:
    def __init__(self, file: Path | None) -> None:
        self.file = file
        self._stamp = self._stat()
        entries = _read(file) if file else []
        self._list, self._is_empty = HostList(entries), not entries
        if self._list.unreadable:
            raise BadInput(self._unreadable())

    def covers(self, url: Url) -> bool:
        return self._list.covers(url)

    def warn_if_empty(self) -> None:
        """Nobody may have asked yet, so it is no error. But it may as well be the wrong file, or one that was wiped."""
        if self.file and self._is_empty:
            log.warning("The opt-out file %s (politeness.opt_out) has no entries. Is it the right one?", self.file)

    def refresh(self) -> None:
        """A mistake in the file must not undo the opt-outs in force, nor hold up the lines that are right."""
        if self.file is None or (stamp := self._stat()) == self._stamp:
            return
        self._stamp = stamp
        try:
            entries = _read(self.file)
        except BadInput as error:
            log.warning("%s The opt-outs that were read earlier stay in force.", error)
            return
        # An editor may be caught halfway through saving, so a line that has gone holds until the next pass.
        self._list.update(HostList(entries))
        self._is_empty = not entries
        self.warn_if_empty()
        if self._list.unreadable:
            log.warning("%s", self._unreadable())

    def _stat(self) -> tuple[int, int] | None:
        try:
            return None if self.file is None else ((stat := self.file.stat()).st_mtime_ns, stat.st_size)
        except OSError:
            return None

    def _unreadable(self) -> str:
        line = without_credentials(self._list.unreadable[0])[:100]
        return f"The opt-out file {self.file} holds {line!r}. Write one domain or URL prefix on each line."


def _read(file: Path) -> list[str]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read the opt-out file {file} (politeness.opt_out): {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"The opt-out file {file} is larger than 20 MB.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    lines = (re.sub(r"(^|\s)#.*", "", line).strip().rstrip(",;").strip('"') for line in text.splitlines())
    return [line for line in lines if line]

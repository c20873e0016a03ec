"""The file that holds a list: its limits, its format as told from its bytes, and taking it out of zip and gzip."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Literal

MAX_BYTES = 20 * 10**9
MAX_ROWS = 100_000_000
MAX_COLUMNS = 1000
MAX_LINE = 1_000_000
#: These formats are parsed in memory.
MAX_WORKBOOK_BYTES = 10**9
MAX_EXPORT_BYTES = 50 * 10**6
MAX_MARKDOWN_BYTES = 10 * 10**6

# Lists of domains compress about 3 to 1, and the most repetitive lists of URLs about 100 to 1. Bombs reach 1,000.
_MAX_RATIO = 200
_ALWAYS_ALLOWED = 10 * 10**6

ListFormat = Literal["text", "parquet", "xlsx"]

_MAX_LAYERS = 2
_NOT_THE_LIST = re.compile(r"\.|~\$|(readme|licen[cs]e|copying|notice|thumbs\.db|desktop\.ini)\b", re.IGNORECASE)
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as xlsx or CSV",
    rb"mozLz40|bplist00": "a browser's own file. Export the bookmarks as HTML",
    rb"%PDF-": "a PDF. Save the list as CSV",
    rb"\{\\rtf": "rich text. Save it as plain text",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "not packed as zip or gzip. Unpack it",
}


class Unreadable(Exception):
    """Why a file is no usable list, worded to follow "Cannot read the seed list NAME: "."""


def unpack(file: Path, scratch: Path) -> tuple[Path, ListFormat]:
    """Returns the file that holds the list itself: `file`, or a new one in `scratch`."""
    if file.is_fifo():
        with file.open("rb") as pipe:
            file = _copy(pipe.read, scratch / "piped", lambda: MAX_BYTES)
    packed = file.stat().st_size
    check_size(packed, packed=packed)
    try:
        for layer in range(_MAX_LAYERS + 1):
            with file.open("rb") as stream:
                start = stream.read(512)
            target = scratch / f"unpacked-{layer}"
            if start.startswith(b"\x1f\x8b"):
                file = _gunzip(file, target, packed)
            elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                with zipfile.ZipFile(file) as archive:
                    if _is_workbook(archive, packed):
                        return file, "xlsx"
                    file = _unzip(archive, target, packed)
            else:
                return file, _format_of(start)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError, UnicodeError):
        raise Unreadable("the archive is damaged or cut short. Download it again") from None
    raise Unreadable("it is an archive inside an archive inside an archive. Unpack it")


def check_size(size: int, *, packed: int) -> None:
    """Refuses `size` bytes if they are too many in all, or too many to have come out of `packed` bytes."""
    if size > max(_ALWAYS_ALLOWED, packed * _MAX_RATIO):
        raise Unreadable(
            f"it unpacks to over {_MAX_RATIO} times its size, like a zip bomb. If you trust it, give it as plain text"
        )
    if size > MAX_BYTES:
        raise Unreadable(f"it is larger than the limit of {MAX_BYTES // 10**9} GB. Split it into several studies")


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise Unreadable(f"it has more than the limit of {MAX_ROWS:,} rows. Split it into several studies")


def check_columns(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise Unreadable(f"it has more than the limit of {MAX_COLUMNS:,} columns. Put each address on its own line")


def _format_of(start: bytes) -> ListFormat:
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise Unreadable(f"it is {what}")
    return "parquet" if re.match(rb"PAR1[\0-\x1f]", start) else "text"


def _is_workbook(archive: zipfile.ZipFile, packed: int) -> bool:
    names = archive.namelist()
    if "mimetype" in names or ("[Content_Types].xml" in names and "xl/workbook.xml" not in names):
        raise Unreadable("it is an office document, but not xlsx. Save the list as xlsx or CSV")
    for member in archive.infolist():
        if member.header_offset < 0:
            raise zipfile.BadZipFile
        if member.flag_bits & 1:
            raise Unreadable("the archive needs a password. Unpack it")
        # zipfile reads no further than a member's declared size, but bounds its memory only for these methods.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable("the archive uses a rare compression method. Unpack it")
    if "xl/workbook.xml" not in names:
        return False
    size = sum(member.file_size for member in archive.infolist())
    check_size(size, packed=packed)
    if size > MAX_WORKBOOK_BYTES:
        raise Unreadable("the workbook unpacks to more than the limit of 1 GB. Save the list as CSV")
    return True


def _unzip(archive: zipfile.ZipFile, target: Path, packed: int) -> Path:
    members = [
        member
        for member in archive.infolist()
        if member.filename and not member.is_dir() and not _NOT_THE_LIST.match(PurePosixPath(member.filename).name)
    ]
    if not members:
        raise Unreadable("the archive holds no list")
    if len(members) > 1:
        names = ", ".join(repr(member.filename[:80]) for member in members[:10])
        raise Unreadable(f"the archive holds {len(members)} files ({names}). Unpack it and give one of them")
    check_size(members[0].file_size, packed=packed)
    with archive.open(members[0]) as stream:
        return _copy(stream.read, target, lambda: packed)


def _gunzip(file: Path, target: Path, packed: int) -> Path:
    # gzip declares no size. Judging by the bytes read so far stops a bomb at its start, however large it is.
    with file.open("rb") as raw, gzip.open(raw) as stream:
        return _copy(stream.read, target, lambda: min(packed, raw.tell()))


def _copy(read: Callable[[int], bytes], target: Path, packed: Callable[[], int]) -> Path:
    with target.open("wb") as copy:
        while chunk := read(2**20):
            check_size(copy.tell() + len(chunk), packed=packed())
            copy.write(chunk)
    return target

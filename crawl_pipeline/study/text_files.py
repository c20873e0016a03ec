"""The one place where a user's file becomes text: seed lists, the opt-out file and study files.

A byte order mark decides the encoding, and without one it is UTF-8. Nothing is guessed, because the same bytes spell
different hosts in different encodings. Each reader refuses undecoded bytes only where they would change its result.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import webencodings

#: What is left of bytes in another encoding: the replacement character, or the zeros of UTF-16 that has no mark.
UNDECODED = re.compile(r"[\x00\ufffd]")
#: The cause and the fix, worded to follow a subject such as "line 3".
NOT_UTF8 = "holds bytes that are not UTF-8 text. Save the file as UTF-8"


def decode_chunks(chunks: Iterable[bytes]) -> tuple[Iterator[str], str]:
    """Returns a file's text in pieces, as they are asked for, and the name of its encoding."""
    pieces, encoding = webencodings.iter_decode(chunks, webencodings.UTF8)
    return cast(Iterator[str], pieces), encoding.name


def read_text(file: Path, limit: int) -> tuple[str, bool]:
    """Returns the text of a file's first `limit` bytes, and whether the file has more."""
    with file.open("rb") as stream:
        return "".join(decode_chunks([stream.read(limit)])[0]), bool(stream.read(1))

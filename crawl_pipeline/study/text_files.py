"""The one place where a user's file becomes text: seed lists, the opt-out file and study files.

A byte order mark decides the encoding, else OPML's declaration, else it is UTF-8. Nothing is guessed, because the same
bytes spell different hosts in different encodings. Each reader refuses undecoded bytes where they change its result.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import webencodings

#: What stands for undecodable bytes, and the `errors` that puts it there. A sound file may hold U+FFFD, but not this.
BAD_BYTES, MARK_BAD_BYTES = "\ufdd0", "crawl_pipeline.mark"
#: What is left of bytes in another encoding: that mark, or the zeros of UTF-16 that has no byte order mark.
UNDECODED = re.compile(rf"[\x00{BAD_BYTES}]")
#: The cause and the fix, worded to follow a subject such as "line 3".
NOT_UTF8 = "holds bytes that are not UTF-8 text. Save the file as UTF-8"

codecs.register_error(MARK_BAD_BYTES, lambda error: (BAD_BYTES, cast(UnicodeDecodeError, error).end))


def decode_chunks(chunks: Iterable[bytes], codec: str = "utf-8") -> tuple[Iterator[str], str]:
    """Returns a file's text in pieces, as they are asked for, and the name of its encoding."""
    otherwise = webencodings.Encoding(codec, codecs.lookup(codec))
    pieces, encoding = webencodings.iter_decode(chunks, otherwise, MARK_BAD_BYTES)
    return cast(Iterator[str], pieces), encoding.name


def read_text(file: Path, limit: int) -> tuple[str, str, bool]:
    """Returns the text of a file's first `limit` bytes, its encoding, and whether the file has more."""
    with file.open("rb") as stream:
        pieces, encoding = decode_chunks([stream.read(limit)])
        return "".join(pieces), encoding, bool(stream.read(1))

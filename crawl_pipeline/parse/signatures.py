"""Fingerprints of a page's text. They are stored, so each must stay the same on every machine and in every release."""

import hashlib
import re
import string
import struct
from bisect import bisect_left
from itertools import filterfalse

import msgspec
from isal.isal_zlib import crc32

from crawl_pipeline.parse.html import Document
from crawl_pipeline.policy.traps import Sketch

SIGNATURE_VERSION = 1
BANDS = 8
SAMPLES = 8 * BANDS
MIN_WORDS = 20
MAX_WORDS = 100_000

_SKETCHED_CHARACTERS = 200_000
_SKETCHED_IMAGES = 200
_MAX_FIGURES = 256
_LONGEST_FIGURE = 40

_ARC = 2**32 // SAMPLES
_HASHES_PER_POINT = 9
# Neighbouring points go to different bands: in a short text they often find the same shingle.
_POINTS = [(row * BANDS + band) * _ARC for band in range(BANDS) for row in range(8)]
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character stands for one.
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")
# Their first bytes in UTF-8, which are far quicker to look for.
_UNSPACED_LEADS = (b"\xe0", b"\xe1", b"\xe3", b"\xe4", b"\xe5", b"\xe6", b"\xe7", b"\xe8", b"\xe9")
_PUNCTUATION = string.punctuation.encode()
_FOLD = bytes.maketrans(
    string.ascii_uppercase.encode() + _PUNCTUATION, string.ascii_lowercase.encode() + b" " * len(_PUNCTUATION)
)
# As `_FOLD`, and every byte of another script becomes some letter, so that `isalpha` means "has no digit".
_FOLD_TO_LETTERS = _FOLD[:128] + bytes(string.ascii_letters.encode()[byte % 52] for byte in range(128))
_CALENDAR_WORDS = frozenset(
    """january february march april may june july august september october november december
    jan feb mar apr jun jul aug sep sept oct nov dec monday tuesday wednesday thursday friday saturday sunday
    mon tue wed thu fri sat sun januar februar märz mai juni juli oktober dezember
    janvier février mars avril juin juillet août septembre octobre novembre décembre
    enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre""".encode()
    .translate(_FOLD_TO_LETTERS)
    .split()
)
_DATE_PART = re.compile(rb"(?:[0-4]?\d|5[0-3]|(?:19|2\d)\d\d)(?:st|nd|rd|th|am|pm)?")


class Signature(msgspec.Struct, frozen=True):
    """What `duplicate_groups` needs to tell whether two pages are copies."""

    digest: str  #: 16 hex digits, equal for exact copies
    bands: tuple[int, ...] | None  #: 64 one-byte MinHash samples in 8 numbers; None for a text too short to judge


def signature_of(text: str, body: bytes) -> Signature:
    """Returns a page's signature. One without text is known by `body`, and is a copy of only the same bytes."""
    data = text.encode("utf-8", "replace").strip()
    digest = hashlib.sha256(b"text:" + data if data else b"body:" + body).hexdigest()[:16]
    if not text.isascii() and any(lead in data for lead in _UNSPACED_LEADS):
        data = " ".join(_UNSPACED.split(text[: 4 * MAX_WORDS])).encode("utf-8", "replace")
    words = data.translate(_FOLD).split(None, MAX_WORDS)[:MAX_WORDS]
    return Signature(digest, _bands(words) if len(words) >= MIN_WORDS else None)


def _bands(words: list[bytes]) -> tuple[int, ...]:
    """Returns a one-permutation MinHash of three-word shingles: the first hash after each of 64 points on a circle."""
    shingles = map(b"".join, zip(words, words[1:], words[2:], strict=False))
    hashes = sorted(_contenders(list(map(crc32, shingles))))
    hashes.append(hashes[0])
    last = len(hashes) - 1
    return struct.unpack(f"<{BANDS}Q", bytes([hashes[bisect_left(hashes, point, 0, last)] & 255 for point in _POINTS]))


def _contenders(hashes: list[int]) -> list[int]:
    """Keeps the hashes that lie just after a point, since only they can be its first and sorting is dear."""
    reach, within_arc = _HASHES_PER_POINT * 2**32 // len(hashes), _ARC - 1
    if reach > _ARC // 2:
        return hashes
    near = [value for value in hashes if value & within_arc < reach]
    return near if len({value // _ARC for value in near}) == SAMPLES else hashes


def sketch_of(document: Document) -> Sketch:
    """Sums up what a page shows, dates aside. Navigation is left in: one new word must make a page new."""
    body = document.tree.body
    if body is None:
        return Sketch(0, 0)
    text = body.text(separator=" ")
    shown = 0
    for count, node in enumerate(body.css(":is(script,style,img)")):
        if count == _SKETCHED_IMAGES:
            break
        if node.tag == "img":  # The pages of a gallery differ in nothing else.
            shown = crc32((node.attributes.get("src") or "").encode(), shown)
        elif source := node.text(deep=False):
            text = text.replace(source, " ", 1)
    if len(text) > _SKETCHED_CHARACTERS:
        text = text[: _SKETCHED_CHARACTERS // 2] + text[-_SKETCHED_CHARACTERS // 2 :]

    tokens = text.replace("\xa0", " ").encode().translate(_FOLD_TO_LETTERS).split()
    shown = crc32(b" ".join([token for token in tokens if token.isalpha() and token not in _CALENDAR_WORDS]), shown)
    figures = sorted(filterfalse(_DATE_PART.fullmatch, set(filterfalse(bytes.isalpha, tokens))))
    if len(figures) > _MAX_FIGURES:  # They would fill the bitmap, and all such pages would look alike.
        return Sketch(crc32(b" ".join(figures), shown), 0)
    bitmap = 0
    for figure in figures:
        if len(figure) > _LONGEST_FIGURE:  # A sentence with a number in it, in a script without spaces.
            shown ^= crc32(figure.translate(None, string.digits.encode()))
        else:
            bitmap |= 1 << crc32(figure) % 1024
    return Sketch(shown, bitmap)


def pieces_of_text(document: Document) -> set[str]:
    """Returns the stretches of text between a page's tags, in which a reordered or filtered copy has nothing new."""
    if (root := document.tree.root) is None:
        return set()
    pieces = set(root.text(separator="\0", strip=True).split("\0"))
    return pieces.difference(node.text(deep=False, strip=True) for node in root.css(":is(script,style)"))


def scripts_of(document: Document) -> set[str]:
    """Returns the text of a page's inline scripts."""
    return {node.text(deep=False) for node in document.tree.css("script")} - {""}

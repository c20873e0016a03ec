"""Where an element keeps its picture: in `srcset`, or in an attribute from which a script will load it later.

Every library for lazy loading has attributes of its own, so they are known by the words of their names and by their
values. `data-lazy-src="/a.jpg"` is one, and neither `data-original-title="Save"` nor `data-href="/next"` is.
"""

import re
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import lru_cache

from crawl_pipeline.policy.urls import MAX_URL_LENGTH

Attributes = Mapping[str, str | None]

#: The elements that load something themselves, and the kind of link that it is.
LOADERS = {"img": "image", "iframe": "frame", "script": "script"} | dict.fromkeys(("video", "audio", "source"), "media")

_SRCSET = re.compile(r"([^\s,]\S*+)(?:(?<=,)|[^,]*+)")
_DATA_ATTRIBUTE = re.compile(rb"data-[\w-]{2,60}+(?==)")
_IMAGE_FILE = re.compile(r"\.(?:jpe?g|png|gif|webp|avif|svg|jxl|bmp)(?:\Z|[?#&/])", re.I)
_ADDRESS = re.compile(r"(?![\d.]++/[\d.]++\Z)(?:[^\s/?]*+[/?]\S*+|\S*\.[a-z]\w{1,4})", re.I)  # but no ratio
_CSS_URL = re.compile(r"""url\(\s*+["']?([^"'()]*+)""", re.I)
#: A template such as `/a_{width}.jpg`, JSON or markup.
_UNFINISHED = re.compile(r"""[{}<>"]|\A[\[#]""")


class _Role(Enum):
    """What an attribute's name says of its value, with the pattern of such names. The first that fits holds."""

    SRCSET = r".*(src-?set|bg-?set)(-.*)?"
    BACKGROUND = r".*-(bg|background|poster)(-(image|img|src|url|hidpi|multi|lazy|lazyload))*"
    SOURCE = r".*(src(-.*)?|-(original|lazy|lazy-?load|echo)(-url)?)"
    PICTURE = r".*-(bg|background|image|img|thumb|thumbnail|lazy|lazyload|original)(-.*)?"


def srcset_references(srcset: str | None) -> list[str]:
    # A URL may hold commas: only white space, or a comma at its very end, closes it.
    return [candidate.rstrip(",") for candidate in _SRCSET.findall(srcset or "")]


def lazy_attributes_in(markup: bytes) -> list[str]:
    """Names a page's `data-` attributes that may be for lazy loading, since no selector takes a pattern of names."""
    return [name for name in map(bytes.decode, dict.fromkeys(_DATA_ATTRIBUTE.findall(markup))) if _role(name)]


def lazy_references(tag: str, attributes: Attributes) -> Iterator[tuple[str, str]]:
    """Yields each reference that a script is expected to load for this element, with its kind of link."""
    is_blank_image = tag == "img" and (attributes.get("src") or "data:").startswith("data:")
    for name, value in attributes.items():
        role = _role(name) or (_Role.PICTURE if is_blank_image and name.startswith("data-") else None)
        if not role or not value:
            continue
        # The name is enough where the element has a use for an address. Elsewhere the value must be an image's file.
        is_address = role is _Role.BACKGROUND or (tag in LOADERS and role is not _Role.PICTURE)
        kind = LOADERS.get(tag, "image") if role is _Role.SOURCE else "image"
        for reference in srcset_references(value) if role is _Role.SRCSET else _CSS_URL.findall(value) or [value]:
            if _is_worth_asking_for(reference := reference.strip(), is_address=is_address):
                yield reference, kind


def _is_worth_asking_for(reference: str, *, is_address: bool) -> bool:
    if len(reference) > MAX_URL_LENGTH or reference.startswith("data:") or _UNFINISHED.search(reference):
        return False
    return bool(_IMAGE_FILE.search(reference) or (is_address and _ADDRESS.fullmatch(reference)))


@lru_cache(maxsize=4096)
def _role(name: str) -> _Role | None:
    if name in ("src", "srcset") or len(name) > 80:
        return None
    return next((role for role in _Role if re.fullmatch(role.value, name.lower().replace("_", "-"))), None)

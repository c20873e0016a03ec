"""The parts of a Content-Type header."""

import re
from functools import lru_cache

_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE)


@lru_cache(maxsize=256)
def media_type(content_type: str | None) -> str | None:
    """`text/html` from `Text/HTML; charset=utf-8`."""
    return (content_type or "").partition(";")[0].partition(",")[0].strip().lower()[:200] or None


@lru_cache(maxsize=256)
def charset(content_type: str | None) -> str | None:
    found = _CHARSET.search(content_type or "")
    return found[1].upper() if found else None

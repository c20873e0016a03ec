"""Tidying text into blocks: the headings and paragraphs that a page's text is made of."""

import re

#: Stands for a line break within a block. No parser lets a NUL into a page's text.
NEW_LINE = "\0"
#: More than a page's text may hold. Split into words, a longer text would take twenty times its size in memory.
MAX_CHARACTERS = 3_000_000

_BLANK_LINES = re.compile(r"\n\s*\n")
_PERMALINK_MARKS = "¶\u200b "


def preformatted_blocks(text: str) -> list[str]:
    """Splits text at its blank lines, and keeps the rest of its layout."""
    parts = _BLANK_LINES.split(text[:MAX_CHARACTERS].replace(NEW_LINE, "\n"))
    return [part.rstrip().lstrip("\n") for part in parts if part.strip()]


def flowing_blocks(text: str) -> list[str]:
    """Leaves one space between words, and splits the text where two line breaks meet."""
    text = text[:MAX_CHARACTERS].strip()
    if NEW_LINE in text:
        return preformatted_blocks("\n".join(" ".join(line.split()) for line in text.split(NEW_LINE)))
    if "  " in text or not text.isprintable():  # No other white space is printable.
        text = " ".join(text.split())
    return [text] if (text := text.rstrip(_PERMALINK_MARKS)) else []

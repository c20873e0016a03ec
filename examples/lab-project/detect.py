"""The study's analysis: a row for each script that a page loads."""

from collections.abc import Iterator

from pydantic import BaseModel
from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.api import Capture


class Script(BaseModel):
    src: str
    is_jquery: bool
    has_integrity: bool


def scripts(capture: Capture) -> Iterator[Script]:
    for tag in LexborHTMLParser(capture.dom or capture.text).css("script[src]"):
        src = tag.attributes["src"] or ""
        yield Script(src=src, is_jquery="jquery" in src.lower(), has_integrity="integrity" in tag.attributes)

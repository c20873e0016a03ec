"""A wave's stored report, made part of a page, with its counts as links."""

from typing import NamedTuple
from urllib.parse import parse_qsl

from markupsafe import Markup
from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.dataset.lookup.waves import StoredWave
from crawl_pipeline.report.attrition import REPORT
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.viewer.addresses import StudyLinks, with_query

_MAX_BYTES = 16_000_000
#: No report has these. The page's policy stops scripts, but not what the others could ask for.
_NEVER = ["script", "meta", "link", "base", "iframe", "object", "embed"]


class LinkedReport(NamedTuple):
    html: Markup
    has_links: bool  #: release 1.0 did not mark its counts


def linked_report(wave: StoredWave, links: StudyLinks) -> LinkedReport:
    stored = b"".join(wave.store.read(f"{layout.published(wave.name)}/{REPORT}", 0, _MAX_BYTES))
    page = LexborHTMLParser(stored)
    page.strip_tags(_NEVER, recursive=True)
    counts = page.css("a[data-urls]")
    for count in counts:
        query = dict(parse_qsl(count.attrs["data-urls"] or "", keep_blank_values=True))
        count.attrs["href"] = with_query(links.wave(wave.name, "urls"), query)
    for count in page.css("a[data-changes]"):
        before, change = count.attrs["data-changes"] or "", count.attrs.get("data-change")
        count.attrs["href"] = links.changes(before, wave.name, "urls" if change else "", change=change)
    parts = [node.html or "" for node in page.css("head > style, body > *")]
    return LinkedReport(Markup("".join(parts)), bool(counts))

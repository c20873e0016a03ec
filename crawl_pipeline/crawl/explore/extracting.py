"""Reading a page's text while it is parsed for its links anyway."""

from contextlib import suppress

from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.explore.handover import Handover
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.extract.feeds import read_feed
from crawl_pipeline.storage.changes import BUDGETED, Change


class Extracting(Explorer):
    """It takes the plain case: a whole HTML page with text, not rendered and not a revisit. `pages` reads the rest."""

    def __init__(self, handover: Handover) -> None:
        self._handover = handover

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        # If its text is what crashed the worker, the page should still be archived.
        if visit.job.kind in BUDGETED and not visit.job.crashes and self._handover.has_room:
            with suppress(Exception):  # `pages` will meet the same error, and count it
                self._hand_over(visit)
        return []

    async def close(self) -> None:
        self._handover.close()

    def _hand_over(self, visit: Visit) -> None:
        reading = visit.reading
        if not reading or not visit.exchanges or reading.dom is not None or not reading.links:
            return
        exchange, original = visit.exchanges[-1]
        if original or exchange.truncated or reading.content.cut:
            return
        if not read_feed(reading.body, reading.content_type, reading.url) and reading.page and reading.text.strip():
            self._handover.put(reading.url, exchange.started, reading.page, reading.links)

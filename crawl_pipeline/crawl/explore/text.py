"""Reading a page's text while the crawl has it parsed."""

from contextlib import suppress

from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.parse.feeds import read_feed
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change
from crawl_pipeline.storage.parse_cache import ParseCache


class TextExplorer(Explorer):
    """Puts a page's text in the parse cache while the page is parsed for its links anyway.

    It takes the plain case: a whole HTML page with text, not rendered and not a revisit. `pages` reads the rest,
    and every page of a study with `text: precise`, which would hold up the event loop.
    """

    def __init__(self, cache: ParseCache) -> None:
        self._cache = cache

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        # If its text is what crashed the worker, the page should still be archived.
        if visit.pending.kind in BUDGETED and not visit.pending.crashes and self._cache.has_room:
            with suppress(Exception):  # `pages` will meet the same error, and count it
                self._keep(visit)
        return []

    async def close(self) -> None:
        self._cache.close()

    def _keep(self, visit: Visit) -> None:
        page, last = visit.page, visit.last_fetched
        if not page or not last or page.dom is not None or not page.links:
            return
        exchange, original = last.exchange, last.original
        if original or exchange.truncated or page.content.cut:
            return
        if not read_feed(page.body, page.content_type, page.url) and page.extracted and page.text.strip():
            self._cache.put(page.url, exchange.started, page.extracted, page.links)

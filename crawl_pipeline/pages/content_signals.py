"""The uses of a shard's pages that their robots.txt reserves, read from the archive as the crawl read it."""

from collections.abc import Callable

from crawl_pipeline.archive.reader import Damaged
from crawl_pipeline.policy.robots import RobotsRules, content_signals
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.store.base import Missing
from crawl_pipeline.tables.robots import robots_files, text_of
from crawl_pipeline.tables.wave_files import WaveFiles


class ContentSignals:
    """Reads each distinct robots.txt of a shard once, and keeps the signals of those that reserve something."""

    def __init__(self, files: WaveFiles, agent: str, check_stop: Callable[[], None]) -> None:
        self._by_url: dict[str, dict[str, RobotsRules]] = {}
        self.unread = 0  #: the files whose record is damaged or missing
        for file, record in robots_files(files):
            check_stop()
            try:
                signals = content_signals(text_of(record, cut=file["cut"]), agent)
            except (Damaged, Missing):
                self.unread += 1
            else:
                self._by_url |= dict.fromkeys(file["urls"] if signals else (), signals)

    def reserved_for(self, url: str) -> list[str]:
        page = split(url)
        signals = self._by_url.get(f"{page.origin}/robots.txt", {})
        return [f"{use}=no" for use, rules in signals.items() if not rules.allows(page)]

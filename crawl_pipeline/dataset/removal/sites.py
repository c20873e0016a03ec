"""`forget`: removing what a site has sent from all that a study stores. Its outcomes stay, marked."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import msgspec
import polars as pl
from polars import col

from crawl_pipeline.archive.erasing import spans_of, without
from crawl_pipeline.dataset.analyses.results import ANALYSED, RECORD, ROWS, Result, WaveResults
from crawl_pipeline.dataset.compare.comparing import StoredComparison, stored_comparisons
from crawl_pipeline.dataset.compare.results import CHANGES
from crawl_pipeline.dataset.removal.revision import Revision, WaveRevision
from crawl_pipeline.policy.robots import MAX_REDIRECTS
from crawl_pipeline.policy.sites import names_for
from crawl_pipeline.policy.urls import split
from crawl_pipeline.report.writeup.formatting import counted
from crawl_pipeline.storage.formats import encode, load
from crawl_pipeline.storage.store.base import MANIFEST, Store
from crawl_pipeline.storage.store.disk import check_room
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest, StudyRecord, finished_pilots, finished_waves
from crawl_pipeline.storage.wave.removals import Removal, RemovalKind
from crawl_pipeline.storage.wave.transaction import Transaction
from crawl_pipeline.tables.wave_files import ORIGINALS, WaveFiles, scan_stored

#: The tables whose rows are a site's content, each with the column that has the URL which sent it.
_SENT_BY = {"headers": "hop_url", "index": "url", ORIGINALS: "url", "pages": "url", "links": "source", "items": "feed"}
_POINTERS = "^(warc|dom|screenshot)_.*$"
_HOST = r"^[a-z]+://(?:[^/@]*@)?(\[[^\]]*\]|[^/:?#]*)"
_MOST_NAMED = 5


@dataclass(frozen=True)
class _Hosts:
    """The hosts of a site that occur in some tables."""

    names: list[str]

    @classmethod
    def among(cls, urls: list[pl.LazyFrame], site: str) -> "_Hosts":
        near = pl.concat(each.select(url=pl.first()) for each in urls).filter(
            col("url").str.contains(site, literal=True)
        )
        hosts = near.select(_host_of("url")).drop_nulls().unique().collect(engine="streaming").to_series()
        return cls(sorted(host for host in hosts if site in names_for(host)))

    def have(self, *columns: str) -> pl.Expr:
        """Says whether any of the columns holds a URL on one of the hosts."""
        return pl.any_horizontal(_host_of(name).is_in(self.names) for name in columns).fill_null(False)


def _host_of(column: str) -> pl.Expr:
    return col(column).str.extract(_HOST).str.strip_chars("[].")


class _Holding:
    """What one wave or pilot holds of the site."""

    def __init__(self, store: Store, manifest: Manifest, site: str) -> None:
        self.manifest, self._site = manifest, site
        self.files = files = WaveFiles.published(store, manifest)
        urls = [files.scan("outcomes").select(name) for name in ("url", "final_url")]
        self.hosts = _Hosts.among([*urls, *(part.select("url") for part in files.records())], site)
        self._is_its_own = self.hosts.have("url", "final_url")

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        """Those that asked for a URL of the site, or ended at one."""
        wanted = ("url_id", "url", "final_url", "final_site", "forgotten", "dom_filename", "screenshot_filename")
        return self.files.outcomes().filter(self._is_its_own).select(wanted).collect(engine="streaming")

    @cached_property
    def records(self) -> pl.DataFrame:
        rows = pl.concat(part.filter(self.hosts.have("url")).select("warc_filename") for part in self.files.records())
        return rows.collect(engine="streaming")

    @property
    def is_forgotten(self) -> bool:
        return any(each.subject == self._site for each in self.manifest.removals if each.kind == RemovalKind.FORGET)

    def stage(self, change: Transaction, removal: Removal, scratch: Path) -> None:
        revision, hosts = WaveRevision(change, self.manifest, scratch), self.hosts
        revision.keep_seed_paths()
        self._mark_outcomes(revision)
        for table, column in _SENT_BY.items():
            revision.remove_rows(table, hosts.have(column))
        rendered = col("url_id").is_in(self.outcomes.filter(hosts.have("final_url"))["url_id"].implode())
        revision.remove_rows("requests", rendered)
        revision.remove_rows("cookies", rendered | col("domain").str.strip_prefix(".").is_in(self._cookie_domains()))
        if revision.paths("robots"):
            its_own = hosts.have("url") | col("url").is_in(self._robots_that_led_here())
            unknown = pl.when(~its_own).then("text")
            revision.edit("robots", lambda rows: rows.with_columns(unknown), where=its_own)
        if revision.paths("warc") and self.records.height:
            self._erase_records(revision)
            revision.index_again()
        results = WaveResults(change.store, self.manifest)
        for name in results.names():
            folder, result = results.folder(name), results.get(name)
            for left_by_a_kill in {*change.store.folders(folder)} - {result and result.subfolder}:
                change.delete_folder(f"{folder}/{left_by_a_kill}")
            if result:
                self._remove_analysed(Revision(change, folder, result.files, scratch), result)
        revision.finish(msgspec.structs.replace(removal, urls=self.outcomes.height, finished=True))

    def _mark_outcomes(self, revision: WaveRevision) -> None:
        own, linked = self._is_its_own, self.hosts.have("referrer")

        def marked(rows: pl.DataFrame) -> pl.DataFrame:
            was = col("forgotten").fill_null(False) if "forgotten" in rows else False
            pointers, text = pl.when(~own).then(col(_POINTERS)), pl.when(~linked).then("link_text")
            canonical = pl.when(~self.hosts.have("final_url")).then("canonical_url")
            return rows.with_columns(pointers, text, canonical, forgotten=own | was)

        # All of a table's files must have the same columns, and those of release 1.0 lack this one.
        has_column = "forgotten" in self.files.scan("outcomes").collect_schema()
        revision.edit("outcomes", marked, where=own | linked if has_column or not self.outcomes.height else None)

    def _cookie_domains(self) -> list[str]:
        return sorted({name for host in self.hosts.names for name in names_for(host) if self._site in names_for(name)})

    def _robots_that_led_here(self) -> list[str]:
        """Lists the robots.txt URLs of other sites that were redirected to this one."""
        moves = self.files.scan("index").filter(role="robots").select("url", "fetch_redirect").drop_nulls().collect()
        urls: list[str] = []
        for _ in range(MAX_REDIRECTS):
            urls = moves.filter(self.hosts.have("fetch_redirect") | col("fetch_redirect").is_in(urls))["url"].to_list()
        return urls

    def _erase_records(self, revision: WaveRevision) -> None:
        paths = revision.paths("warc")
        named = {*self.records["warc_filename"], *self.outcomes["dom_filename"], *self.outcomes["screenshot_filename"]}
        if self.manifest.settings["render"] != "never":  # a rendering that no row names may begin the next file
            named |= {path for before, path in pairwise(paths) if before in named}
        for path in filter(named.__contains__, paths):
            with revision.checked_copy(path) as file:
                if spans := spans_of(file, lambda url: self._site in names_for(split(url).host)):
                    check_room(revision.store, revision.scratch, reserve=0, to_store=revision.listed[path].size)
                    with revision.writer(path) as writer:
                        for chunk in without(file, spans):
                            writer.write(chunk)

    def _remove_analysed(self, revision: Revision, result: Result) -> None:
        """Takes the site's rows from an analysis. The shares that it gave stay as they were published."""
        is_its_own = col("url_id").is_in(self.outcomes["url_id"].implode())
        keys = [f"{revision.folder}/{path}" for path in revision.paths(f"{result.subfolder}/{ANALYSED.name}")]
        if (gone := scan_stored(revision.store, keys).filter(is_its_own).collect()).height:
            for table in (ROWS, ANALYSED.name):
                revision.remove_rows(f"{result.subfolder}/{table}", is_its_own)
            result.files, result.captures = revision.files, result.captures - gone.height
            result.rows, result.errors = result.rows - int(gone["rows"].sum()), result.errors - gone["error"].count()
            urls = {*self.outcomes["url"]}
            result.first_errors = [(url, "forgotten" if url in urls else error) for url, error in result.first_errors]
            revision.change.put(f"{revision.folder}/{RECORD}", encode(result))


class Forgetting:
    """Removes a site's content from every wave, pilot and comparison."""

    kind = RemovalKind.FORGET

    def __init__(self, store: Store, site: str) -> None:
        self.store, self.subject = store, site
        # The latest come first, so that no revisit is left without its original.
        waves = [*reversed(finished_waves(store)), *finished_pilots(store)]
        self.holdings = [holding for wave in waves if (holding := _Holding(store, wave, site)).hosts.names]

    def disturbs(self, unfinished: str) -> str | None:
        return "what it has fetched cannot be changed until it is published"

    def preview(self) -> list[str]:
        hosts = sorted({host for holding in self.holdings for host in holding.hosts.names})
        lines = [f"The bodies, headers, text, links, renderings and analysis rows of {_some(hosts)} go from:"]
        for each in reversed(self.holdings):
            held = f"{counted(each.outcomes.height, 'URL')}, {counted(each.records.height, 'response')}"
            lines.append(f"  {layout.called(each.manifest.wave)}: {'done already' if each.is_forgotten else held}")
        led_to = (each.outcomes.filter(~each.hosts.have("final_url"))["final_site"] for each in self.holdings)
        if elsewhere := sorted({site for sites in led_to for site in sites if site}):
            lines.append(f"It redirected to {_some(elsewhere)}, whose content stays.")
        return [*lines, f"The outcomes stay, marked. Later waves treat {self.subject} as opted out."]

    def stage(self, removal: Removal, scratch: Path) -> Iterator[Transaction]:
        """Yields a transaction for each wave, so that the store needs room for the files of only one."""
        removal.finished, change = False, Transaction(self.store)
        # In today's format, this keeps an older release from beginning a wave that would ask the site again.
        if record := load(self.store, layout.STUDY, StudyRecord):
            change.put(layout.STUDY, encode(record))
        yield change  # the removal's record goes with it, which opts the site out
        for holding in self.holdings:
            if not holding.is_forgotten:
                holding.stage(change := Transaction(self.store), removal, scratch)
                yield change
        change = Transaction(self.store)
        for comparison in stored_comparisons(self.store):
            self._remove_compared(Revision(change, comparison.folder, comparison.result.files, scratch), comparison)
        change.delete_folder(layout.HISTORY)
        removal.urls, removal.finished = sum(holding.outcomes.height for holding in self.holdings), True
        yield change

    def _remove_compared(self, revision: Revision, comparison: StoredComparison) -> None:
        """Takes out what a comparison saw of the site's text and headers. Its counts stay as they were published."""
        urls = ("url", "final_url_before", "final_url_after")
        own = _Hosts.among([comparison.table(CHANGES.name).select(name) for name in urls], self.subject).have(*urls)
        seen = col("text_changed", "headers_changed")
        where = own & pl.any_horizontal(seen.is_not_null())
        revision.edit(CHANGES.name, lambda rows: rows.with_columns(pl.when(~own).then(seen)), where=where)
        if revision.staged:
            result = msgspec.structs.replace(comparison.result, files=revision.files)
            revision.change.put(f"{comparison.folder}/{MANIFEST}", encode(result))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more

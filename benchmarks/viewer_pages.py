"""How long each of the viewer's pages takes: `python benchmarks/viewer_pages.py [URLS [STORE]]`.

A small list is crawled three times from the practice web. The first two waves' tables are then repeated under other
names until each has a million URLs in 40 shards, and compared. The third is left unfinished, with all of its URLs in
sealed segments, which is the worst case. The pages come from `crawl-pipeline view`, as a process of its own.
"""

import math
import statistics
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import httpx
import polars as pl
import psutil
from isal import isal_zlib
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parent.parent))

from crawl_pipeline.demo.answers import in_turn, redirect, reply
from crawl_pipeline.demo.web import Web
from crawl_pipeline.storage.formats import encode, encode_checked
from crawl_pipeline.storage.ledger.changes import Attempted, encode_changes
from crawl_pipeline.storage.ledger.journal import GZIP, sealed_changes
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import read_head, segment_keys
from crawl_pipeline.storage.wave.records import ListedFile, ShardSeeds, read_start
from crawl_pipeline.tables.rows import IDS_PER_SHARD
from crawl_pipeline.tables.writing import write_part
from tests.services import free_ports
from tests.trial import Trial, first_pass, seed_list, wave_comparison

SITES, COPIES_PER_SHARD = 500, 50
HEADERS = {f"x_header_{number}": f"value {number}" for number in range(12)}


def article(edition: int) -> bytes:
    paragraphs = (
        f"<p>Paragraph {number} of edition {edition if number % 9 else 0}. {'word ' * 60}" for number in range(200)
    )
    return reply(f"<!doctype html><link rel=stylesheet href=/style.css><main>{''.join(paragraphs)}", **HEADERS)


def crawl(folder: Path, store: str) -> Trial:
    """Of every hundred sites one changes, two are lost, two gained and five do not exist. Half of all redirect."""
    answers = {0: in_turn(article(1), article(2)), 1: in_turn(article(0), reply(status=404))}
    answers |= {2: answers[1], 3: (gained := in_turn(reply(status=503), article(0))), 4: gained}
    with Web() as web:
        for number in (number for number in range(SITES) if number % 100 < 95):
            answer, style = answers.get(number % 100, article(0)), reply("p { margin: 1em }", content_type="text/css")
            routes = {"/": redirect("/home", **HEADERS), "/home": answer} if number % 2 else {"/": answer}
            web.site(f"site{number}.test", routes | {"/style.css": style})
        trial = Trial(folder, web, [f"{number + 1},http://site{number}.test/" for number in range(SITES)], store=store)
        for wave in ("w1", "w2"):
            trial.crawl(wave)
        seed_list(trial.context(), "w3")
        first_pass(trial.context(), "w3", 0)
    return trial


def copies_of(rows: pl.DataFrame, shard: int) -> pl.DataFrame:
    """Repeats a table's rows for one shard. Each site gets a name that looks random, the same in every table."""
    copy, first = pl.col("copy"), shard * COPIES_PER_SHARD
    serial = (copy + first) * SITES + pl.col("url").str.extract(r"site(\d+)").cast(pl.Int64)
    name = pl.format("{}-site", serial.hash().cast(pl.String).str.slice(0, 12))
    copies = rows.join(pl.DataFrame({"copy": range(COPIES_PER_SHARD)}), how="cross").sort("copy", maintain_order=True)
    return (
        copies.with_columns(
            pl.col("^(url|input|host|site|hop_url|final_(url|site)|url_host_(name|private_domain))$").str.replace(
                "site", name
            ),
            pl.col("^url_id$") + shard * IDS_PER_SHARD + copy * SITES,
            pl.col("^(seed_row|rank)$").hash() % 1000 * 1000 + serial % 1000,
            pl.col("^(fetch_time|fetched_at)$") + pl.duration(seconds=copy + first),
        )
        .drop("copy")
        .cast(rows.schema)
    )


def enlarge_finished(trial: Trial, name: str, shards: int) -> None:
    wave, part = trial.wave(name), trial.folder / "part.parquet"
    for table in ("outcomes", "attempts", "hops", "headers", "index", "unanswered"):
        rows = wave.table(table)
        wave.manifest.files = [file for file in wave.manifest.files if not file.path.startswith(f"{table}/")]
        for shard in range(shards):
            write_part(copies_of(rows, shard), part)
            path = f"{table}/copies-{shard:04d}.parquet"
            stored = wave.store.put_listed(f"{layout.published(name)}/{path}", part)
            wave.manifest.files.append(ListedFile(path, stored.size, stored.sha256))
            part.unlink()
    wave.manifest.settings["requisites"] = True  # so that showing a page looks for its stylesheet
    wave.store.put(layout.manifest(name), encode(wave.manifest))


def enlarge_unfinished(trial: Trial, name: str, shards: int) -> None:
    store, part = trial.context().store, trial.folder / "part.parquet"
    start, head = read_start(store, name), read_head(store, name, "shard-0")
    changes = [change for segment in head.segments(name, "shard-0") for change in sealed_changes(store, segment)]
    seeds = pl.read_parquet(store.get(start.shards[0].key))
    head.sealed, head.ledger, head.stages, start.shards = {head.epoch: COPIES_PER_SHARD}, None, {}, []
    head.progress.counts = {state: count * COPIES_PER_SHARD for state, count in head.progress.counts.items()}
    for shard in range(shards):
        for copy in range(COPIES_PER_SHARD):
            moved = [
                replace(each, url_id=each.url_id + copy * SITES) if type(each) is Attempted else each
                for each in changes
            ]
            lines = encode_changes(moved).replace(b"//site", f"//{shard}-{copy}-site".encode())
            store.put(
                segment_keys(name, f"shard-{shard}", copy, head.epoch).changes, isal_zlib.compress(lines, 1, GZIP)
            )
        renamed = (
            pl.col("url", "site").str.replace("site", f"{shard}-{copy}-site") for copy in range(COPIES_PER_SHARD)
        )
        write_part(pl.concat(map(seeds.with_columns, renamed)), part)
        store.put_file(key := f"{layout.work(name)}/seeds/copies-{shard}.parquet", part)
        part.unlink()
        start.shards.append(
            ShardSeeds(key, dict.fromkeys(head.progress.counts, 0) | {"pending": SITES * COPIES_PER_SHARD})
        )
        store.put(layout.head(name, f"shard-{shard}"), encode_checked(head))
    store.put(layout.wave_start(name), encode(start))


def finished_pages(trial: Trial, urls: int) -> dict[str, str]:
    changed = trial.wave("w2").files.scan("outcomes").filter(pl.col("url").str.contains("-site0.", literal=True))
    site, url = changed.select("site", "url").collect().row(-1)
    return {
        "a study": "",
        "a report": "waves/w2/",
        "URLs by reason": "waves/w2/urls?kind=seed&reason=nxdomain",
        "URLs that need `attempts`": "waves/w2/urls?kind=seed&reached_in=1",
        "all URLs, first page": "waves/w2/urls",
        "all URLs, last page": f"waves/w2/urls?page={urls // 100}",
        "part of a name": "search?q=123",
        "a site in two waves": f"sites/{site}",
        "a URL in two waves": f"sites/{quote(url, safe='')}",
        "a capture's text": f"waves/w2/capture/text?url={url}",
        "the page itself": f"waves/w2/capture/framed?url={url}",
        "a comparison": "changes/w1/w2",
        "its unchanged URLs, a late page": f"changes/w1/w2/urls?change=unchanged&page={urls // 200}",
        "its lost URLs": "changes/w1/w2/urls?change=lost",
        "a difference in text": f"changes/w1/w2/text?url={url}",
        "CSV of those with a reason": "waves/w2/urls?reason=nxdomain&format=csv",
        "CSV of all URLs": "waves/w2/urls?format=csv",
    }


def measure(client: httpx.Client, server: psutil.Process, pages: dict[str, str]) -> None:
    """Prints the time of a page's first request, the median of three more, and the processor time of the last."""
    for label, path in pages.items():
        times = []
        for _ in range(4):
            started, used = time.perf_counter(), sum(server.cpu_times()[:2])
            with client.stream("GET", path) as response:
                size = sum(map(len, response.raise_for_status().iter_bytes()))
            times.append(time.perf_counter() - started)
        first, later, cpu = times[0], statistics.median(times[1:]), sum(server.cpu_times()[:2]) - used
        verdict = "" if max(first, later) < 1 else "  over a second"
        print(f"{label:<32}{first:6.2f} s, then {later:.2f} s, CPU {cpu:.2f} s {size:>12,} B{verdict}", flush=True)


def main(urls: int, store: str, folder: Path) -> None:
    shards, trial, (port,) = math.ceil(urls / (SITES * COPIES_PER_SHARD)), crawl(folder, store), free_ports(1)
    for wave in ("w1", "w2"):
        enlarge_finished(trial, wave, shards)
    wave_comparison(trial.context(), "w2")
    server = psutil.Process(trial.start("view", "study.yaml", "--port", port).pid)
    transport = httpx.HTTPTransport(retries=8)
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}/trial/", transport=transport, timeout=600, trust_env=False
        ) as client:
            client.get("")
            measure(client, server, finished_pages(trial, urls))
            enlarge_unfinished(trial, "w3", shards)
            measure(
                client, server, {"a running wave": "waves/w3/", "a site, with the running wave": "sites/0-7-site7.test"}
            )
    finally:
        trial.end()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, sys.argv[2] if sys.argv[2:] else "data", Path(name))

"""What comparing two waves costs: `python benchmarks/compare_waves.py [URLS]`.

Two small waves are crawled from the practice web. Each page is 66 kB of HTML, sent as gzip, with a nonce that is new in
the second wave. They are compared as they are, which gives the cost of a changed page. Then their tables are repeated
under new URLs, with the digests of all but the first copy made equal, which gives the cost of size alone.
"""

import gzip
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).parent.parent))

from crawl_pipeline.api import open_study
from crawl_pipeline.demo.answers import reply
from crawl_pipeline.demo.web import Web
from crawl_pipeline.storage.formats import encode
from crawl_pipeline.storage.wave.records import ListedFile
from tests.trial import Trial, Wave

PAGES = 500
COPIES_PER_FILE = 100


def crawl(folder: Path) -> Trial:
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshr", k=6)) for _ in range(300)]
    blocks = (f'<div><p>{" ".join(chance.choices(words, k=48))} <a href="/{n}">more</a></p></div>' for n in range(175))
    article, headers = "".join(blocks), {f"x_header_{n}": "value" for n in range(10)}
    with Web() as web:
        trial = Trial(folder, web, [f"http://site{n}.test/" for n in range(PAGES)])
        for wave in ("w1", "w2"):
            body = gzip.compress(f"<!doctype html><script nonce={wave}></script>{article}".encode())
            for n in range(PAGES):
                web.site(f"site{n}.test", {"/": reply(body, content_encoding="gzip", server="nginx", **headers)})
            trial.crawl(wave)
    return trial


def enlarge(wave: Wave, copies: int) -> None:
    for table in ("outcomes", "headers", "index"):
        rows = wave.table(table)
        for first in range(1, copies, COPIES_PER_FILE):
            numbers = pl.DataFrame({"copy": range(first, min(first + COPIES_PER_FILE, copies))})
            renamed = pl.col("^(url|site|final_url)$").str.replace("site", pl.format("copy{}-site", "copy"))
            more = rows.join(numbers, how="cross").with_columns(
                renamed,
                pl.col("^url_id$") + pl.col("copy") * PAGES,
                pl.col("^warc_record_offset$") + (pl.col("copy") * 1000).cast(pl.Int32),
                pl.col("^content_digest$").str.replace(".*", "A" * 32),
            )
            path = f"{table}/copies-{first:07d}.parquet"
            more.drop("copy").cast(rows.schema).write_parquet(wave.folder / path)
            wave.manifest.files.append(ListedFile(path, (wave.folder / path).stat().st_size, ""))
    (wave.folder / "manifest.json").write_bytes(encode(wave.manifest))


def measure(file: Path) -> None:
    started = time.process_time()
    summary = open_study(file).compare("w1", "w2").summary()
    # On Linux the peak that `resource` gives is inherited from the parent.
    status = Path("/proc/self/status")
    peak = int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 if status.exists() else None
    peak = peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{summary['unchanged'] + summary['changed']:,} URLs, {summary['changed']:,} changed: "
        f"{time.process_time() - started:.1f} s of CPU, peak memory {peak / 1e6:.0f} MB"
    )


def measure_apart(file: Path) -> None:
    process = multiprocessing.get_context("spawn").Process(target=measure, args=(file,))
    process.start()
    process.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trial = crawl(Path(name))
        measure_apart(trial.file)
        for each in ("w1", "w2"):
            enlarge(trial.wave(each), int(sys.argv[1] if sys.argv[1:] else 1_000_000) // PAGES)
        measure_apart(trial.file)

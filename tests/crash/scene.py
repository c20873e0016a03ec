"""Small webs whose answers do not depend on how often they were asked, and what an undisturbed wave has in common."""

import asyncio
from collections import Counter
from pathlib import Path

import polars as pl

from crawl_pipeline.archive.reader import records_in
from crawl_pipeline.demo.answers import page, redirect, reply, robots

_OUTCOME = ["seed_row", "url", "shard", "state", "reason", "attempts", "status", "final_url", "size"]
_HOP = ["url", "hop", "hop_url", "status", "final", "reason", "address", "tls_version", "tls_cipher"]


def mixed_seeds(web):
    """A page, a redirect, a refusal, a dead name, a URL that is retried, and a repeated seed."""
    web.site("plain.test", {"/": page("plain"), "/robots.txt": robots("User-agent: *\nDisallow: /private")})
    web.site("moved.test", {"/": redirect("/new"), "/new": page("moved")})
    web.site("busy.test", {"/": reply("busy", 503)})
    names = ["plain.test/", "plain.test/private", "moved.test/", "busy.test/", "gone.test/", "plain.test/"]
    return [f"http://{name}" for name in names]


def plain_seeds(web, sites, pages, seconds=0.0):
    async def answer(hit):
        await asyncio.sleep(seconds)
        return page(hit.host + hit.path)

    for site in range(sites):
        web.site(f"site{site}.test", {"*": answer})
    return [f"http://site{site}.test/{number}" for site in range(sites) for number in range(pages)]


class Held:
    """An answer that waits until the test lets it go."""

    def __init__(self):
        self.waiting, self.released = 0, False

    async def __call__(self, hit):
        self.waiting += 1
        while not self.released:
            await asyncio.sleep(0.02)
        return page("held")


def page_hits(web):
    return Counter(f"http://{hit.host}{hit.path}" for hit in list(web.hits) if hit.path != "/robots.txt")


def captures(wave):
    """Read from the WARC files themselves. robots.txt is left out: it is asked for again whenever it is not known."""
    found = Counter()
    for path in wave.manifest.paths("warc"):
        with wave.store.open(wave.files.keys[path]) as file:
            found.update((record.rec_type, record.rec_headers["WARC-Target-URI"]) for record in records_in(file))
    return Counter({(kind, url): n for (kind, url), n in found.items() if url and not url.endswith("/robots.txt")})


def essence(wave):
    """What must be the same however often the wave was disturbed."""
    return {
        "problems": wave.problems(),
        "outcomes": Counter(wave.table("outcomes").select(_OUTCOME).rows()),
        "captures": captures(wave),
        "hops": Counter(wave.table("hops").select(*_HOP, pl.col("chain").list.join(" ")).rows()),
        "certificates": Counter(wave.table("certificates")["der"]),
        "dns": Counter(wave.table("dns").drop("looked_up_at").rows()),
        "counts": wave.manifest.counts,
    }


def assert_all_fetched_once(wave, seeds):
    assert wave.problems() == []
    assert wave.reason_by_url() == dict.fromkeys(seeds, "ok")
    assert set(wave.table("outcomes")["attempts"]) == {1}
    assert captures(wave) == {(kind, url): 1 for url in seeds for kind in ("request", "response")}


def leftovers(trial):
    """Whatever unfinished work remains, in the store and on this machine."""
    context = trial.context()
    found = [key for key, _ in context.store.list("work")] + context.machine.waves()
    if not context.study.store.startswith("s3://"):
        root = Path(context.store.location())
        found += [*root.glob("work/*"), *root.rglob(".unfinished-*")]
    return found

"""A study of three waves in which one site says PRIVATE in every way that it can, and how to take things from it."""

import gzip
import io
from functools import partial

import polars as pl
import pytest

from crawl_pipeline.dataset.removal.sites import Forgetting
from crawl_pipeline.dataset.removal.waves import Deleting, Pruning
from crawl_pipeline.demo.answers import page, redirect, reply, robots
from crawl_pipeline.stages.analyses import analyse_wave
from crawl_pipeline.stages.removing import remove
from tests.trial import wave_comparison

WAVES = ("w1", "w2", "w3")
SEEDS = [f"http://{name}.test/" for name in ("owner", "alias", "kept", "news", "notowner")]
ON_DISK_AND_S3 = pytest.mark.parametrize(
    "store_url", ["local", pytest.param("seaweed", marks=pytest.mark.services)], indirect=True
)
ANALYSIS = """
def words(capture):
    if "fails" in capture.url:
        raise ValueError(capture.text)
    return {"text": capture.text, "is_long": len(capture.text) > 100}
"""


def tagged(text, *links):
    fresh = page(text, *links).replace(b"\r\n", b'\r\nETag: "1"\r\n', 1)
    return lambda hit: b"HTTP/1.1 304 Not Modified\r\n\r\n" if "if-none-match" in hit.headers else fresh


def populate(web):
    home = '<title>PRIVATE title</title><p>PRIVATE text</p><a href="/fails">PRIVATE link</a><a href="/long">more</a>'
    home += '<link rel=canonical href="http://elsewhere.test/PRIVATE">'
    long = "".join(f"PRIVATE {number**3 % 9973} " for number in range(40_000))
    routes = {"/robots.txt": robots("# PRIVATE\n"), "/ads.txt": reply(" \n", content_type="text/plain")}
    routes |= {
        "/": reply(home, x_note="PRIVATE", set_cookie="id=PRIVATE"),
        "/fails": page("PRIVATE"),
        "/long": reply(long),
    }
    web.site("owner.test", routes)
    web.site("cdn.owner.test", {"/s.css": reply("/* PRIVATE */", content_type="text/css")})
    web.site(
        "alias.test", {"/": redirect("http://owner.test/"), "/robots.txt": redirect("http://owner.test/robots.txt")}
    )
    kept = '<link rel=stylesheet href="http://cdn.owner.test/s.css"><p>a public sentence</p><a href="/tagged">on</a>'
    routes = {"/robots.txt": robots("# public\n"), "/ads.txt": reply("\n", content_type="text/plain")}
    web.site("kept.test", {"/": reply(kept), "/tagged": tagged("a tagged page"), **routes})

    def news(hit):  # the second wave's is also the third's, but packed anew
        body = gzip.compress(f"<p>edition {min(hit.nth, 2)}</p>".encode(), mtime=hit.nth)
        return reply(body, content_encoding="gzip")

    web.site("news.test", {"/": news})
    web.site("notowner.test", {"/": page("another site", "http://owner.test/")})


def crawled(study, web, waves=WAVES, *, analysed=False, **settings):
    populate(web)
    usual = {"mode": "site", "revisit": True, "requisites": True, "paths": ["/ads.txt"], "text": "fast", "shards": 2}
    trial = study(SEEDS, **usual | {"scope": {"sitemaps": False}} | settings)
    if analysed:
        (trial.folder / "mine.py").write_text(ANALYSIS)
        trial.configure(analyses={"words": "mine.py:words"})
    for wave in waves:
        trial.crawl(wave)
        wave_comparison(trial.context(), wave)
        if analysed:
            analyse_wave(trial.context(), wave, "words", print)
    return trial


def take(kind, trial, subject):
    """What the command does once it has been told to go ahead."""
    context = trial.context()
    survey = partial(kind, context.store, subject)
    return remove(context, survey, survey().preview())


forget, prune, delete = (partial(take, kind) for kind in (Forgetting, Pruning, Deleting))


def stored(trial):
    store = trial.context().store
    return {key: store.get(key) for key, _ in store.list("")}


def holding(files, words):
    """Lists the files that have the words, once they are unpacked."""

    def unpacked(key, data):
        if key.endswith(".parquet"):
            return str(pl.read_parquet(io.BytesIO(data)).rows()).encode()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data

    return [key for key, data in files.items() if words.encode() in unpacked(key, data)]

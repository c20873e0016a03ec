"""A page that cannot be read costs only itself."""

import gzip
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from crawl_pipeline.demo.answers import page, reply
from crawl_pipeline.errors import Interrupted, OwnFault
from crawl_pipeline.net.content import MAX_IN_MEMORY
from crawl_pipeline.pages import extraction, shard
from crawl_pipeline.parse.html import MAX_HTML_BYTES
from crawl_pipeline.parse.isolation import Isolated, ParserDied
from crawl_pipeline.parse.text import MAX_TEXT
from tests.trial import CHECKOUT, SHARD_STAGES, seed_list

SEEDS = [f"http://a.test/{name}" for name in ("before", "bad", "after")]

#: A module, so that the child process can find it too.
PARSERS = """
import os, signal
from crawl_pipeline.pages import extraction

def deadly(candidate, record, dom, rules):
    if candidate.url.endswith("/bad"):
        os.kill(os.getpid(), signal.SIGKILL)
    return extraction.read_candidate(candidate, record, dom, rules)

def endless(candidate, record, dom, rules):
    while record:
        pass
    return extraction.Unread("fine", "")
"""


@pytest.fixture
def trial(web, study):
    web.site("a.test", {"*": lambda hit: page(hit.path)})
    return study(SEEDS, extract=True)


@pytest.fixture
def parsers(tmp_path, monkeypatch):
    (tmp_path / "bad_parsers.py").write_text(PARSERS)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("bad_parsers")
    del sys.modules["bad_parsers"]


def texts(wave):
    return sorted(wave.table("pages")["text"])


def summary(wave):
    return wave.manifest.stages["pages"]["shard-0"]


def test_a_compression_bomb_is_read_as_far_as_the_limit(web, trial):
    bomb = reply(gzip.compress(b"<p>" + b"a" * 3 * MAX_HTML_BYTES, 1), content_encoding="gzip")
    web.site("a.test", {"/bad": bomb, "*": lambda hit: page(hit.path)})
    wave = trial.crawl()
    assert texts(wave) == ["/after", "/before", "a" * MAX_TEXT]
    assert wave.table("pages").filter("truncated")["url"].to_list() == [SEEDS[1]]
    assert summary(wave)["truncated"] == 1


def test_a_parser_that_raises_is_counted_and_named(trial, monkeypatch):
    def read_page(document, *more, real=extraction.read_page):
        if document.url.endswith("/bad"):
            raise RecursionError("too deep")
        return real(document, *more)

    monkeypatch.setattr(extraction, "read_page", read_page)
    wave = trial.crawl()
    assert texts(wave) == ["/after", "/before"]
    assert summary(wave)["unread"] == {"error": 1}
    assert summary(wave)["unread_urls"] == {SEEDS[1]: "error: RecursionError: too deep"}


def test_a_damaged_record_costs_only_its_page(trial):
    trial.configure(extract=False)
    wave = trial.crawl()
    row = wave.row(SEEDS[1])
    with (wave.folder / row["warc_filename"]).open("r+b") as file:
        file.seek(row["warc_record_offset"] + row["warc_record_length"] - 20)
        file.write(b"????")
    trial.configure(extract=True)
    wave = trial.crawl()
    assert texts(wave) == ["/after", "/before"]
    assert summary(wave)["unread_urls"][SEEDS[1]].startswith("error: Damaged")


def test_a_page_is_not_blamed_for_our_own_disk(web, trial, tmp_path, monkeypatch):
    web.site("a.test", {"*": page("long " * MAX_IN_MEMORY)})
    context = trial.context()
    seed_list(context, "w1")
    for stage in SHARD_STAGES[:-1]:
        stage(context, "w1", 0)
    with monkeypatch.context() as patch, pytest.raises(OwnFault, match="Cannot keep a large response"):
        patch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
        trial.crawl()
    assert summary(trial.crawl())["unread"] == {}


def test_a_page_that_kills_the_worker_is_left_out_on_the_next_try(trial, parsers, tmp_path, monkeypatch):
    context = trial.context()
    seed_list(context, "w1")
    for stage in SHARD_STAGES[:-1]:
        stage(context, "w1", 0)
    worker = f"""
import pathlib, bad_parsers
from crawl_pipeline.cli.arguments import open_study
from crawl_pipeline.pages import shard
from tests.trial import pages
shard.read_candidate = bad_parsers.deadly
pages(open_study(pathlib.Path({str(trial.file)!r})), "w1", 0)
"""
    environment = os.environ | {"PYTHONPATH": f"{CHECKOUT}{os.pathsep}{tmp_path}"}
    assert subprocess.run([sys.executable, "-c", worker], env=environment).returncode == -signal.SIGKILL

    monkeypatch.setattr(shard, "read_candidate", parsers.deadly)
    wave = trial.crawl()
    assert texts(wave) == ["/after", "/before"]
    assert summary(wave)["unread"] == {"crash": 1} and wave.problems() == []


def test_a_parser_that_never_returns_is_ended(parsers):
    with closing(Isolated(parsers.endless, cpu_seconds=0.2)) as read:
        with pytest.raises(ParserDied, match="too_slow"):
            read(None, b"stuck", None, None)
        assert read(None, b"", None, None).reason == "fine"


def test_a_stop_is_heard_at_the_next_page_and_loses_none(trial, monkeypatch):
    stop, read = trial.context().stop, []

    def read_and_stop(candidate, record, dom, rules):
        read.append(candidate.url)
        stop.set()

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(shard, "read_candidate", read_and_stop)
        trial.crawl(stop=stop)
    assert len(read) == 1
    assert texts(trial.crawl()) == ["/after", "/bad", "/before"]

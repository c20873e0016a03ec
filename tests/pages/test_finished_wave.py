"""Adding `pages` and `links` to a wave that is already published."""

import signal

import pytest

from crawl_pipeline.cli import finished
from crawl_pipeline.demo.answers import page, reply
from crawl_pipeline.errors import NotReady
from crawl_pipeline.stages.context import tidy
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave.records import unfinished_waves
from tests.trial import pages, tables

HOSTS = [f"site{number}.test" for number in range(4)]


class Cut(BaseException):
    pass


@pytest.fixture
def trial(web, study):
    for host in HOSTS:
        web.site(host, {"/": reply(f"<p>Welcome to {host}</p><nav><a href=/more>More</a></nav>")})
    return study([f"http://{host}/" for host in HOSTS])


def extract(trial):
    usual = signal.getsignal(signal.SIGTERM)
    finished.extract(trial.file, "w1")
    signal.signal(signal.SIGTERM, usual)
    return trial.wave()


def assert_amended(trial, before):
    wave, context = trial.wave(), trial.context()
    after = wave.digests()
    assert {path.partition("/")[0] for path in after.keys() - before.keys()} == {"pages", "links"}
    assert [path for path in before if before[path] != after[path]] == ["manifest.json"]
    assert sorted(wave.table("pages")["text"]) == [f"Welcome to {host}" for host in HOSTS]
    assert wave.table("links").height == wave.manifest.stages["tables"]["wave"]["rows"]["links"] == len(HOSTS)
    assert wave.problems() == []
    assert list(context.store.list("work")) == [] and context.machine.waves() == []


def test_the_command_adds_the_tables_without_a_request_and_only_once(web, trial):
    before, requests = trial.crawl().digests(), len(web.hits)
    result = trial.command("extract", "study.yaml")
    assert result.returncode == 0 and "4 pages and 4 links" in result.stdout, result.stderr
    assert_amended(trial, before)
    assert len(web.hits) == requests
    assert trial.wave().digests() == extract(trial).digests()


def test_the_stages_add_them_once_the_study_says_extract(trial):
    trial.configure(shards=2)
    before = trial.crawl().digests()
    assert pages(trial.context(), "w1", 0) == {} and "pages" not in tables(trial.context(), "w1")["rows"]

    trial.configure(extract=True)
    context = trial.context()
    first = pages(context, "w1", 0)
    with pytest.raises(NotReady, match="shard-1"):
        tables(context, "w1")
    tidy(context, "w1")  # as any `run` does
    assert unfinished_waves(context.store) == [] and trial.wave().digests() == before
    assert first["pages"] + pages(context, "w1", 1)["pages"] == tables(context, "w1")["rows"]["pages"]
    assert pages(context, "w1", 0)["pages"] == first["pages"]
    assert_amended(trial, before)


@pytest.mark.parametrize("manifest_replaced", [False, True])
def test_an_update_that_is_cut_off_is_finished_by_the_next(trial, monkeypatch, manifest_replaced):
    before = trial.crawl().digests()

    def amend(store, folder, files, manifest, expected, real=LocalStore.amend):
        if manifest_replaced:
            real(store, folder, files, manifest, expected)
        else:
            for name in (*files, "pages/stale.parquet"):
                store.put(f"{folder}/{name}", b"left by an earlier try")
        raise Cut

    with monkeypatch.context() as patch, pytest.raises(Cut):
        patch.setattr(LocalStore, "amend", amend)
        extract(trial)
    assert trial.wave().files.has("pages") == manifest_replaced
    extract(trial)
    assert_amended(trial, before)


def test_a_feed_wave_keeps_its_items(web, study):
    feed = reply("<rss><channel><item><link>/post</link></item></channel></rss>")
    web.site("blog.test", {"/feed": feed, "/post": page("A post")})
    trial = study(["http://blog.test/feed"], mode="feed", extract=False)
    before = trial.crawl().table("items")
    wave = extract(trial)
    assert before.height == 1 and wave.table("items").equals(before) and wave.problems() == []
    assert "http://blog.test/feed" not in wave.table("pages")["url"]


@pytest.mark.slow
@pytest.mark.parametrize("store_url", ["moto"], indirect=True)
def test_on_s3(trial, store_url):
    trial.configure(store=store_url)
    before = trial.crawl().digests()
    extract(trial)
    assert_amended(trial, before)

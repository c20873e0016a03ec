import csv
import io
import json
import threading
from pathlib import Path

import polars as pl
import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.dataset.compare import changes
from crawl_pipeline.dataset.compare.results import CHANGES
from crawl_pipeline.demo.answers import page, redirect, reply, robots
from crawl_pipeline.errors import Interrupted, NotReady, OwnFault
from crawl_pipeline.storage.store.local import LocalStore
from tests.dataset.export.commands import chunked, command, gzipped, output, tagged
from tests.trial import Trial, wave_comparison
from tests.web import Web

ARTICLE = "<!doctype html><title>T</title><script nonce={}></script><main><p>{}</p></main>"
COUNTS = {"unchanged": 5, "changed": 4, "lost": 2, "gained": 1, "unreached": 1, "not_compared": 3}

#: By path: the answer in the first wave, and in the second.
ANSWERS = {
    "/same": (page("same"), page("same")),
    "/recompressed": (gzipped("<p>still", mtime=1), gzipped("<p>still", mtime=2)),
    "/now-compressed": (chunked(b"<p>" + b"plain " * 9), gzipped("<p>" + "plain " * 9)),
    "/headers": (
        reply("h", server="old", content_security_policy="script-src 'nonce-a'", x_other="1"),
        reply("h", server="new", content_security_policy="script-src 'nonce-b'", x_other="2", x_frame_options="DENY"),
    ),
    "/moved": (page("same"), redirect("/same")),
    "/nonce": (reply(ARTICLE.format(1, "Tides")), reply(ARTICLE.format(2, "Tides"))),
    "/edited": (gzipped(ARTICLE.format(1, "Tides")), gzipped(ARTICLE.format(1, "Waves"))),
    "/notes.txt": (reply("a", content_type="text/plain"), reply("b", content_type="text/plain")),
    "/logo.png": (reply("a", content_type="image/png"), reply("b", content_type="image/png")),
    "/lost": (page("lost"), reply("", 404)),
    "/back": (reply("", 503), page("back")),
    "/never": (reply("", 403), reply("", 404)),
}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    seeds = [*(f"http://a.test{path}" for path in ANSWERS), "http://a.test/same", "not a url", "http://closing.test/"]
    seeds.append("http://shy.test/")
    with Web() as web:
        for host in ("closing.test", "shy.test", "old.test", "new.test"):
            web.site(host, {"/": page(host)})
        trial = Trial(tmp_path_factory.mktemp("compare"), web, [*seeds, "http://old.test/"], shards=2)
        trial.configure(seeds={"source": "seeds.txt", "repin": True})
        web.site("a.test", {path: answers[0] for path, answers in ANSWERS.items()})
        trial.crawl("w1")
        web.site("a.test", {path: answers[1] for path, answers in ANSWERS.items()})
        web.site("closing.test", {"/robots.txt": robots("User-agent: *\nDisallow: /")})
        (trial.folder / "out.txt").write_text("shy.test")
        trial.write_seeds(["http://new.test/", *seeds])
        trial.configure(politeness={"opt_out": "out.txt"}, fetch={"timeout": "25s"}, vantage="Oslo \x1b[2J")
        trial.crawl("w2")
    return trial


def rows_of(trial, before="w1", after="w2"):
    rows = open_study(trial.file).compare(before, after).table("changes").collect()
    assert rows.schema == CHANGES.schema
    return {row["url"].removeprefix("http://").removeprefix("a.test"): row for row in rows.to_dicts()}


@pytest.fixture(scope="module")
def summary(trial):
    return json.loads(output("compare", trial.file, "w1", "w2", "--json"))


def two_waves(web, study, first=None, second=None, **settings):
    trial = study(["http://a.test/"], **settings)
    for wave, answer in (("w1", first or page("old")), ("w2", second or page("new"))):
        web.site("a.test", {"/": answer})
        trial.crawl(wave)
    return trial


def test_every_url_is_in_one_class(trial, summary):
    assert {key: summary[key] for key in COUNTS} == COUNTS
    assert len(rows_of(trial)) == sum(COUNTS.values()) == sum(cell["urls"] for cell in summary["reasons"])


def test_body_text_and_headers_are_judged_apart(trial, summary):
    rows = rows_of(trial)
    assert {
        path: (rows[path]["change"], rows[path]["text_changed"], rows[path]["headers_changed"]) for path in ANSWERS
    } == {
        "/same": ("unchanged", False, []),
        "/recompressed": ("unchanged", False, []),
        "/now-compressed": ("unchanged", False, []),
        "/headers": ("unchanged", False, ["server", "x-frame-options"]),
        "/moved": ("unchanged", False, []),
        "/nonce": ("changed", False, []),
        "/edited": ("changed", True, []),
        "/notes.txt": ("changed", True, []),
        "/logo.png": ("changed", None, []),
        "/lost": ("lost", None, None),
        "/back": ("gained", None, None),
        "/never": ("unreached", None, None),
    }
    assert (summary["text_changed"], summary["headers_changed"], summary["final_url_changed"]) == (2, 1, 1)
    assert summary["by_header"]["server"] == 1 and summary["by_header"]["content-security-policy"] == 0
    assert summary["records_read"] == 10  # neither the equal bodies nor the image


def test_list_churn_is_not_change_on_the_web(trial, summary):
    causes = {url: row["cause"] for url, row in rows_of(trial).items() if row["cause"]}
    assert causes == {"old.test/": "left_list", "new.test/": "joined_list", "shy.test/": "skipped"}
    assert summary["churn"] == {"stayed": 14, "left": 1, "joined": 1}


def test_the_matrix_of_reasons(summary):
    cells = {(cell["before"], cell["after"]): cell["urls"] for cell in summary["reasons"]}
    assert (
        cells.items() >= {("ok", "ok"): 9, ("ok", "robots_denied"): 1, ("http_503", "ok"): 1, (None, "ok"): 1}.items()
    )


def test_differences_come_first_and_stay_text(trial, summary):
    assert [(each["kind"], each["key"]) for each in summary["differences"]] == [
        ("list", "fingerprint"),
        ("settings", "fetch.timeout"),
        ("vantage", "vantage"),
    ]
    text = output("compare", trial.file, "w1", "w2")
    assert text.index("fetch.timeout") < text.index("body changed") < text.index("robots_denied")
    assert "\x1b" not in text and "1 left and 1 joined" in text


def test_the_tables_can_be_exported(trial, tmp_path):
    text = output("compare", trial.file, "w1", "w2", "--table", "changes")
    assert {row["headers_changed"] for row in csv.DictReader(io.StringIO(text))} == {
        "",
        "[]",
        '["server","x-frame-options"]',
    }
    output("compare", trial.file, "w1", "w2", "--table", "panel", "-o", tmp_path / "panel.parquet")
    assert pl.read_parquet(tmp_path / "panel.parquet")["site"].to_list() == ["a.test"]


def test_many_bins_and_the_other_direction_give_the_mirror_image(trial, monkeypatch):
    forward = rows_of(trial)
    monkeypatch.setattr(changes, "URLS_PER_BIN", 2)
    mirror = {"lost": "gained", "gained": "lost"}
    assert {url: (row["change"], row["text_changed"]) for url, row in rows_of(trial, "w2", "w1").items()} == {
        url: (mirror.get(row["change"], row["change"]), row["text_changed"]) for url, row in forward.items()
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["w1", "w9"], "no wave w9"),
        (["w1", "../w2"], "../w2"),
        (["w1", "w2", "--format", "csv"], "--table"),
        (["w1", "w2", "--table", "panel", "--json"], "--format json"),
    ],
)
def test_bad_arguments(trial, arguments, cause):
    ended = command("compare", trial.file, *arguments)
    assert ended.status == 2 and cause in ended.err


def test_the_stage_compares_once_and_leaves_the_waves_alone(web, study, store_url):
    trial = two_waves(web, study, store=store_url)
    digests, context = trial.wave("w2").digests(), trial.context()
    assert "nothing to compare" in wave_comparison(context, "w1")["note"]
    summary = wave_comparison(context, "w2")
    assert (summary["previous_wave"], summary["changed"], summary["differences"]) == ("w1", 1, [])
    assert summary == json.loads(json.dumps(summary)) == wave_comparison(context, "w2")
    assert summary["format_version"] == 1 and "/comparisons/w1--w2--" in summary["path"]
    assert len(list(context.store.list("comparisons"))) == 3
    assert trial.wave("w2").digests() == digests and not trial.wave("w2").problems()
    with pytest.raises(NotReady):
        wave_comparison(context, "w3")


def test_a_comparison_that_is_cut_off_leaves_nothing_and_is_made_again(web, study, monkeypatch):
    trial, stop = two_waves(web, study), threading.Event()
    store = trial.context().store
    stop.set()
    with pytest.raises(Interrupted):
        wave_comparison(trial.context(stop=stop), "w2")

    def full_disk(*_):
        raise OwnFault("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(OwnFault):
        patch.setattr(LocalStore, "publish", full_disk)
        wave_comparison(trial.context(), "w2")
    assert store.folders("comparisons") == [".drafts"]
    name = Path(wave_comparison(trial.context(), "w2")["path"]).name
    assert store.folders("comparisons") == [name] and len(list(store.list("comparisons"))) == 3


def test_other_headers_make_another_comparison(web, study):
    trial = two_waves(web, study, reply("x", x_cache="1"), reply("x", x_cache="2"), compare={"headers": []})
    assert wave_comparison(trial.context(), "w2")["headers_changed"] == 0
    trial.configure(compare={"headers": ["X-Cache"]})
    assert wave_comparison(trial.context(), "w2")["by_header"] == {"x-cache": 1}


def test_bodies_that_agree_only_up_to_the_limit_have_changed(web, study, monkeypatch):
    monkeypatch.setattr(changes, "MAX_DECODED", 1000)
    trial = two_waves(web, study, gzipped("x" * 5000 + "a"), gzipped("x" * 5000 + "b"))
    assert wave_comparison(trial.context(), "w2")["changed"] == 1


def test_a_damaged_archive_is_named(web, study):
    trial = two_waves(web, study)
    (warc,) = trial.wave("w1").folder.glob("warc/*")
    warc.write_bytes(b"x" * warc.stat().st_size)
    ended = command("compare", trial.file, "w1", "w2")
    assert ended.status == 1 and warc.name in ended.err


def test_the_panel_spans_every_wave_so_far(web, study):
    trial = study(["http://a.test/", "http://b.test/", "http://b.test/gone", "http://c.test/"])
    for wave, down in (("w1", "a.test"), ("w2", None), ("w3", None), ("w4", "c.test")):
        for host in ("a.test", "b.test", "c.test"):
            web.site(host, {} if host == down else {"/": page(host)})
        trial.crawl(wave)
    summary = wave_comparison(trial.context(), "w3")
    assert (summary["previous_wave"], summary["panel"]) == (
        "w2",
        {"waves": ["w1", "w2", "w3"], "listed": 3, "reached": 2},
    )


def test_two_studies_of_one_list(web, study):
    seeds = ["http://a.test/", "http://b.test/"]
    here, there = study(seeds, vantage="Oslo"), study(seeds, vantage="Lima", name="lima", shards=2)
    web.site("a.test", {"/": gzipped("a", mtime=1)})
    web.site("b.test", {"/": page("b")})
    here.crawl()
    web.site("a.test", {"/": gzipped("a", mtime=2)})
    web.site("b.test", {"/": reply("", 451)})
    there.crawl()
    summary = json.loads(output("compare", here.file, "w1", "w1", "--with", there.file, "--json"))
    assert (summary["unchanged"], summary["lost"], summary["panel"]["reached"]) == (1, 1, 1)
    assert {"kind": "vantage", "key": "vantage", "before": "Oslo", "after": "Lima"} in summary["differences"]


def test_waves_that_reached_nothing(study):
    trial = study(["not a url", "http://nowhere.test/"])
    trial.crawl("w1")
    trial.crawl("w2")
    assert "nxdomain" in output("compare", trial.file, "w1", "w2")


def test_revisits_are_judged_by_their_originals(web, study):
    trial = study([f"http://a.test/{path}" for path in ("tagged", "packed", "edited")], revisit=True)
    for wave, mtime, text in (("w1", 1, "old"), ("w2", 1, "old"), ("w3", 2, "new")):
        routes = {"/tagged": tagged("t", server="s"), "/packed": gzipped("p", mtime=mtime), "/edited": page(text)}
        web.site("a.test", routes)
        trial.crawl(wave)
    assert trial.wave("w2").table("outcomes")["revisit_of"].to_list() == ["w1"] * 3
    rows = rows_of(trial, "w2", "w3")
    assert {path: (row["change"], row["text_changed"], row["headers_changed"]) for path, row in rows.items()} == {
        "/tagged": ("unchanged", False, []),
        "/packed": ("unchanged", False, []),
        "/edited": ("changed", True, []),
    }


def test_sites_are_compared_by_their_pages_table(web, study):
    trial = study(["http://a.test/"], mode="site")
    for wave, nonce, text, link in (("w1", 1, "Tides", "/old"), ("w2", 2, "Waves", "/new")):
        routes = {"/nonce": reply(ARTICLE.format(nonce, "Tides")), "/edited": reply(ARTICLE.format(1, text))}
        routes["/hidden"] = reply(ARTICLE.format(1, text), x_robots_tag="noindex")
        web.site("a.test", {"/": page("home", *routes, link), link: page(link), **routes})
        trial.crawl(wave)
    summary, rows = wave_comparison(trial.context(), "w2"), rows_of(trial)
    assert (summary["text_from"], summary["records_read"]) == ("pages", 2)
    assert [rows[path]["text_changed"] for path in ("/nonce", "/edited", "/hidden")] == [False, True, True]
    assert summary["not_compared_by_cause"] == {"not_discovered": 1} and rows["/old"]["change"] == "lost"


@pytest.mark.parametrize("methods", [("fast", "precise"), ("precise", "fast")])
def test_another_extractor_changes_no_page(web, study, methods):
    story = " ".join(f"The tide of day {n} came in, and went out again." for n in range(20))
    layout = f"<script nonce={{}}></script><article><p>{story}<p>{{}}</article><div><p>Tell us what you think of it."
    trial, texts = study(["http://a.test/nonce", "http://a.test/edited"], extract=True), set()
    for wave, method, end in zip(("w1", "w2"), methods, ("Calm seas.", "Rough seas."), strict=True):
        web.site("a.test", {"/nonce": reply(layout.format(wave, "Fin.")), "/edited": reply(layout.format(1, end))})
        trial.configure(text=method)
        texts.add(trial.crawl(wave).table("pages").filter(url="http://a.test/nonce")["text"].item())
    assert len(texts) == 2
    assert {path: row["text_changed"] for path, row in rows_of(trial).items()} == {"/nonce": False, "/edited": True}
    summary = json.loads(output("compare", trial.file, "w1", "w2", "--json"))
    assert summary["text_from"] == "archive"
    assert {"text", "extractor"} <= {each["key"] for each in summary["differences"]}

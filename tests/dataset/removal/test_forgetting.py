import json
import os
import pty
import subprocess
import zipfile

import pytest

from crawl_pipeline.api import NotCaptured, open_study
from crawl_pipeline.dataset.lookup.subject import read_host
from crawl_pipeline.demo.answers import page, reply
from crawl_pipeline.errors import BadInput, Busy, OwnFault
from crawl_pipeline.stages.pilot import run_pilot
from crawl_pipeline.stages.removing import await_removal
from tests.dataset.removal.studies import ON_DISK_AND_S3, WAVES, crawled, forget, holding, prune, stored
from tests.trial import pages, seed_list, tables
from tests.viewer.scene import viewing, words

COUNTS = """
SELECT wave, url, reason, status, content_digest, NULL FROM outcomes
UNION ALL SELECT wave, path, result, seed_row, NULL, NULL FROM seed_paths
UNION ALL SELECT wave, url, change, NULL, NULL, cause FROM changes ORDER BY ALL
"""


@ON_DISK_AND_S3
def test_nothing_that_the_site_sent_is_left_and_every_count_stands(web, study, store_url):
    trial = crawled(study, web, WAVES[:2], analysed=True, store=store_url)
    pilot, api = run_pilot(trial.context(), 5), open_study(trial.file)
    counts, compared, before = api.query(COUNTS), api.compare("w1", "w2").summary(), stored(trial)
    had_it = {key.split("/")[2] for key in holding(before, "PRIVATE") if key.startswith("waves/w1/")}
    assert had_it == {"warc", "headers", "pages", "links", "outcomes"}

    forget(trial, "owner.test")
    assert holding(after := stored(trial), "PRIVATE") == [] and not any(key.startswith("work/") for key in after)
    assert [trial.wave(name).problems() for name in ("w1", "w2", pilot)] == [[]] * 3
    assert api.query(COUNTS).equals(counts) and api.compare("w1", "w2").summary() == compared
    marked = api.query("SELECT DISTINCT site FROM outcomes WHERE forgotten")["site"]
    assert set(marked) == {"owner.test", "alias.test"}
    assert api.query("SELECT count(*) FROM links WHERE source LIKE '%notowner%'").item() == 2
    assert api.query("SELECT DISTINCT text_changed FROM changes WHERE url = 'http://owner.test/'").item() is None

    wave = api.wave("w2")
    assert "a public sentence" in wave.response("http://kept.test/").text and b"tagged" in wave.body(
        "http://kept.test/tagged"
    )
    assert {capture.site for capture in wave.captures()} == {"kept.test", "news.test", "notowner.test"}
    assert wave.table("words").collect().height == wave.table("analysed").collect().height == len(list(wave.captures()))
    with pytest.raises(NotCaptured, match="forgotten"):
        wave.response("http://owner.test/")

    web.hits.clear()
    later = trial.crawl("w3")
    assert not [hit for hit in web.hits if hit.host in ("owner.test", "cdn.owner.test")] and later.problems() == []
    assert later.row("http://owner.test/")["reason"] == "opted_out"
    assert later.row("http://kept.test/tagged")["revisit_of"] == "w1"


def test_only_the_files_that_hold_it_are_rewritten_and_no_other_record_moves(web, study):
    for number in range(8):
        web.site(f"site{number}.test", {"/": page(f"page {number}")})
    trial = study([f"http://site{number}.test/" for number in range(8)], shards=4, revisit=True)
    first = trial.crawl("w1")
    trial.configure(seeds={"source": "seeds.txt", "repin": True})
    trial.write_seeds([f"http://site{number}.test/" for number in range(1, 8)])
    second, shard = trial.crawl("w2").digests(), first.row("http://site0.test/")["shard"]
    before = first.digests()
    forget(trial, "site0.test")
    changed = {path for path, digest in trial.wave("w1").digests().items() if before[path] != digest}
    parts = {f"{table}/shard-{shard:04d}-00000.parquet" for table in ("outcomes", "headers", "index")}
    assert changed == {"manifest.json", "cdxj/index.cdxj", f"warc/trial-w1-{shard:04d}-00000.warc.gz", *parts}
    assert trial.wave("w2").digests() == second and trial.wave("w2").problems() == []


def test_one_host_can_go_without_the_rest_of_its_site(web, study):
    trial = crawled(study, web, WAVES[:1])
    forget(trial, "cdn.owner.test")
    assert trial.wave().table("outcomes").filter("forgotten")["url"].to_list() == ["http://cdn.owner.test/s.css"]
    assert b"PRIVATE" in trial.wave().body("http://owner.test/") and not holding(stored(trial), "/* PRIVATE")


def test_the_viewer_says_what_was_removed_and_to_repeat_it_adds_no_entry(web, study):
    web.site("owner.test", {"/": page("PRIVATE")})
    trial = study(["http://owner.test/"])
    trial.crawl()
    forget(trial, "owner.test"), forget(trial, "owner.test")
    assert len(json.loads(stored(trial)["removals.json"])["removals"]) == 1
    with viewing(trial.file) as viewer:
        assert "The content of owner.test was removed" in words(viewer.open("/trial/waves/w1/"))
        assert "removed by `forget`" in words(viewer.open("/trial/waves/w1/urls"))
        site = viewer.open("/trial/sites/owner.test")
        assert "are not counted here" in words(site) and not site.css("a[href*='/capture/']")


def test_it_reaches_pruned_waves_and_records_that_were_handed_on(web, study):
    trial = crawled(study, web, WAVES[:2])
    prune(trial, "w1")
    assert any("originals" in key for key in holding(stored(trial), "PRIVATE text"))
    forget(trial, "owner.test")
    assert holding(stored(trial), "PRIVATE") == [] and trial.wave("w1").problems() == trial.wave("w2").problems() == []
    assert "# public\n" in open_study(trial.file).wave("w1").table("robots").collect()["text"]


def test_a_feeds_items_go(web, study):
    feed = "<rss><channel><item><title>PRIVATE</title><link>http://kept.test/1</link></item></channel></rss>"
    web.site("owner.test", {"/feed": reply(feed, content_type="application/rss+xml")})
    web.site("kept.test", {"/1": page("a post")})
    trial = study(["http://owner.test/feed"], mode="feed", text="fast")
    trial.crawl()
    forget(trial, "owner.test")
    assert holding(stored(trial), "PRIVATE") == [] and trial.wave().table("pages")["title"].to_list() == ["a post"]


def test_pages_can_be_extracted_afterwards_and_what_killed_work_has_left_is_dropped(web, study):
    trial = crawled(study, web, WAVES[:1], mode="list", shards=1)
    trial.configure(extract=True)
    pages(context := trial.context(), "w1", 0)
    with context.machine.hold_all_cores(print) as of_an_analysis:
        of_a_shard = context.machine.folder("_extract-w1", "shard-0")
    left_by_kills = [of_an_analysis / "spool", of_a_shard / "draft", trial.wave().folder / "pages/part"]
    for file in left_by_kills:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("PRIVATE")
    forget(trial, "owner.test")
    assert holding(stored(trial), "PRIVATE") == [] and not any(file.exists() for file in left_by_kills)
    pages(trial.context(), "w1", 0)
    tables(trial.context(), "w1")
    assert trial.wave().table("pages").height == 3 and trial.wave().problems() == []


def test_an_unfinished_wave_or_a_damaged_file_stops_it(web, study):
    trial = crawled(study, web, WAVES[:1], shards=1)
    (warc,) = trial.wave().folder.glob("warc/*")
    sound = warc.read_bytes()
    warc.write_bytes(sound[:-1] + b"?")
    with pytest.raises(OwnFault, match=r"is damaged\. Restore it"):
        forget(trial, "owner.test")
    warc.write_bytes(sound)
    assert trial.wave().problems() == []
    assert "is not finished. Repeat" in trial.command("report", "study.yaml").stdout

    seed_list(trial.context(), "w2")
    await_removal(trial.context())
    with pytest.raises(Busy, match=r"wave w2 is unfinished.*close study\.yaml --wave w2"):
        forget(trial, "owner.test")
    assert trial.crawl("w2").row("http://owner.test/")["reason"] == "opted_out"


@pytest.mark.parametrize(
    ("typed", "host"),
    [
        *((typed, "example.org") for typed in (" Example.ORG ", "www.example.org", "https://www.example.org:8443/")),
        ("blog.example.org", "blog.example.org"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("2001:DB8::1", "2001:db8::1"),
        ("192.0.2.1", "192.0.2.1"),
        ("intranet", "intranet"),
    ],
)
def test_a_name_is_read_as_people_type_it(typed, host):
    assert read_host(typed) == host


def test_one_page_is_not_taken_for_its_whole_site():
    with pytest.raises(BadInput, match="is one page"):
        read_host("https://example.org/~ann/")


@pytest.mark.slow
def test_the_command_says_what_would_go_and_asks(web, study):
    trial = crawled(study, web, WAVES[:2])
    before = stored(trial)
    refused = trial.command("forget", "study.yaml", "www.owner.test", stdin=subprocess.DEVNULL)
    assert refused.returncode == 2 and "--yes" in refused.stderr
    assert "cdn.owner.test, owner.test go from:\n  wave w1: " in refused.stdout
    for name in ("ownr.test", "test"):
        assert "No wave has anything of" in trial.command("forget", "study.yaml", name, "--yes").stderr
    for answer, status in ((b"n\n", 1), (b"y\n", 0)):
        assert stored(trial) == before
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        assert trial.command("forget", "study.yaml", "owner.test", stdin=terminal).returncode == status
        os.close(keyboard), os.close(terminal)

    assert "The content of owner.test was removed on" in trial.command("report", "study.yaml").stdout
    (removal,) = json.loads(trial.wave("w1").read("manifest.json"))["removals"]
    assert (removal["kind"], removal["subject"]) == ("forget", "owner.test")
    assert trial.command("export", "study.yaml", "-o", "w2.wacz").returncode == 0
    package = zipfile.ZipFile(trial.folder / "w2.wacz")
    files = {name: package.read(name) for name in package.namelist()}
    assert holding(files, "a public sentence") and not holding(files, "PRIVATE")
    assert "besides those that `forget` has removed" in trial.command("site", "study.yaml", "owner.test").stdout


@pytest.mark.services
@pytest.mark.usefixtures("chromium")
def test_its_renderings_and_cookies_go(web, study):
    app = "<body><script>document.cookie = 'a=PRIVATE'; fetch('/PRIVATE.json'); document.write('PRIVATE')</script>"
    web.site(
        "owner.test", {"/": reply(app), "/s.js": reply("1", content_type="text/javascript", set_cookie="b=PRIVATE")}
    )
    web.site("kept.test", {"/": reply('<p>a public sentence<script src="http://owner.test/s.js"></script>')})
    trial = study(
        ["http://owner.test/", "http://kept.test/"], render="always", browser={"count": 1, "screenshot": True}
    )
    assert trial.crawl().table("cookies").height
    forget(trial, "owner.test")
    files = stored(trial)
    assert (
        holding(files, "PRIVATE") == holding(files, "screenshot:http://owner") == [] and trial.wave().problems() == []
    )
    assert holding(files, "screenshot:http://kept") and "public" in next(open_study(trial.file).wave().captures()).dom

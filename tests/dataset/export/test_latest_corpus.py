import json
import re

from crawl_pipeline.api import open_study
from crawl_pipeline.demo.answers import page, redirect, reply
from tests.dataset.export.commands import output
from tests.trial import CHECKOUT


def corpus(trial, as_of=None):
    rows = open_study(trial.file).latest(as_of).select("url", "wave").collect()
    assert rows["url"].is_unique().all()
    return {url.removeprefix("http://").removeprefix("a.test"): wave for url, wave in rows.rows()}


def test_the_newest_page_stays_unless_it_is_gone_hidden_or_opted_out(web, study):
    first = {path: page(f"Old {path}") for path in ("/kept", "/404", "/410", "/503", "/hidden", "/back", "/later")}
    second = first | {"/404": reply("", 404), "/410": reply("", 410), "/503": reply("", 503), "/back": reply("", 404)}
    second |= {"/kept": page("New"), "/hidden": reply("<p>Hidden", x_robots_tag="noindex")}
    web.site("shy.test", {"/": redirect("/home"), "/home": page("Shy")})
    trial = study([*(f"http://a.test{path}" for path in first), "http://shy.test/"], extract=True, shards=2)
    web.site("a.test", first)
    trial.crawl("w1")
    (opt_outs := trial.folder / "out.txt").write_text("shy.test")
    trial.configure(politeness={"opt_out": "out.txt"})
    web.site("a.test", second)
    trial.crawl("w2")
    web.site("a.test", second | {"/kept": reply("", 500), "/back": page("Back")})
    trial.crawl("w3")

    opt_outs.write_text("")
    assert corpus(trial, "w1") == dict.fromkeys([*first, "shy.test/home"], "w1")
    assert corpus(trial, "w2") == {"/kept": "w2", "/503": "w1", "/later": "w2"}
    assert corpus(trial) == {"/kept": "w2", "/503": "w1", "/back": "w3", "/later": "w3"}
    opt_outs.write_text("http://a.test/later")
    assert corpus(trial) == {"/kept": "w2", "/503": "w1", "/back": "w3"}

    exported = json.loads(output("export", trial.file, "--table", "latest", "--format", "json"))
    queried = json.loads(
        output("query", trial.file, "SELECT * EXCLUDE study FROM latest ORDER BY url", "--format", "json")
    )
    assert sorted(exported, key=lambda row: row["url"]) == queried
    assert [row["text"] for row in queried] == ["Old /503", "Back", "New"]


def test_feed_items_that_were_seen_before_keep_their_capture(web, study):
    trial = study(["http://a.test/feed"], mode="feed")
    for wave, paths in (("w1", ["/one"]), ("w2", ["/one", "/two"])):
        items = "".join(f"<item><link>http://a.test{path}</link></item>" for path in paths)
        feed = reply(f"<rss><channel>{items}</channel></rss>", content_type="application/rss+xml")
        web.site("a.test", {"/feed": feed, "/one": page("One"), "/two": page("Two")})
        trial.crawl(wave)
    assert trial.wave("w2").row("http://a.test/one")["reason"] == "seen_before"
    assert corpus(trial) == {"/one": "w1", "/two": "w2"}


def test_the_documented_queries_run(web, study):
    web.site("a.test", {"/": page("Tides rise and tides fall")})
    web.site("b.test", {"/": page("Marées")})
    trial = study(["http://a.test/", "http://b.test/"], extract=True)
    trial.crawl()
    queries = re.findall(r"```sql\n(.*?)```", (CHECKOUT / "docs" / "querying.md").read_text(), re.DOTALL)
    results = [open_study(trial.file).query(sql) for sql in queries]
    (terms,) = (result for result in results if "term" in result.columns)
    assert {("a.test", "tides", 2), ("b.test", "marées", 1)} <= set(terms.rows())


def test_pages_that_are_not_due_keep_their_capture(web, study):
    web.site("a.test", {"/one": page("One"), "/two": page("Two")})
    trial = study(["http://a.test/one", "http://a.test/two"], extract=True, revisit=True, freshness={"budget": 1})
    trial.crawl("w1")
    assert trial.crawl("w2").reasons() == {"ok": 1, "not_due": 1}
    rows = open_study(trial.file).latest().collect()
    assert sorted(rows["text"]) == ["One", "Two"]
    assert rows.select("wave", "inherited").rows() == [("w1", False), ("w2", True)]

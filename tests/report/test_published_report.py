"""The counts and the report of real waves."""

from crawl_pipeline.cli import finished
from crawl_pipeline.demo.answers import in_turn, page, redirect, reply, robots
from crawl_pipeline.report.attrition import attrition_rows, read_attrition
from crawl_pipeline.report.figures import work
from crawl_pipeline.report.writeup import charts
from tests.report.reading import words


def test_every_seed_is_counted_once_and_the_report_agrees(web, study, capsys, tmp_path):
    web.site("fine.test", {"/": page("fine"), "/ads.txt": robots("google.com, 1, DIRECT")})
    web.site("moved.test", {"/": redirect("https://fine.test/")})
    web.site("plain.test", {"*": page("the same for any path")}, schemes=["http"])
    web.site("flaky.test", {"/": in_turn(reply("", 503), page("back"))})
    web.site("shut.test", {"/": reply("", 403)})
    web.site("private.test", {"/robots.txt": robots("User-agent: *\nDisallow: /")})
    seeds = [f"{name}.test" for name in ("fine", "moved", "plain", "flaky", "shut", "private", "gone", "fine")]
    settings = {"shards": 3, "retry": {"attempts": 3}, "paths": ["/ads.txt"], "politeness": {"delay": "0.05s"}}
    trial = study([*seeds, "http://<b>/"], **settings)
    wave = trial.crawl()

    counts = wave.attrition()
    lost = dict.fromkeys(["duplicate", "http_403", "invalid_url", "nxdomain", "robots_denied"], 1)
    assert counts["by_reason"] == {"ok": 4} | lost
    assert (counts["seeds"], counts["reached"], counts["reached_by_pass"]) == (9, 4, [3, 1, 0])
    assert (counts["answered"], counts["final_sites"], counts["http_fallback"]) == (5, 3, 1)
    assert counts["paths"]["/ads.txt"] == {
        "origins": 4,
        "reached": 2,
        "soft_404": 1,
        "by_reason": {"http_404": 2, "ok": 2},
    }
    assert counts["dns_recheck"] == {"checked": 1, "disagreed": 0}
    assert (counts["closed"], wave.interruptions()) == (False, [])
    *rows, total = (row for row in attrition_rows(read_attrition(wave.store, "w1")) if not row.indent)
    assert sum(row.count for row in rows) == total.count == 9

    assert {"report.html", "methods.md", "attrition.tex", "charts/funnel.svg"} <= set(wave.files.keys)
    assert wave.manifest.stages["attrition_report"]["wave"]["left_out_of_report"] == []
    assert "44.4%4 of 9 seeds" in words(wave) and "http://<b>/ row 9" in words(wave)
    load = work.load_on_hosts(wave.files, 0.05, tmp_path)
    assert load.too_short == 0 and load.closest.shortest_delay > 0.048
    assert wave.problems() == []

    finished.report(trial.file)
    printed = capsys.readouterr().out
    assert "recovered in pass 2" in printed and f"Report: {wave.folder / 'report.html'}" in printed


def test_a_closed_wave_says_so_and_the_next_shows_the_trend(web, study):
    web.site("fine.test", {"/": page("fine")})
    trial = study(["fine.test"])
    closed = trial.crawl(closing=True)
    assert (closed.attrition()["closed"], closed.attrition()["by_reason"]) == (True, {"not_attempted": 1})
    assert "closed before it was complete" in words(closed) and "Left out" not in words(closed)
    assert "closed before it was complete" in closed.read("methods.md").decode()
    second = trial.crawl("w2")
    assert "w1closed early" in words(second) and "charts/trend.svg" in second.files.keys


def test_a_bug_in_a_chart_or_a_figure_costs_only_that_part(web, study, monkeypatch, caplog):
    monkeypatch.setitem(charts.CHARTS, "funnel", lambda _: 1 / 0)
    monkeypatch.setattr(work, "load_on_hosts", lambda *_: {}["host"])
    web.site("fine.test", {"/": page("fine")})
    wave = study(["fine.test"]).crawl()
    left_out = wave.manifest.stages["attrition_report"]["wave"]["left_out_of_report"]
    assert left_out == ["charts/funnel.svg", "report/hosts.html", "methods/politeness.md"]
    assert "charts/funnel.svg could not be made (ZeroDivisionError)" in words(wave)
    assert "Attempts per second" in words(wave) and "We reached the only seed" in wave.read("methods.md").decode()
    assert "The report lacks charts/funnel.svg" in caplog.text
    assert wave.problems() == []


def test_a_site_crawl_reports_its_limits_files_and_copies(web, study):
    same = page("The same long notice about opening hours stands on both of these pages.")
    web.site("uni.test", {"/": page("home", "/a", "/b", "/c", "/d.pdf"), "/a": same, "/b": same, "/c": page("c")})
    wave = study(["http://uni.test/"], mode="site", limits={"pages_per_site": 3}).crawl()
    assert "Attempted, in 1 scope: 3. Reached: 3. Remaining, at a limit: 1." in words(wave)
    assert "Exact or near copies of another: 1, in 1 group." in words(wave)
    assert "pdf: 1" in wave.read("charts/files.svg").decode()
    assert "The scopes ended as follows: 1 `pages_per_site`." in wave.read("methods.md").decode()
    assert wave.problems() == []

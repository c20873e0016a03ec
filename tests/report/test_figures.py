import random

import msgspec
import pytest

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.figures.reach import meaning_of
from crawl_pipeline.report.figures.trend import earlier_waves
from crawl_pipeline.storage.formats import encode
from crawl_pipeline.study.paths import FurtherPath
from crawl_pipeline.tables import bins
from tests.report.synthetic import Synthetic, at, gap

HOUR = 3600


@pytest.fixture(params=["whole", "in portions"])
def made_up(request, made_up, monkeypatch):
    """No figure depends on how the rows are portioned."""
    if request.param == "in portions":
        figures = made_up.figures
        monkeypatch.setattr("crawl_pipeline.report.figures.bias.SEEDS_PER_RANGE", 7)

        def in_portions(*gaps, **options):
            monkeypatch.setattr(bins, "ROWS_PER_PORTION", len(made_up.rows["outcomes"]) // 5 + 1)
            return figures(*gaps, **options)

        made_up.figures = in_portions
    return made_up


def test_every_reason_has_a_meaning():
    assert len({meaning_of(reason) for reason in Reason}) == len(Reason)
    assert (meaning_of("http_404"), meaning_of("http_999")) == ("status 404 Not Found", "status 999")


def test_funnel_passes_and_examples(made_up):
    made_up.seed(reason="duplicate")
    made_up.seed(reason="not_attempted")
    made_up.seed(("ok", 0), challenge="cloudflare")
    made_up.seed(("timeout", 0), ("ok", 9))
    made_up.seed(("timeout", 0), ("http_503", 9), ("timeout", 20))
    for _ in range(8):
        made_up.seed(("nxdomain", 1))
    figures = made_up.figures()
    assert figures.funnel == (13, 12, 11, 3, 2, 1)
    assert figures.retries.passes == {1: (1, 11), 2: (1, 2), 3: (0, 1)}
    assert figures.retries.recovered == {"timeout": (1, 2)}
    assert [example.url for example in figures.examples["nxdomain"]] == ["site6.test", "site7.test", "site8.test"]


@pytest.mark.parametrize(
    ("ranks", "buckets"),
    [
        ([1, 10, 11, 100, 101, 5000], [(1, 10, 2), (11, 100, 2), (101, 1000, 1), (1001, 5000, 1)]),
        ([1000, 1000, 10_000, 10**6], [(1000, 1000, 2), (1001, 10_000, 1), (100_001, 10**6, 1)]),
        (range(501, 551), [(first, first + 9, 10) for first in range(501, 551, 10)]),
        ([7, 7, None], [(7, 7, 2)]),
        ([None], []),
    ],
)
def test_rank_buckets(made_up, ranks, buckets):
    for rank in ranks:
        made_up.seed(("ok", 0), rank=rank)
    assert [(each.first, each.last, each.reach.whole) for each in made_up.figures().ranks] == buckets


def test_timeline_counts_each_attempt_once_where_it_ended(made_up):
    made_up.seed(("ok", 0))
    made_up.seed(("timeout", 52), ("http_503", 99.5))
    time = made_up.figures().timeline
    assert (time.seconds, time.slot_seconds) == (100, 10)
    busy = {nth: (slot.reached, dict(slot.failed)) for nth, slot in enumerate(time.slots) if slot.attempts}
    assert busy == {0: (1, {}), 5: (0, {"network": 1}), 9: (0, {"HTTP 5xx": 1})}


def _a_day(made_up, ranks, fails):
    """600 seeds, evenly over a day but for a gap from 11:00 to 13:00."""
    for nth, rank in enumerate(ranks):
        second = nth * 132 + (2 * HOUR if nth >= 300 else 0)
        made_up.seed(("timeout" if fails(nth) else "ok", second), rank=rank)
    return made_up.figures(gap(11 * HOUR, 13 * HOUR)).bias


def test_a_gap_in_a_shuffled_and_steady_wave_shows_no_bias(made_up):
    bias = _a_day(made_up, random.Random(3).sample(range(1, 601), 600), lambda nth: nth % 5 == 0)
    assert (bias.touched.seeds, bias.others.seeds) == (300, 300)
    assert min(bias.by_rank.p, bias.by_success.p, bias.by_time_of_day.p) > 0.05
    assert {block.hour: block.seconds_lost for block in bias.blocks if block.seconds_lost} == {8: HOUR, 12: HOUR}


def test_bias_by_rank_success_and_hour_is_found(made_up):
    bias = _a_day(made_up, range(1, 601), lambda nth: nth % (2 if nth > 500 else 10) == 0)
    assert (bias.by_rank.larger, bias.touched.median_rank, bias.others.median_rank) == (1, 450.5, 150.5)
    assert max(bias.by_rank.p, bias.by_success.p, bias.by_time_of_day.p) < 0.001


def test_median_ranks_allow_for_ties_and_for_seeds_without_one(made_up):
    for second, ranks in [(1, [1000, 10**15, None, 1000, 5]), (30, [1000, 7, 7, None, 10**6])]:
        for rank in ranks:
            made_up.seed(("ok", second), rank=rank)
    bias = made_up.figures(gap(10, 20)).bias
    assert (bias.others[:2], bias.touched[:2]) == ((5, 1000), (5, 503.5))


def test_an_origin_and_a_final_site_count_once_whichever_shards_had_them(made_up):
    made_up.study = made_up.study.model_copy(update={"paths": [FurtherPath(path="/ads.txt")]})
    for site in "aabbc":
        made_up.seed(("ok", 0), final_site=site)
    for url, reason, soft in [("a", "timeout", None), ("a", "ok", True), ("b", "http_404", None), ("c", "ok", False)]:
        made_up.add("outcomes", kind="path", label="/ads.txt", url=url, reason=reason, soft_404=soft)
    attrition = made_up.figures().attrition
    assert attrition.final_sites == 3
    assert msgspec.structs.astuple(attrition.paths["/ads.txt"]) == (3, 2, 1, {"ok": 2, "http_404": 1}, 0)


def test_a_gap_touches_its_shards_those_not_begun_and_what_was_never_tried(made_up):
    for shard, second in [(0, 1), (0, 30), (1, 1), (1, 30), (2, 30)]:
        made_up.seed(("ok", second), shard=shard)
    made_up.seed(reason="not_attempted")
    made_up.seed(reason="duplicate")
    bias = made_up.figures(gap(10, 20, shards=[0]), closed=True).bias
    assert (bias.touched.seeds, bias.touched.first_attempts, bias.others.seeds) == (3, (2, 2), 3)
    assert bias.by_rank is bias.by_success is bias.by_time_of_day is None


def test_delays_run_from_the_end_of_a_response_across_shards(made_up):
    made_up.seed(("ok", 0))
    for second, seconds in [(10, 1), (0, 2), (3.5, 0.5), (20, 1)]:
        made_up.response("busy.test", second, seconds)
    made_up.response("busy.test", 10.1, role="subresource")
    made_up.response("overlapped.test", 0, 3)
    made_up.response("overlapped.test", 2)
    made_up.response("once.test", 2.1)
    load = made_up.figures().load
    shown = [(host.name, host.responses, host.shortest_delay) for host in load.busiest]
    assert shown == [("busy.test", 4, 1.5), ("overlapped.test", 2, -1), ("once.test", 1, None)]
    assert (load.hosts, load.delays, load.too_short, load.closest.name) == (3, 4, 1, "overlapped.test")


def test_scopes_files_and_duplicates(made_up):
    made_up.seed(("ok", 0))
    assert made_up.figures().scopes is made_up.figures().duplicates is None
    for scope, pages, cause, missing in [("a", 5, "exhausted", 0), ("b", 500, "depth", 2), ("c", 1, "exhausted", 0)]:
        made_up.add(
            "sites", scope=scope, pages=pages, stopped_by=cause, requisites_missing=missing, requisites_truncated=0
        )
    for reason, size in [("file", None), ("ok", 700), ("http_404", 9)]:
        made_up.add("outcomes", kind="file", label="pdf", reason=reason, size=size)
    for nth, group in enumerate("xyxzyx"):
        made_up.add("pages", url_id=nth, url=f"/{nth}", duplicate_group=group)
    figures = made_up.figures()
    assert (figures.scopes.stopped_by, figures.scopes.totals["pages"]) == ({"exhausted": 2, "depth": 1}, 506)
    assert [site["scope"] for site in figures.scopes.largest + figures.scopes.incomplete] == ["b", "a", "c", "b"]
    assert figures.file_kinds == [("file", "pdf", 3, 1, 700)]
    assert figures.duplicates == (6, 3, 2, [(3, "/0", None, 0), (2, "/1", None, 1)])


def test_the_trend_has_earlier_readable_waves_in_order_with_their_caveats(made_up):
    made_up.seed(("ok", 0))
    figures = made_up.figures()
    for wave, second, changes in [
        ("b", -9, {}),
        ("a", -5, {"settings": {"fetch.timeout": "1s"}}),
        ("later", 5, {}),
        ("torn", -7, {}),
    ]:
        manifest = _earlier(figures, wave, second, {"ok": 1}, **changes)
        made_up.store.put(f"waves/{wave}/manifest.json", b"{" if wave == "torn" else encode(manifest))
    figures.earlier = earlier_waves(made_up.store, figures.manifest)
    shown = [(each.wave, each.caveats) for each in figures.trend.waves]
    assert shown == [("b", []), ("a", ["other settings"]), ("w1", [])]


def test_the_trend_keeps_the_reason_behind_every_dip(made_up):
    made_up.seed(("ok", 0))
    figures, dips = made_up.figures(), ["timeout", None, "dns_error", "http_403", None, "http_429", "http_503"]
    usual = {"ok": 70, "nxdomain": 30}
    counts = [usual | ({"ok": 69 - nth, dip: 1 + nth} if dip else {}) for nth, dip in enumerate(dips)]
    figures.earlier = [_earlier(figures, f"w{nth}", nth - 9, each) for nth, each in enumerate(counts)][::-1]
    assert [figures.trend.dip(wave) for wave in figures.trend.waves[:-1]] == dips
    assert figures.trend.reasons == ["nxdomain", "http_503", "http_429", "http_403"]


def _earlier(figures, wave, second, by_reason, **changes):
    stages = {"attrition_report": {"wave": {"by_reason": by_reason}}}
    return msgspec.structs.replace(figures.manifest, wave=wave, started_at=at(second), stages=stages, **changes)


def test_workers_on_one_machine_are_billed_for_the_time_that_passed(tmp_path):
    wave = Synthetic(tmp_path, prices={"machine_hour": 2, "storage_gb_month": 0.5})
    wave.seed(("ok", 0))
    figures = wave.figures(seconds=3 * HOUR)
    assert figures.manifest.worker_seconds == 12 * HOUR
    assert figures.effort.bill.total == pytest.approx(3 * 2 + 2 * 0.5)

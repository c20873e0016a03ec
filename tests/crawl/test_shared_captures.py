"""URLs that are redirected to one place share its capture."""

import asyncio
import zipfile

import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply, slowly
from tests.crash.damage import fetched, harm_record, records_of, repairs_in
from tests.crash.scene import page_hits
from tests.dataset.export.commands import output

SALE, FOR_SALE = "http://parking.test/for-sale", page("This domain may be for sale, so make us an offer today.")


def parked(web, count, to=SALE):
    for n in range(count):
        web.site(f"parked{n}.test", {"/": redirect(to)})
    return [f"http://parked{n}.test/" for n in range(count)]


def test_each_url_has_its_own_rows_and_all_point_at_one_record(web, study):
    web.site("parking.test", {"/start": redirect("/for-sale"), "/for-sale": FOR_SALE})
    seeds = parked(web, 30, "http://parking.test/start")
    wave = study(seeds, politeness={"delay": "0.2s"}, extract=True).crawl()
    assert web.paths("parking.test") == ["/start", "/for-sale"]
    assert wave.reasons() == {"ok": 30} and len({wave.body(seed) for seed in seeds}) == 1
    assert wave.table("outcomes").select("final_url", "warc_record_offset").n_unique() == 1
    assert set(wave.table("attempts")["hops"]) == {3}
    assert wave.table("headers").filter(hop_url=SALE, name="content-type", final=True).height == 30
    assert wave.table("index").filter(url=SALE).height == wave.table("pages").height == 1
    assert wave.problems() == []


def test_cookies_and_credentials_make_another_request(web, study):
    web.site(
        "parking.test",
        {"/for-sale": lambda hit: reply(f"{hit.headers.get('cookie')} {hit.headers.get('authorization')}")},
    )
    for name in ("a", "b"):
        web.site(f"{name}.parking.test", {"/": redirect(SALE, set_cookie=f"from={name}; Domain=parking.test")})
    web.site("login.test", {"/in": lambda hit: reply(str(hit.headers.get("authorization"))), "*": redirect("/in")})
    seeds = ["http://a.parking.test/", "http://b.parking.test/", *parked(web, 3)]
    wave = study([*seeds, "http://u:p@login.test/1", "http://login.test/2", "http://login.test/3"]).crawl()
    assert [wave.body(seed) for seed in seeds] == [b"from=a None", b"from=b None", *[b"None None"] * 3]
    assert [wave.body(f"http://login.test/{n}") for n in (2, 3)] == [b"None"] * 2
    assert page_hits(web)[SALE] == 3 and web.paths("login.test").count("/in") == 2


@pytest.mark.parametrize(("trouble", "reason"), [(reply(status=503), "http_503"), (hang, "timeout")])
def test_a_failure_is_shared_too_but_not_with_the_next_pass(web, study, trouble, reason):
    web.site("parking.test", {"/for-sale": in_turn(trouble, FOR_SALE)})
    wave = study(parked(web, 12), fetch={"timeout": "3s"}, retry={"attempts": 2}).crawl()
    assert wave.reasons() == {"ok": 12} and len(web.paths("parking.test")) == 2
    first = wave.table("attempts").filter(reason=reason)
    assert first.height == 12 and first["detail"].n_unique() == 1 and wave.problems() == []


def test_an_attempt_that_comes_back_to_a_url_asks_again(web, study):
    web.site("parking.test", {"/for-sale": in_turn(redirect("/check"), FOR_SALE), "/check": redirect("/for-sale")})
    assert study(parked(web, 1)).crawl().reasons() == {"ok": 1}


def test_a_shared_revisit_is_read_exported_and_compared_url_by_url(web, study):
    answers = in_turn(reply("for sale", etag='"1"'), reply(status=304), reply("sold"))
    web.site("parking.test", {"/for-sale": answers})
    trial = study(seeds := parked(web, 5), revisit=True)
    trial.crawl("w1")
    wave = trial.crawl("w2")
    assert set(wave.table("outcomes")["revisit_of"]) == {"w1"} and wave.problems() == []
    assert {open_study(trial.file).wave("w2").response(seed).text for seed in seeds} == {"for sale"}
    output("export", trial.file, "-o", trial.folder / "w2.wacz")
    with zipfile.ZipFile(trial.folder / "w2.wacz") as wacz:
        assert wacz.testzip() is None and len(wacz.read("pages/pages.jsonl").splitlines()) == 2
    trial.crawl("w3")
    assert len(web.paths("parking.test")) == 3
    changes = open_study(trial.file).compare("w2", "w3").table("changes").collect()
    assert sorted(changes.filter(change="changed", text_changed=True)["url"]) == seeds


def test_a_damaged_shared_record_takes_back_all_that_point_at_it(web, study):
    web.site("parking.test", {"/for-sale": FOR_SALE})
    web.site("other.test", {"/": page("other")})
    trial = study([*parked(web, 6), "http://other.test/"])
    harm_record(fetched(trial), SALE)
    wave = trial.crawl()
    assert wave.reasons() == {"ok": 7} and wave.problems() == [] and len(repairs_in(wave)) == 1
    assert [page_hits(web)[url] for url in (SALE, "http://parked3.test/", "http://other.test/")] == [2, 2, 1]


def test_a_shared_record_outlives_the_attempt_that_archived_it(web, study):
    web.site("parking.test", {"/for-sale": FOR_SALE})
    trial = study(seeds := parked(web, 6))
    store = fetched(trial)
    first = min(seeds, key=lambda seed: records_of(store, seed)[0][1].offset)
    harm_record(store, first)
    wave = trial.crawl()
    assert wave.reasons() == {"ok": 6} and wave.problems() == [] and len({wave.body(seed) for seed in seeds}) == 1
    assert {seed for seed in seeds if page_hits(web)[seed] > 1} == {first}


def test_subdomains_that_lead_to_their_sites_home_page_share_it(web, study):
    web.site("www.host.test", {"/": FOR_SALE})
    for n in range(5):
        web.site(f"user{n}.host.test", {"/": redirect("http://www.host.test/")})
    assert study([f"user{n}.host.test" for n in range(5)]).crawl().reasons() == {"ok": 5}
    assert web.paths("www.host.test") == ["/"]


def test_waiting_for_another_attempts_request_holds_up_no_other_url(web, study):
    async def until_all_else_is_done(hit):
        while len(page_hits(web)) < 4:
            await asyncio.sleep(0.05)
        return FOR_SALE

    web.site("parking.test", {"/for-sale": until_all_else_is_done})
    web.site("late.test", {"/": slowly(0.5, redirect(SALE)), "/next": FOR_SALE})
    wave = study([*parked(web, 1), "http://late.test/", "http://late.test/next"]).crawl()
    assert wave.reasons() == {"ok": 3} and web.paths("parking.test") == ["/for-sale"]

import asyncio
import time

import msgspec
import pytest
from isal import isal_zlib

from crawl_pipeline.crawl.robots import Robots
from crawl_pipeline.demo.answers import page, robots
from crawl_pipeline.policy import robots as policy

LINES = [f"Disallow: /closed/{number}/" for number in range(2000)]
SEEDS = [f"http://{host}.test/{path}/{number}/" for host in "ab" for path in ("open", "closed") for number in range(4)]
REASONS = {seed: "robots_denied" if "closed" in seed else "ok" for seed in SEEDS}


@pytest.fixture
def indexed(web, monkeypatch):
    """Lists the files that are indexed, in a crawl whose memory has room for only one."""
    texts, index_of = [], policy.index_of
    monkeypatch.setattr(policy, "index_of", lambda text: texts.append(text) or index_of(text))
    monkeypatch.setattr("crawl_pipeline.crawl.robots._REMEMBERED_BYTES", 1000)
    for host in ("a.test", "b.test"):
        web.site(host, {"/robots.txt": robots("\n".join(["User-agent: *", *LINES])), "*": page("page")})
    return texts


def test_rules_that_do_not_fit_in_memory_are_not_parsed_again(study, indexed):
    assert study(SEEDS, politeness={"delay": "0.2s"}).crawl().reason_by_url() == REASONS
    assert len(indexed) == 2


def test_rules_as_the_first_release_saved_them_are_obeyed(web, study, indexed, monkeypatch):
    saved = isal_zlib.compress(msgspec.json.encode({"fetched": time.time(), "rules": {"lines": LINES}}))
    begin = Robots.__init__

    def begin_with_saved_rules(self, ledger, *others):
        ledger.save_robots([(f"http://{host}.test/robots.txt", time.time(), saved) for host in "ab"])
        begin(self, ledger, *others)

    monkeypatch.setattr(Robots, "__init__", begin_with_saved_rules)
    wave = study(SEEDS, politeness={"delay": "0.2s"}).crawl()
    assert wave.reason_by_url() == REASONS and "robots" not in wave.table("index")["role"]
    assert len(indexed) == 2


def test_the_loop_turns_between_long_files_that_come_together(web, study, monkeypatch):
    def parse(*arguments, **options):
        events.append("parsed")
        asyncio.get_running_loop().call_soon(events.append, "turned")
        time.sleep(0.05)  # for the others to arrive meanwhile
        return policy.parse_robots(*arguments, **options)

    events = []
    monkeypatch.setattr("crawl_pipeline.crawl.robots.parse_robots", parse)
    for number in range(6):
        web.site(f"s{number}.test", {"/robots.txt": robots("#\n" * 15_000), "*": page("page")})
    study([f"http://s{number}.test/" for number in range(6)]).crawl()
    assert events == ["parsed", "turned"] * 6

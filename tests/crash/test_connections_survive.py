"""`hops`, `certificates` and `dns` come through kills, lost machines and damaged segments."""

import signal
from collections import Counter

import pytest

from crawl_pipeline.crawl import recorder
from crawl_pipeline.crawl.scheduler import NotNow
from crawl_pipeline.crawl.sender import Sender
from crawl_pipeline.demo.answers import page, redirect, slowly
from crawl_pipeline.storage.ledger.changes import CERTIFICATE, Noted
from crawl_pipeline.storage.ledger.journal import sealed_changes
from tests.crash import victim
from tests.crash.damage import fetched, harm, harm_record, segments_of
from tests.crash.scene import essence
from tests.crash.test_recovery import die_after, lose_the_machine, resume


@pytest.fixture
def seeds(web, monkeypatch):
    victim.hurry(monkeypatch.setattr)
    monkeypatch.setattr(recorder, "SEAL_CAPTURES", 1)
    issuer = web.ca.create_child_ca()
    for host in ("a.test", "b.test"):
        web.site(host, {"*": slowly(0.05, page(host))}, cert=issuer.issue_cert(host))
    web.site("wrong.test", {"/": redirect("https://b.test/")}, cert=issuer.issue_cert("other.test"))
    web.alias("dangling.test", "gone.test")
    return [*(f"https://a.test/{n}" for n in range(6)), "wrong.test", "http://dangling.test/"]


def noted_certificates(store):
    """The segment and key of each."""
    changes = ((each, change) for each in segments_of(store) for change in sealed_changes(store, each))
    return [(each, note.key) for each, note in changes if isinstance(note, Noted) and note.topic == CERTIFICATE]


@pytest.mark.parametrize("machine", ["kept", "lost"])
def test_a_kill(study, seeds, machine):
    expected, trial = essence(study(seeds).crawl()), study(seeds, operations={"lease": "2s"})
    assert victim.run(trial, die_after, 5, 2) == -signal.SIGKILL
    if machine == "lost":
        lose_the_machine(trial)
    assert essence(resume(trial)) == expected and len(expected["certificates"]) == 4


def test_each_certificate_is_stored_once_and_comes_back_if_that_is_lost(study, seeds):
    expected, trial = essence(study(seeds).crawl()), study(seeds)
    noted = noted_certificates(store := fetched(trial))
    assert list(Counter(key for _, key in noted).values()) == [1] * 4
    harm_record(store, "https://a.test/5")
    for key in {segment.changes for segment, _ in noted}:
        harm(store, key, "deleted")
    assert essence(trial.crawl()) == expected


def test_a_lost_certificate_that_is_sent_no_more_keeps_its_digest(web, study, seeds):
    trial = study(seeds[:6])
    (segment, _), _ = noted_certificates(store := fetched(trial))
    harm(store, segment.changes, "changed")
    web.site("a.test", {"*": page("renewed")})
    wave = trial.crawl()
    assert sorted(der is None for der in wave.table("certificates")["der"]) == [False, True, True]
    assert wave.problems() == [] and wave.reasons() == {"ok": 6}


def test_a_parked_attempt_keeps_what_it_had_seen(study, seeds, monkeypatch):
    async def parking_once(sender, request, visit):
        if request.url.host == "b.test" and not parked:
            parked.append(visit.trail)
            raise NotNow("b.test")
        return await send(sender, request, visit)

    expected, parked, send = essence(study(["wrong.test"]).crawl()), [], Sender.send
    monkeypatch.setattr(Sender, "send", parking_once)
    assert essence(study(["wrong.test"]).crawl()) == expected and len(expected["hops"]) == 3 and parked

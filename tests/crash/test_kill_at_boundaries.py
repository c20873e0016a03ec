"""A kill before and after every lasting write of every stage, and of recovery from the kill before.

Each restart dies at the first boundary at which none has died yet. A kill can put later boundaries out of reach, so
new waves are begun until one passes every boundary alive.
"""

import itertools
import signal

import pytest

from crawl_pipeline.demo.answers import page, redirect
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.storage.wave.records import read_manifest
from tests.crash import victim
from tests.crash.scene import essence, leftovers, mixed_seeds

pytestmark = pytest.mark.slow


@pytest.mark.timeout(2400)
# moto needs no outside server, but here it is too slow for `make test`.
@pytest.mark.parametrize(
    "store_url", ["local", *(pytest.param(s3, marks=pytest.mark.services) for s3 in ("moto", "seaweed"))], indirect=True
)
def test_a_kill_at_each_boundary_changes_nothing(web, study, store_url):
    web.site("parked.test", {"/": redirect("http://lot.test/")})
    web.site("lot.test", {"/": page("for sale")})
    seeds = [*mixed_seeds(web), "http://parked.test/"]
    undisturbed = study(seeds, retry={"attempts": 2}).crawl()
    assert undisturbed.reasons() == {"ok": 3, "robots_denied": 1, "http_503": 1, "nxdomain": 1, "duplicate": 1}
    assert undisturbed.problems() == []
    expected, known = essence(undisturbed), set()

    for number in itertools.count():
        trial = study(seeds, retry={"attempts": 2}, store=f"{store_url}/{number}")
        store, kills, stops = trial.context().store, [], 0
        while status := victim.run(trial, victim.die_at_new_boundary, known):
            assert status == -signal.SIGKILL, kills
            kills.append((trial.folder / "died.txt").read_text())
            known.add(kills[-1])
            # A run that died before its first write has not begun, and one that had published has not stopped.
            had_begun = not (
                kills[-1].startswith("seed_list: before") and f"{layout.commands('wN')}/N.json #1" in kills[-1]
            )
            stops += had_begun and not read_manifest(store, "w1")
        wave = trial.wave()
        assert essence(wave) == expected, kills
        assert len(wave.interruptions()) == stops, kills
        assert leftovers(trial) == [], kills
        if not kills:
            break

    print(f"{len(known)} kills in {number} waves")
    for stage in set(Stage) - {Stage.WAVE_COMPARISON}:
        assert sum(boundary.startswith(stage) for boundary in known) >= 6, stage

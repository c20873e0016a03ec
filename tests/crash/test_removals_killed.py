"""`forget`, `prune` and `delete`, killed before and after each write to the store."""

import os
import signal
from itertools import count
from types import SimpleNamespace

import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.removing import finish_removal
from crawl_pipeline.storage.store import disk
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave.removals import read_removals
from crawl_pipeline.study import load_study
from tests.crash.victim import PROCESSES, around, die
from tests.dataset.removal import studies
from tests.dataset.removal.studies import ON_DISK_AND_S3, crawled, holding, stored

pytestmark = pytest.mark.slow
SUBJECTS = {"forget": "owner.test", "prune": "w1", "delete": "w1"}


def killed_at(boundary, command, file, environment):
    os.environ.update(environment)
    study = load_study(file)
    context, boundaries, has_committed = Context(study, open_store(study)), count(), False

    def reached(side, *arguments, **options):
        nonlocal has_committed
        what = str(options.get("Key") or options.get("Delete") or arguments[-1])
        # Until the commit, one staged file is as another. After a move, all is as it is before the next.
        is_new = side == "after" or has_committed
        has_committed = "committed.json" in what or has_committed
        if (
            is_new
            and "/heads/" not in what
            and ("/staged/" not in what or what.endswith("/0"))
            and next(boundaries) == boundary
        ):
            die()

    if client := getattr(context.store, "_client", None):
        for name in ("put_object", "copy_object", "delete_objects"):
            around(client, name, lambda side, **request: side == "after" and reached(side, **request))
    else:
        around(disk, "move", reached)
        around(disk, "remove_tree", lambda side, path, **_: reached(side, path))
    getattr(studies, command)(SimpleNamespace(context=lambda: context), SUBJECTS[command])


@ON_DISK_AND_S3
@pytest.mark.parametrize("command", SUBJECTS)
def test_every_wave_is_whole_and_the_repeated_command_finishes(web, study, store_url, command):
    trial = crawled(study, web, ("w1", "w2"), store=store_url, shards=1, mode="list", requisites=False, paths=[])
    store, api, sound = trial.context().store, open_study(trial.file), stored(trial)
    for boundary in count():
        process = PROCESSES.Process(target=killed_at, args=(boundary, command, trial.file, dict(os.environ)))
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        assert api.wave("w2").table("outcomes").collect().height == 5
        finish_removal(trial.context())
        assert not [problem for wave in api.waves() for problem in trial.wave(wave.name).problems()]
        if not any(removal.finished for removal in read_removals(store)):
            getattr(studies, command)(trial, SUBJECTS[command])

        now = stored(trial)
        assert [(each.kind, each.finished) for each in read_removals(store)] == [(command, True)]
        assert "public" in api.wave("w2").response("http://kept.test/").text
        assert not (holding(now, "PRIVATE") if command == "forget" else [key for key in now if "w1/warc" in key])
        assert not [key for key in now if key.startswith("work/")]
        assert not list(trial.folder.parent.rglob(".unfinished-*"))
        if not process.exitcode:
            break
        store.delete(now.keys() - sound.keys())
        for key in (key for key, data in sound.items() if now.get(key) != data):
            store.put(key, sound[key])
    assert boundary > 8

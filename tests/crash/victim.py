"""A process that runs a wave's stages, without Dagster, and dies at a chosen moment.

It comes from a fork server that has imported everything, because a process that has used Polars cannot fork.
"""

import multiprocessing
import os
import re
import signal
import sys
import threading
from collections import Counter
from dataclasses import replace
from functools import wraps

from crawl_pipeline import cli
from crawl_pipeline.crawl import loop, recorder, scheduler
from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.policy import fate
from crawl_pipeline.stages.context import Context, tidy
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.storage.ledger.journal import Journal, Segment
from crawl_pipeline.storage.ledger.ledger import Ledger
from crawl_pipeline.storage.store import disk
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave.commands import running_command
from crawl_pipeline.storage.wave.records import read_manifest
from crawl_pipeline.study import load_study
from tests.trial import SHARD_STAGES, attrition_report, seed_list, tables

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "crawl_pipeline.runner.supervisor", "crawl_pipeline.storage.store.s3"])
STAGE = ["seed_list"]


def start(trial, prepare=None, *arguments):
    """Begins or resumes wave w1 in a child, which first calls `prepare`. An error is left in `error.txt`."""
    process = PROCESSES.Process(target=_main, args=(trial.file, dict(os.environ), prepare, arguments), daemon=True)
    process.start()
    return process


def run(trial, prepare=None, *arguments):
    process = start(trial, prepare, *arguments)
    process.join()
    return process.exitcode


def start_command(trial, wave, prepare=None):
    """The entry point of `crawl-pipeline run`, with its imports done already. What it says goes to `output.txt`."""
    process = PROCESSES.Process(target=_command, args=(trial.file, wave, dict(os.environ), prepare))
    process.start()
    return process


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def carry(context, wave="w1"):
    """What `crawl-pipeline run` does, in one process."""
    if not read_manifest(context.store, wave):
        with running_command(context.store, context.machine, wave, current_setup(context.study)) as record:
            context = replace(context, command=record.id)
            steps = [(stage, shard) for shard in range(context.study.shards) for stage in SHARD_STAGES]
            for stage, *shard in [(seed_list,), *steps, (tables,), (attrition_report,)]:
                STAGE[0] = stage.args[0]
                stage(context, wave, *shard)
                if stage is seed_list:
                    record.accept()
    STAGE[0] = "attrition_report"
    tidy(context, wave)


def _main(file, environment, prepare, arguments):
    os.environ.clear()
    os.environ.update(environment)
    study = load_study(file)
    context = Context(study, open_store(study))
    if prepare:
        prepare(context, *arguments)
    try:
        carry(context)
    except CrawlPipelineError as error:
        (file.parent / "error.txt").write_text(str(error))
        sys.exit(error.exit_status)


def _command(file, wave, environment, prepare):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    output = os.open(file.parent / "output.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if prepare:
        prepare(file.parent)
    sys.argv = ["crawl-pipeline", "run", str(file), "--wave", wave]
    cli.main()


def around(owner, name, call):
    """Has `call` told of "before" and "after" each use of a function, with its arguments."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*arguments, **options):
        call("before", *arguments, **options)
        result = original(*arguments, **options)
        call("after", *arguments, **options)
        return result

    setattr(owner, name, wrapper)


def hurry(set_attribute=setattr):
    """Commits and seals often, and parks the first hop that crosses to another host, as a crowded host would."""
    set_attribute(loop, "COMMIT_SECONDS", 0.02)
    set_attribute(recorder, "SEAL_CAPTURES", 4)
    set_attribute(fate, "CRASHES_BEFORE_ALONE", 1000)  # many kills in a row are no page's doing
    take = scheduler.Scheduler.take

    async def impatient(self, request, url_id, *, patience, finishing):
        if patience:
            raise scheduler.NotNow(request.host)
        await take(self, request, url_id, patience=patience, finishing=finishing)

    set_attribute(scheduler.Scheduler, "take", impatient)


def die_at_new_boundary(context, known):
    """Dies at the first moment, not among `known`, at which something becomes lasting or is about to."""
    hurry()
    seen, lock = Counter(), threading.Lock()

    def watch(owner, name, subject=lambda *_, **__: ""):
        def reached(side, *arguments, **options):
            if threading.current_thread().name == "heartbeat":
                return
            what = str(subject(*arguments, **options)).rpartition(f"/{context.study.name}")[2]
            kind = f"{STAGE[0]}: {side} {name} {re.sub('[0-9a-f]{16,}|[0-9]+', 'N', what)}"
            with lock:
                seen[kind] += 1
                if (boundary := f"{kind} #{seen[kind]}") not in known:
                    (context.study.file.parent / "died.txt").write_text(boundary)
                    die()

        around(owner, name, reached)

    if client := getattr(context.store, "_client", None):
        watch(client, "put_object", lambda **request: request["Key"])
        watch(client, "copy_object", lambda **request: request["Key"])
        watch(client, "delete_objects", lambda **request: request["Delete"]["Objects"][0]["Key"].count("segments"))
    else:  # every write, swap and publication ends in a move; before it, there is a draft
        watch(disk, "move", lambda _, target: target)
        watch(disk, "remove_tree", lambda path, **_: path)
    watch(Segment, "sync")
    watch(Journal, "commit")
    watch(Journal, "forget")
    watch(Ledger, "add_seeds")

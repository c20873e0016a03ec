"""The stages `first_pass` and `retry_passes`, which fetch."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import uvloop

from crawl_pipeline.crawl.history import open_history
from crawl_pipeline.crawl.loop import crawl_pass
from crawl_pipeline.errors import NotDue
from crawl_pipeline.monitor.watcher import Watcher
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.effort import SlotShare, telling_effort
from crawl_pipeline.stages.work import Work
from crawl_pipeline.storage.gate import open_gate
from crawl_pipeline.storage.gate.load import LoadBoard
from crawl_pipeline.storage.ledger.changes import HELD_BACK, PASS_ENDED, Settled, note
from crawl_pipeline.storage.ledger.journal import Journal, ledger_path
from crawl_pipeline.storage.wave.heads import Progress, Stage, Summary
from crawl_pipeline.study import StudySettings

#: How long the end of a pass waits for the last sample, should the store or the webhook hang.
_PATIENCE = 10.0
#: Until then, a pass's load shows only that it has not got going.
_FIRST_REQUESTS_SECONDS = 0.9

log = logging.getLogger(__name__)


def first_pass(work: Work) -> Summary:
    return _fetch(work, last_pass=1)


def retry_passes(work: Work) -> Summary:
    """Runs passes until every URL has its outcome. Raises `NotDue` rather than wait long for one."""
    return _fetch(work, last_pass=None)


def _fetch(work: Work, last_pass: int | None) -> Summary:
    with work.journal() as journal:
        if work.context.closing:
            _settle_the_rest(journal)
        while (number := journal.ledger.next_pass()) and number <= (last_pass or number):
            if number > 1:
                _wait_for_pass(work, journal, number)
            journal.pass_number = number
            _crawl(work, journal)
        return _summary(work, journal, first=last_pass == 1)


def _crawl(work: Work, journal: Journal) -> None:
    study = _as_crawled(work.context).for_wave(work.start.settings)
    url = study.operations.gate.get_secret_value() if study.operations.gate else os.environ.get("CRAWL_PIPELINE_GATE")
    holder = f"{study.store}/{study.name}/{work.start.wave}/{work.shard}"
    caps = study.politeness.per_site, study.politeness.per_address
    board = LoadBoard(work.context.machine.load, holder)
    with (
        open_history(study, work.context.store, work.start, work.shard, journal.folder) as history,
        closing(open_gate(url, work.context.machine.gate, holder, *caps)) as gate,
        _watching(work),
        telling_effort(work.context.machine, _slot_share(study, journal, board), has_browsers=study.render != "never"),
    ):
        uvloop.run(crawl_pass(study, journal, gate, board, history, work.context.stop))


def _slot_share(study: StudySettings, journal: Journal, board: LoadBoard) -> SlotShare:
    began = time.monotonic()

    def share() -> float | None:
        load, progress = board.own, journal.lease.progress
        if not load or not progress or load.at < began + _FIRST_REQUESTS_SECONDS:
            return None
        # It waits for our own network, machine or store, and another shard would only wait with it.
        if progress.paused or progress.held_back or journal.is_sealing:
            return 1
        slots = (load.in_flight + load.looking_up) / study.fetch.concurrency
        return max(slots, load.names_per_second / (study.network.dns_rate or math.inf))

    return share


def _wait_for_pass(work: Work, journal: Journal, number: int) -> None:
    ended = journal.ledger.note(PASS_ENDED, str(number - 1), float)
    if ended is None or ended > time.time():  # a crash came just before, or the clock has been set back
        journal.commit_alone([note(PASS_ENDED, str(number - 1), ended := time.time())])
    due = ended + work.context.study.retry.wait
    if due > time.time() or (work.lease.head.not_before or 0) > due:
        work.lease.update(lambda head: setattr(head, "not_before", due))
    if due - time.time() > work.context.longest_sleep:
        raise NotDue(f"Pass {number} is due at {datetime.fromtimestamp(due, UTC):%Y-%m-%d %H:%M:%S} UTC.")
    # It keeps as much room as its pass will take, so that many sleepers cannot wake to more work than fits.
    share = journal.ledger.counts()["pending"] / work.context.study.fetch.concurrency
    with telling_effort(work.context.machine, lambda: share):
        work.context.stop.wait(due - time.time())
    work.context.check_stop()


def _settle_the_rest(journal: Journal) -> None:
    """Gives each pending URL its outcome: the reason of its last attempt, or else `not_attempted`."""
    while urls := journal.ledger.unfinished(50_000):
        settled = [
            Settled(url.id, url.reason or Reason.NOT_ATTEMPTED, url.detail if url.reason else "the wave was closed")
            for url in urls
        ]
        journal.commit_alone([*settled, note("wave", "closed", True)])


def _as_crawled(context: Context) -> StudySettings:
    """Returns the study, pointed at the practice web if it asks for that."""
    if not context.study.network.practice_web:
        return context.study
    assert context.practice_network, "the caller starts the practice web"
    return context.study.model_copy(update={"network": context.practice_network})


def _summary(work: Work, journal: Journal, *, first: bool) -> Summary:
    head, (by_reason, attempts) = work.lease.head, journal.ledger.totals()
    reached, seconds = by_reason.get(Reason.OK, 0), head.busy_seconds
    seconds += max(time.time() - head.heartbeat, 0)
    summary: Summary = {"urls": sum(by_reason.values()), "reached": reached, "by_reason": by_reason}
    if first:
        summary["to_retry"] = journal.ledger.counts()["pending"]
    else:
        before = head.stages[Stage.FIRST_PASS].summary
        # A repair may have taken back some of what the first pass counted.
        attempts, seconds = max(attempts - before["attempts"], 0), seconds - before["seconds"]
        summary["recovered"] = max(reached - before["reached"], 0)
    return summary | {
        "attempts": attempts,
        "seconds": round(seconds, 3),
        "pages_per_second": round(attempts / max(seconds, 0.001), 1),
        "held_back": dict(journal.ledger.notes(HELD_BACK, dict[str, float | int | None])),
        "closed": bool(journal.ledger.note("wave", "closed", bool)),
    }


@contextmanager
def _watching(work: Work) -> Iterator[None]:
    """Samples the pass for rates and alerts, on a thread. Nothing that goes wrong there can stop the crawl."""
    ended = threading.Event()
    arguments = work, work.lease.progress, time.time(), ended
    thread = threading.Thread(target=_watch, args=arguments, name="watch", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(_PATIENCE)


def _watch(work: Work, before: Progress, began: float, ended: threading.Event) -> None:
    study, lease = work.context.study, work.lease
    ledger = ledger_path(work.scratch.parent, lease.head.ledger)
    try:
        watcher = Watcher(study, work.start, work.shard, lease, ledger, began)
        watcher.tick(before, began)
        while not ended.wait(min(study.monitoring.window / 20, 1)):
            watcher.tick(lease.progress or before, time.time())
        watcher.finish(lease.progress or before, time.time())
    except Exception:
        log.exception("Alerts and rates have stopped for this pass, through a bug. Please report it.")

"""What surrounds a stage in a Dagster run: its options, warnings, errors and stops, each in Dagster's own terms."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from crawl_pipeline.assets.names import Ending, Tag, is_by_the_sensor
from crawl_pipeline.assets.runs import asked_at
from crawl_pipeline.errors import Busy, CrawlPipelineError, Interrupted, NotDue
from crawl_pipeline.policy.pacing import SHORT_SLEEP
from crawl_pipeline.resources.presence import add_tags
from crawl_pipeline.resources.study import StoreResource, StudyResource, command_of
from crawl_pipeline.signals import handling_stop_signals
from crawl_pipeline.stages.context import Context

_TRY_AGAIN = "Launch this again once that is mended."
_STOPPED = "Stopped on request. Nothing is lost."


class StageFailure(dg.Failure):
    """An error that was written for the user, shown without the tracebacks that led to it."""

    def __init__(self, error: CrawlPipelineError, next_step: str) -> None:
        super().__init__(f"{error}\n{next_step}")
        self.error = error


@contextmanager
def stage_context(
    op: dg.OpExecutionContext, study: StudyResource, store: StoreResource, next_step: str = _TRY_AGAIN
) -> Iterator[Context]:
    """Follows an error with the `next_step`. `NotDue` and `Busy` are none: the sensor starts the step again."""
    stop = threading.Event()
    with handling_stop_signals(lambda *_: stop.set()), _forwarding_warnings(op.log):
        try:
            if _is_canceling(op):  # the stage before this one was asked to stop, but had already finished
                raise Interrupted
            settings, options = study.load(), study.saved_options()
            if command := command_of(op.run):
                options = {"closing": op.run.tags[Tag.COMMAND] == "close", "longest_sleep": SHORT_SLEEP}
            elif is_by_the_sensor(op.run):
                options = {"longest_sleep": SHORT_SLEEP} | options
            asked = None if command else asked_at(op.instance, op.run)  # a command lifts a stop for itself
            yield Context(settings, store.open(settings), stop, command, asked, **options)
        except (NotDue, Busy) as later:
            op.log.info(f"{later} This run ends here, and a later one carries on.")
            _tag(op, Ending.DEFERRED)
        except Interrupted:
            stop.set()
            raise dg.DagsterExecutionInterruptedError(_STOPPED) from None
        except CrawlPipelineError as error:
            _tag(op, Ending.ERROR)
            raise StageFailure(error, next_step) from None
        except Exception:
            _tag(op, Ending.BUG)
            raise
        finally:
            if stop.is_set() and not _is_canceling(op):  # or Dagster would call it an unexpected failure
                _tag(op, Ending.SIGNAL)
                op.instance.report_run_canceling(op.run, _STOPPED)


def _is_canceling(op: dg.OpExecutionContext) -> bool:
    run = op.instance.get_run_by_id(op.run.run_id)
    return run is not None and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def _tag(op: dg.OpExecutionContext, ending: Ending) -> None:
    add_tags(op.instance, op.run.run_id, {Tag.ENDING: ending.value})


class _Forwarder(logging.Handler):
    def __init__(self, log: logging.Logger) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._log.log(record.levelno, self.format(record))
        except Exception:
            self.handleError(record)


@contextmanager
def _forwarding_warnings(log: logging.Logger) -> Iterator[None]:
    """Dagster's own `managed_python_loggers` would need a setting in every instance that we are run on."""
    logger, forwarder = logging.getLogger("crawl_pipeline"), _Forwarder(log)
    logger.addHandler(forwarder)
    try:
        yield
    finally:
        logger.removeHandler(forwarder)

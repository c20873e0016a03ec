"""What surrounds a stage in a Dagster run: its options, warnings, errors and stops, each in Dagster's own terms."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dagster as dg

from crawl_pipeline.assets.names import SENSOR, Ending, Tag
from crawl_pipeline.errors import Busy, CrawlPipelineError, Interrupted, NotDue
from crawl_pipeline.policy.pacing import SHORT_SLEEP
from crawl_pipeline.resources.presence import add_tags
from crawl_pipeline.resources.study import StoreResource, StudyResource, command_of
from crawl_pipeline.stages.context import Context

_STOPPED = "Stopped on request. Nothing is lost: the wave resumes from here."


class StageFailure(dg.Failure):
    """An error that was written for the user, shown without the tracebacks that led to it."""

    def __init__(self, error: CrawlPipelineError) -> None:
        super().__init__(str(error))
        self.error = error


@contextmanager
def stage_context(op: dg.OpExecutionContext, study: StudyResource, store: StoreResource) -> Iterator[Context]:
    """Swallows `NotDue` and `Busy`, which are no failures: the sensor starts the step again."""
    with _stop_on_signals() as stop, _forwarding_warnings(op.log):
        try:
            if _is_canceling(op):  # the stage before this one was asked to stop, but had already finished
                raise Interrupted
            settings, options = study.load(), study.saved_options()
            if command := command_of(op.run):
                options = {"closing": op.run.tags[Tag.COMMAND] == "close", "longest_sleep": SHORT_SLEEP}
            elif op.run.tags.get(Tag.SENSOR) == SENSOR:
                options = {"longest_sleep": SHORT_SLEEP} | options
            yield Context(settings, store.open(settings), stop, command, **options)
        except (NotDue, Busy) as later:
            op.log.info(f"{later} This run ends here, and a later one carries on.")
            _tag(op, Ending.DEFERRED)
        except Interrupted:
            stop.set()
            raise dg.DagsterExecutionInterruptedError(_STOPPED) from None
        except CrawlPipelineError as error:
            _tag(op, Ending.ERROR)
            raise StageFailure(error) from None
        except Exception:
            _tag(op, Ending.BUG)
            raise
        finally:
            if stop.is_set() and not _is_canceling(op):  # or Dagster would call it an unexpected failure
                _tag(op, Ending.SIGNAL)
                op.instance.report_run_canceling(op.run, _STOPPED)


def stop_signals() -> list[signal.Signals]:
    """Returns the signals that ask for a clean stop. A closed terminal's is among them, except under `nohup`."""
    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_nohup else [signal.SIGHUP])]


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """Yields an event that the `stop_signals` set, which asks the stage to finish what is in flight and commit."""
    stop = threading.Event()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        yield stop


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

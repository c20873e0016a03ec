"""The `status` command."""

import shutil
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from crawl_pipeline.cli.arguments import StudyFile, open_study, wave_option
from crawl_pipeline.cli.terminal import say, show, while_read
from crawl_pipeline.errors import BadInput, OwnFault

if TYPE_CHECKING:
    from crawl_pipeline.monitor.status import Status
    from crawl_pipeline.stages.context import Context

#: Lines, after which shards are summed up instead of listed.
_HEIGHT = 40


def status(
    study: StudyFile,
    wave: Annotated[str | None, wave_option("Default: the unfinished wave, or else the latest.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; with --watch, one line at a time.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it until the wave is finished.")] = False,
    notify: Annotated[
        bool, typer.Option("--notify", help="With --watch: post silent and stopped shards to the webhook.")
    ] = False,
    every_shard: Annotated[bool, typer.Option("--all", help="List every shard, however many there are.")] = False,
    metrics: Annotated[bool, typer.Option("--metrics", help="Print Prometheus metrics once.")] = False,
    serve: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="PORT", help="Serve Prometheus metrics until interrupted.")
    ] = None,
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="The address for --serve.")] = "127.0.0.1",
) -> None:
    """Show a wave's progress and alerts: during a run, after a crash, or from another machine."""
    if (serve is not None) + metrics + (as_json or watch) > 1:
        raise BadInput("--serve and --metrics go neither with each other, nor with --json or --watch.")
    context = open_study(study)
    if notify and not (watch and context.study.monitoring.webhook):
        raise BadInput("--notify needs --watch, and monitoring.webhook in the study.")
    if serve is not None:
        _serve(context, wave, bind, serve)
    elif metrics:
        from crawl_pipeline.monitor.metrics import metrics_text

        show(metrics_text(context.study, _status_reader(context, wave)()).rstrip())
    else:
        read = _status_reader(context, wave, follow=False)
        found = _watch(context, read, as_json=as_json, notify=notify) if watch else read()
        show(_json(found) if as_json else _text(found, every_shard))


def _status_reader(context: "Context", wave: str | None, *, follow: bool = True) -> Callable[[], "Status"]:
    """Returns a function that reads the status. With `follow` and no wave named, it moves on to each new wave."""
    from crawl_pipeline.monitor.status import StatusReader, current_wave

    reader: StatusReader | None = None

    def read() -> "Status":
        nonlocal reader
        name = wave or (reader.wave if reader and not follow else current_wave(context.store))
        if reader is None or reader.wave != name:
            reader = StatusReader(context.study, context.store, name)
        return reader.read()

    return read


def _json(found: "Status") -> str:
    import json

    import msgspec

    return json.dumps(msgspec.to_builtins(found))  # in ASCII, so that no character needs hiding from the terminal


def _text(found: "Status", every_shard: bool) -> str:
    from crawl_pipeline.cli.status_text import status_text

    width = shutil.get_terminal_size((120, 0)).columns if sys.stdout.isatty() else 120
    return status_text(found, width=width, height=None if every_shard else _HEIGHT)


def _watch(context: "Context", read: Callable[[], "Status"], *, as_json: bool, notify: bool) -> "Status":
    """Returns the last status, once the wave is finished or nobody reads on."""
    from crawl_pipeline.cli.progress import Screen
    from crawl_pipeline.cli.status_text import status_line
    from crawl_pipeline.monitor.alerts import Announcer

    found, failing, told = read(), False, set[tuple[str, int | None]]()
    with while_read(), Screen(sys.stderr if as_json else sys.stdout) as screen:
        announcer = Announcer(context.study, found.wave, screen.say, since=0) if notify else None
        if not (as_json or screen.is_live or found.is_finished):
            show(status_line(found))
        while not found.is_finished:
            if announcer:
                announcer.announce(found.alerts, time.time())
            if as_json:
                print(_json(found), flush=True)
            else:
                screen.show(found)
                for alert in [] if screen.is_live else found.alerts:
                    if (alert.kind, alert.shard) not in told:
                        told.add((alert.kind, alert.shard))
                        show(alert.in_words(place=True))
            time.sleep(5 if context.store.is_remote else 1)
            try:
                found, failing = read(), False
            except OwnFault as fault:
                if not failing:
                    screen.say(f"The status is out of date until the store answers again: {fault}")
                failing = True
    return found


def _serve(context: "Context", wave: str | None, address: str, port: int) -> None:
    from crawl_pipeline.monitor.metrics import StatusCollector, serving_metrics

    with serving_metrics(StatusCollector(context.study, _status_reader(context, wave)), address, port) as port:
        say(f"Serving metrics at http://{f'[{address}]' if ':' in address else address}:{port}/metrics")
        while True:
            time.sleep(3600)

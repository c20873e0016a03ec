"""Showing a running wave: a live table on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Self, TextIO

from rich.console import Console
from rich.live import Live
from rich.text import Text

from crawl_pipeline.cli.status_text import status_line, status_text
from crawl_pipeline.cli.terminal import capitalised, plain, say, while_read
from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.monitor.alerts import Announcer
from crawl_pipeline.monitor.status import Status, StatusReader
from crawl_pipeline.stages.context import Context
from crawl_pipeline.storage.wave import layout

_LIVE_SECONDS = 0.5
#: Plain lines come often at first. They thin out, so that a week's log stays short.
_LINE_SECONDS, _LONGEST_LINE_SECONDS = 5.0, 60.0


class Screen:
    """Where statuses and messages go. It starts no thread."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, console = stream, Console(file=stream, highlight=False)
        self._began = self._printed = time.monotonic()
        self._live = None
        if stream.isatty() and not console.is_dumb_terminal:
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )

    @property
    def is_live(self) -> bool:
        return self._live is not None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
            self._live.console.show_cursor()  # a killed process could not give it back
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def say(self, text: str) -> None:
        if self._live:
            self._live.console.print(Text(plain(text)))
        else:
            say(text)

    def show(self, status: Status) -> None:
        now = time.monotonic()
        if self._live:
            width, height = self._live.console.size
            text = Text(status_text(status, width=width, height=height - 2), no_wrap=True)
            text.highlight_regex(r"(?m)^ALERT", "bold red")
            text.highlight_regex(r"\A.*|(?m:^shard .*)", "bold")
            self._live.update(text, refresh=True)
        elif now - self._printed >= min(max((now - self._began) / 10, _LINE_SECONDS), _LONGEST_LINE_SECONDS):
            self._printed = now
            print(plain(status_line(status)), file=self._stream, flush=True)


class ProgressDisplay:
    """Shows progress and alerts for `run`. It starts no thread and uses no Polars, so that workers can fork."""

    def __init__(self, context: Context, wave: str) -> None:
        self._title = f"{capitalised(layout.called(wave))} of {context.study.name}"
        self._reader, self._screen = StatusReader(context.study, context.store, wave), Screen(sys.stderr)
        self._announcer = Announcer(context.study, wave, self.say, since=time.time())
        self._due, self._failing = 0.0, False

    def __enter__(self) -> Self:
        say(self._title)
        with while_read(sys.stderr):
            self._screen.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        with while_read(sys.stderr):
            self._screen.__exit__()

    def say(self, text: str) -> None:
        with while_read(sys.stderr):
            self._screen.say(text)

    def refresh(self) -> None:
        if (began := time.monotonic()) < self._due:
            return
        try:
            status = self._reader.read()
        except CrawlPipelineError as error:
            if not self._failing:
                self.say(f"Progress cannot be shown for now: {error}")
            self._failing = True
        else:
            self._failing = False
            with while_read(sys.stderr):
                self._screen.show(status)
            self._announcer.announce(status.alerts, time.time())
        # Many shards on a distant store are slow to read, and the caller has workers to start.
        now = time.monotonic()
        self._due = now + min(max(_LIVE_SECONDS if self._screen.is_live else 2, 4 * (now - began)), 60)

"""The `crawl-pipeline` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import sys

import typer

from crawl_pipeline.cli import analyse, compare, data, finished, plan, remove, run, site, start, status, ui, view
from crawl_pipeline.cli.terminal import say
from crawl_pipeline.errors import CrawlPipelineError, Interrupted

app = typer.Typer(
    help="Crawl a list of sites politely, survive anything, and say what happened to every URL.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(start.demo, start.init, start.seeds, plan.plan, run.run, run.stop, run.close, status.status),
    *(finished.verify, finished.report, finished.extract, analyse.analyse, compare.compare),
    *(data.export, data.query, site.site, view.view, ui.ui),
    *(remove.forget, remove.prune, remove.delete, data.bundle),
):
    # Left to itself, the list of commands cuts a long first sentence off.
    app.command(short_help=f"{str(command.__doc__).partition('. ')[0].rstrip('.')}.")(command)


def main() -> None:
    try:
        app()
    except CrawlPipelineError as error:
        say(str(error) if isinstance(error, Interrupted) else f"Error: {error}")
        sys.exit(error.exit_status)

"""The commands that take something from finished waves: `forget`, `prune` and `delete`."""

import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from crawl_pipeline.cli.arguments import StudyFile, open_study, wave_option
from crawl_pipeline.cli.data import reading_tables
from crawl_pipeline.cli.terminal import say, show
from crawl_pipeline.errors import BadInput, CrawlPipelineError, Interrupted

if TYPE_CHECKING:
    from crawl_pipeline.stages.context import Context
    from crawl_pipeline.stages.removing import Remover
    from crawl_pipeline.storage.wave.removals import Removal

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask. Without a terminal, nothing is removed unless given.")]


def forget(
    study: StudyFile,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A site, or one of its hosts. Subdomains are included.")],
    yes: Yes = False,
) -> None:
    """Remove a site's content from all that the study stores, and opt it out of later waves."""
    from crawl_pipeline.dataset.lookup.subject import read_host
    from crawl_pipeline.dataset.removal.sites import Forgetting
    from crawl_pipeline.stages.pilot import close_abandoned_pilots
    from crawl_pipeline.storage.wave.records import unfinished_pilots, unfinished_waves
    from crawl_pipeline.storage.wave.removals import forgotten_sites

    context, site = _open(study), read_host(name)
    store = context.store
    if yes or sys.stdin.isatty():  # what they had fetched is then found too
        close_abandoned_pilots(context)
    with reading_tables():
        found = Forgetting(store, site)
    if (
        not found.holdings
        and site not in forgotten_sites(store)
        and not [*unfinished_waves(store), *unfinished_pilots(store)]
    ):
        raise BadInput(f"No wave has anything of {site}. To keep a site out of later waves, use politeness.opt_out.")
    _remove(context, found, partial(Forgetting, store, site), yes=yes)
    say("Exports, bundles, backups and a bucket's old versions are out of its reach: see docs/keeping-a-dataset.md.")


def prune(study: StudyFile, wave: Annotated[str, wave_option("A finished wave.")], yes: Yes = False) -> None:
    """Remove a wave's archive, and keep its tables."""
    from crawl_pipeline.dataset.removal.waves import Pruning
    from crawl_pipeline.storage.wave.records import finished_wave

    context = _open(study)
    if done := finished_wave(context.store, wave).pruned:
        return _conclude(context, done)
    return _remove(context, Pruning(context.store, wave), partial(Pruning, context.store, wave), yes=yes)


def delete(
    study: StudyFile, wave: Annotated[str, wave_option("A wave, finished or stopped.")], yes: Yes = False
) -> None:
    """Remove a wave, with its analyses and comparisons."""
    from crawl_pipeline.dataset.removal.waves import Deleting
    from crawl_pipeline.storage.wave import layout
    from crawl_pipeline.storage.wave.records import finished_wave, read_manifest, unfinished_waves
    from crawl_pipeline.storage.wave.removals import RemovalKind, read_removals

    context = _open(study)
    store = context.store
    earlier = [each for each in read_removals(store) if (each.kind, each.subject) == (RemovalKind.DELETE, wave)]
    if read_manifest(store, wave) or wave in unfinished_waves(store):
        _remove(context, Deleting(store, wave), partial(Deleting, store, wave), yes=yes)
    elif earlier:
        _conclude(context, earlier[-1])
    else:
        finished_wave(store, wave)  # which says what waves there are
    for name in (wave, layout.amendment(wave)):
        context.machine.forget(name)


def _open(study: StudyFile) -> "Context":
    from crawl_pipeline.stages.removing import finish_removal

    finish_removal(context := open_study(study))
    return context


def _remove(context: "Context", found: "Remover", survey: Callable[[], "Remover"], *, yes: bool) -> None:
    from crawl_pipeline.stages.removing import check_undisturbed, remove

    with reading_tables():
        check_undisturbed(context, found)
        show("\n".join(shown := found.preview()))
        if not yes and not sys.stdin.isatty():
            raise BadInput("Nothing was removed. This cannot be undone; to go ahead, add --yes.")
        if not yes and not typer.confirm("This cannot be undone. Go ahead?", err=True):
            raise CrawlPipelineError("Nothing was removed.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            removal = remove(context, survey, shown)
        except KeyboardInterrupt:
            raise Interrupted("Stopped. Every wave is whole. Repeat the command to finish.") from None
    _conclude(context, removal)


def _conclude(context: "Context", removal: "Removal") -> None:
    from crawl_pipeline.runner.recording import record_removals_here

    record_removals_here(context)
    show(removal.in_words())

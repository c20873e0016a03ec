"""The Dagster resources: one for each study, and one that opens their stores."""

import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import dagster as dg
from pydantic import ConfigDict, Field, TypeAdapter

from crawl_pipeline.errors import BadInput, CrawlPipelineError
from crawl_pipeline.resources.presence import Presence, present
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.store.disk import local_faults
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave.machine import Machine
from crawl_pipeline.study import StudySettings, load_study
from crawl_pipeline.study.network import Network

if TYPE_CHECKING:
    from crawl_pipeline.demo.web import Web

T = TypeVar("T")

#: These were fields in 1.0, so run config that was saved from its Launchpad has them.
_RETIRED_FIELDS: dict[str, Any] = {"closing": bool, "longest_sleep": float, "run": str | None}


class StudyResource(dg.ConfigurableResource["StudyResource"]):
    """A study file. While a run uses it, it also gives that run's signs of life."""

    model_config = ConfigDict(extra="allow")

    file: str = Field(description="The study file. It is read afresh for each stage.")

    def load(self) -> StudySettings:
        return load_study(self.file)

    def saved_options(self) -> dict[str, Any]:
        """Returns the options of a `Context` that run config from 1.0 asks for."""
        given = self.model_extra or {}
        if unknown := given.keys() - _RETIRED_FIELDS.keys():
            raise BadInput(f"The study resource has only the setting `file`, and not {', '.join(sorted(unknown))}.")
        options = {name: TypeAdapter(_RETIRED_FIELDS[name]).validate_python(given[name]) for name in given}
        return {name: value for name, value in options.items() if name != "run"}

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        with ExitStack() as stack:
            if context.instance and context.run and not command_of(context.run):  # a command's worker gives its own
                with suppress(CrawlPipelineError):  # the first stage meets the same error, and shows it better
                    study = self.load()
                    with local_faults(study.state_folder):
                        stack.enter_context(present(context.instance, Machine(study), context.run.run_id))
            yield self


class StoreResource(dg.ConfigurableResource["StoreResource"]):
    """The folder or bucket that a study names as its `store`."""

    def open(self, study: StudySettings) -> Store:
        return open_store(study)


#: Under this key, every study shares one object, so that their definitions can be merged.
STORE = {"crawl_store": StoreResource()}


def with_studies(*keys: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Gives a function `(context, *studies: StudyResource, crawl_store: StoreResource)` the studies with these keys.

    Dagster finds a typed resource by its parameter's name, and a study's key is known only once its file is read.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @wraps(function)
        def wrapper(context: object, **arguments: Any) -> T:
            return function(context, *[arguments.pop(key) for key in keys], **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        context, *others = inspect.signature(function).parameters.values()
        named = [other.replace(kind=keyword) for other in others if other.annotation is not StudyResource]
        named += [inspect.Parameter(key, keyword, annotation=StudyResource) for key in keys]
        wrapper.__signature__ = inspect.Signature([context, *named])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in (context, *named)}
        return wrapper

    return decorate


def command_of(run: dg.DagsterRun) -> str | None:
    """Returns the id of the `crawl-pipeline run` or `close` whose worker is executing this very run, if one is."""
    return presence.owner.command if (presence := Presence.of(run)) else None


@contextmanager
def practice_network(study: StudySettings) -> Iterator[Network | None]:
    """Starts the practice web if the study asks for it, and gives the settings that lead there."""
    if not study.network.practice_web:
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Network.model_validate(_practice_web().network(Path(folder)))


@cache
def _practice_web() -> "Web":
    """Starts one practice web for all of this process's passes, since the flaky sites count their requests."""
    from crawl_pipeline.demo.sites import practice_web  # real studies need not pay for its imports

    return practice_web()

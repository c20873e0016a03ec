"""The Dagster resources: one for each study, and one that opens their stores."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import dagster as dg
from pydantic import TypeAdapter, ValidationError

from crawl_pipeline.errors import BadInput, CrawlPipelineError
from crawl_pipeline.resources.presence import Presence, present
from crawl_pipeline.storage.store.base import Store
from crawl_pipeline.storage.store.disk import local_faults
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.storage.wave.machine import Machine
from crawl_pipeline.study import StudySettings, load_study

T = TypeVar("T")

#: These were fields in 1.0, so run config that was saved from its Launchpad has them.
_RETIRED_FIELDS: dict[str, Any] = {"file": Path, "closing": bool, "longest_sleep": float, "run": str | None}


@dataclass(frozen=True)
class StudyResource:
    """A study file, which is read afresh for each stage."""

    file: Path
    saved_config: Mapping[str, Any]

    def load(self) -> StudySettings:
        own = load_study(self.file)
        if (file := self._saved().get("file")) is None:
            return own
        other = load_study(file)
        if (other.name, other.store, other.shards) != (own.name, own.store, own.shards):
            raise BadInput(
                f"This job belongs to the study in {own.file}, and {file} has another name, store or number of shards. "
                "Remove `file` from the run's config. To crawl that study, give its file to `crawl-pipeline ui`."
            )
        return other

    def saved_options(self) -> dict[str, Any]:
        """Returns the options of a `Context` that run config from 1.0 asks for."""
        return {name: value for name, value in self._saved().items() if name not in ("file", "run")}

    def _saved(self) -> dict[str, Any]:
        given = self.saved_config
        if unknown := given.keys() - _RETIRED_FIELDS.keys():
            raise BadInput(f"The study resource has no settings. Remove {', '.join(sorted(unknown))} from the config.")
        try:
            return {name: TypeAdapter(_RETIRED_FIELDS[name]).validate_python(_value(given[name])) for name in given}
        except ValidationError as error:
            raise BadInput(f"Remove the study resource's config: {error.errors()[0]['msg']}.") from None


def _value(configured: Any) -> Any:
    """Reads `{env: NAME}`, as Dagster does for a field that it knows."""
    is_variable = isinstance(configured, dict) and "env" in configured
    return os.environ.get(str(configured["env"])) if is_variable else configured


def study_resource(file: Path) -> dg.ResourceDefinition:
    """Defines a study's resource. While a run uses it, it also gives that run's signs of life."""

    # Without a default, the Launchpad does not offer it.
    @dg.resource(config_schema=dg.Field(dict, is_required=False), description=f"The study in {file}.")
    def resource(context: dg.InitResourceContext) -> Iterator[StudyResource]:
        study = StudyResource(file, context.resource_config or {})
        with ExitStack() as stack:
            if context.instance and context.run and not command_of(context.run):  # a command's worker gives its own
                with suppress(CrawlPipelineError):  # the first stage meets the same error, and shows it better
                    settings = study.load()
                    with local_faults(settings.state_folder):
                        stack.enter_context(present(context.instance, Machine(settings), context.run.run_id))
            yield study

    return resource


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
        named += [inspect.Parameter(key, keyword, annotation=dg.ResourceParam[StudyResource]) for key in keys]
        wrapper.__signature__ = inspect.Signature([context, *named])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in (context, *named)}
        return wrapper

    return decorate


def command_of(run: dg.DagsterRun) -> str | None:
    """Returns the id of the `crawl-pipeline run` or `close` whose worker is executing this very run, if one is."""
    return presence.owner.command if (presence := Presence.of(run)) else None

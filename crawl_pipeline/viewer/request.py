"""A request as the pages see it: its study, waves and parameters, each checked, and the way to answer."""

from functools import cached_property
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse

from crawl_pipeline.dataset.lookup.subject import Subject, read_subject
from crawl_pipeline.dataset.lookup.waves import StoredWave
from crawl_pipeline.errors import BadInput
from crawl_pipeline.viewer.addresses import StudyLinks
from crawl_pipeline.viewer.studies import ViewedStudy, read_studies
from crawl_pipeline.viewer.templating import TEMPLATES


class NoSuchPage(BadInput, LookupError):
    """An address names something that is not there."""


class PageRequest:
    def __init__(self, request: Request) -> None:
        self.state = request.app.state
        self.path: dict[str, str] = request.path_params
        self.query = dict(request.query_params)
        self.root: str = request.scope["root_path"]

    @cached_property
    def study(self) -> ViewedStudy:
        studies, _ = read_studies(self.state.places)
        if (name := self.path["study"]) not in studies:
            raise NoSuchPage(f"There is no study {name[:80]!r} here.")
        return studies[name]

    @property
    def links(self) -> StudyLinks:
        return self.links_of(self.study)

    def links_of(self, study: ViewedStudy) -> StudyLinks:
        return StudyLinks(f"{self.root}/{study.settings.name}/")

    def wave(self, name: str | None = None) -> StoredWave:
        return StoredWave.named(*self.study, name or self.path["wave"])

    def subject(self, text: str) -> Subject:
        return read_subject(text, self.study.settings.fetch.strip_params)

    def required(self, parameter: str) -> str:
        if not (value := self.query.get(parameter)):
            raise BadInput(f"This page needs the parameter {parameter}.")
        return value

    def render(self, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
        """Fills in a template. It is told of the study, if the page has found that."""
        study = self.study if "study" in vars(self) else None
        shared = {"root": self.root, "study": study and study.settings, "links": study and self.links}
        return HTMLResponse(TEMPLATES.get_template(template).render(shared | context), status)

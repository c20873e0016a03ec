"""The addresses of a study's pages. Whatever goes into one is escaped."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote, urlencode


def with_query(path: str, query: Mapping[str, object]) -> str:
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


@dataclass(frozen=True)
class StudyLinks:
    home: str  #: the path of the study's own page

    def site(self, name: str) -> str:
        return f"{self.home}sites/{quote(name, safe='')}"

    def wave(self, wave: str, page: str = "", /, **query: object) -> str:
        return with_query(f"{self.home}waves/{quote(wave, safe='')}/{page}", query)

    def capture(self, wave: str, url: str, time: datetime | None, view: str = "text") -> str:
        return self.wave(wave, f"capture/{view}", url=url, time=time and time.isoformat())

    def changes(self, before: str, after: str, page: str = "", /, **query: object) -> str:
        path = f"{self.home}changes/{quote(before, safe='')}/{quote(after, safe='')}"
        return with_query(f"{path}/{page}" if page else path, query)

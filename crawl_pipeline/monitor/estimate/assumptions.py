"""What an estimate takes for granted, and where each figure comes from."""

from dataclasses import dataclass, field

import msgspec

from crawl_pipeline.monitor.estimate.precedent import Precedent
from crawl_pipeline.study import StudySettings


class Assumption(msgspec.Struct):
    name: str
    value: float
    unit: str
    source: str


@dataclass
class Assumptions:
    """Each figure is written down as it is used, so that the list is neither short of one nor padded."""

    precedent: Precedent | None
    used: dict[str, Assumption] = field(default_factory=dict)

    def given(self, name: str, value: float, unit: str, source: str) -> float:
        self.used[name] = Assumption(name, value, unit, source)
        return value

    def measured(self, name: str, default: float, unit: str) -> float:
        if self.precedent and name in self.precedent.figures:
            return self.given(name, self.precedent.figures[name], unit, self.precedent.name)
        return self.given(name, default, unit, "default")

    def seconds_per_request(self) -> float:
        return self.measured("seconds_per_request", 1, "s")

    def requests_per_url(self, study: StudySettings) -> float:
        return self.measured("requests_per_url", 2.5 if study.mode == "list" else 1.1, "requests")

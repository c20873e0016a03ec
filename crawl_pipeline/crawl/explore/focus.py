"""Scoring links for a study's `focus`."""

import logging
from collections.abc import Callable

from crawl_pipeline.policy.scope import topic_score
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.study import StudySettings

log = logging.getLogger(__name__)


class LinkScorer:
    """Scores links for the study's `focus`, by its terms or by the user's function."""

    def __init__(self, score: Callable[[Url, str, str], float]) -> None:
        self._score = score
        self._warned = False

    @classmethod
    def of(cls, study: StudySettings) -> "LinkScorer | None":
        if study.focus_code:
            function = study.focus_code.load()
            return cls(lambda url, link_text, page_text: function(url.href, link_text, page_text))
        terms = study.focus.terms
        return cls(lambda url, link_text, page_text: topic_score(terms, url, link_text, page_text)) if terms else None

    def score(self, url: Url, link_text: str, page_text: str) -> float:
        """Returns 0 to 1. A link that the function fails on is kept, since dropping it would lose data."""
        try:
            score = float(self._score(url, link_text, page_text))
            if not 0 <= score <= 1:
                raise ValueError(f"it returned {score}, which is not between 0 and 1")
        except Exception as error:
            if not self._warned:
                self._warned = True
                log.warning("focus.function failed for %s (%r). Such links are followed.", url.href, error)
            return 1.0
        return score

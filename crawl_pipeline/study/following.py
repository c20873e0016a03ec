"""The settings that say which URLs a crawl goes on to: `limits`, `scope`, `files`, `focus`, `feeds`, `freshness`."""

import re
from typing import Literal

from pydantic import Field, field_validator

from crawl_pipeline.study.values import Duration, Section, Size, written

FileKind = Literal["pdf", "document", "image", "audio", "video", "archive", "data", "code", "font", "other"]


class Limits(Section):
    pages_per_site: int = Field(500, ge=0, description="URLs attempted per scope. 0 lifts a limit.")
    time_per_site: Duration = written("1h", description="Time spent on one scope, waiting for its host included.")
    queue_per_site: int = Field(
        20_000, ge=0, description="URLs stored but not attempted, per scope. Further ones are only counted."
    )
    depth: int = Field(20, ge=0, description="Links from the seed.")


class Scope(Section):
    within: Literal["host", "site", "path"] = Field(
        "host", description="The seed's `host` (with or without `www.`), its whole `site`, or its folder (`path`)."
    )
    include: list[str] = Field([], max_length=200, description="If given, follow only URLs that match a pattern.")
    exclude: list[str] = Field([], max_length=200, description="Never follow URLs that match one; `*` is any text.")
    follow_redirects: bool = Field(False, description="Widen the scope to wherever the seed redirects.")
    sitemaps: bool = Field(True, description="Look for sitemaps, and read them.")
    nofollow: Literal["obey", "ignore"] = Field(
        "obey",
        description="Whether to follow links that say `nofollow`, or whose page does. Ignore it on your own sites.",
    )

    @field_validator("include", "exclude")
    @classmethod
    def _patterns_can_match(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            if not re.fullmatch(r"(?:/|\*|https?://).{0,1000}", pattern):
                raise ValueError(f"{pattern[:60]!r} must start with /, * or http, like /private/* or *?print=1")
        return patterns


class Files(Section):
    fetch: list[FileKind] = Field([], description="The kinds of linked file to fetch. The others are only cited.")
    max_body: Size = written("100MB", gt=0, le=900_000_000, description="The size cap for those files.")
    timeout: Duration = written(
        "5m",
        gt=0,
        description="The deadline for one whose URL shows its kind. Others have `fetch.timeout`.",
    )


class Focus(Section):
    terms: list[str] = Field([], max_length=1000, description="Follow the links that these words make promising.")
    function: str | None = Field(
        None,
        pattern=r"^.+\.py:\w+$",
        description="Or `file.py:name`: your function of `url`, `link_text` and `page_text`, giving 0 to 1.",
    )
    threshold: float = Field(0.05, ge=0, le=1, description="Links that score less are `off_topic`.")


class Feeds(Section):
    fetch_items: bool = Field(True, description="Fetch each new item's page. False fetches the feeds alone.")


class Freshness(Section):
    budget: int | None = Field(None, ge=1, description="Known URLs to visit again per wave; the rest are `not_due`.")

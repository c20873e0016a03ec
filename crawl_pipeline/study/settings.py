"""The study as a whole, and which of its settings a wave must keep."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from crawl_pipeline.errors import BadInput
from crawl_pipeline.study.code import Analyses, UserCode
from crawl_pipeline.study.following import Feeds, Files, Focus, Freshness, Limits, Scope
from crawl_pipeline.study.monitoring import Monitoring, Prices
from crawl_pipeline.study.network import Browser, Fetch, Network, Politeness, Retry, is_valid_http_url
from crawl_pipeline.study.paths import FurtherPath
from crawl_pipeline.study.schedule import Schedule
from crawl_pipeline.study.values import Duration, Secret, Section, Size, beside_study, parse_duration, written

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
NAME_RULE = "1 to 64 letters, digits, '.', '_' or '-', starting with a letter or digit"

TextMethod = Literal["precise", "fast"]

#: Settings that say how and from where the work is done. They may change during a wave, and changes are recorded.
OPERATING = (
    "contact",
    "vantage",
    "canary",
    "fetch.concurrency",
    "politeness.per_site",
    "politeness.per_address",
    "browser.count",
    "browser.pages_each",
    "browser.per_host",
    "network.proxy",
    "network.resolvers",
    "network.dns_rate",
    "network.ports",
    "operations.lease",
    "operations.min_free_disk",
)
#: Settings that are neither compared nor stored: places on one machine, secrets, and what the seed fingerprint covers.
UNRECORDED = (
    "name",
    "store",
    "seeds",
    "politeness.opt_out",
    "network.ca_bundle",
    "browser.executable",
    "operations",
    "schedule",
    "monitoring",
    "prices",
    "compare",
    "analyses",
)
#: Recorded among a wave's settings, if it has a `focus.function`: the SHA-256 of that file.
FOCUS_CODE = "focus.function_sha256"
#: Settings that release 1.0 lacked, each with the value that its waves were in effect crawled under.
_LATER_SETTINGS = {"fetch.follow_forwards": False, "browser.wait": "0s", "scope.nofollow": "obey"}


def in_effect(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a wave's measurement settings as they took effect, so that those of any two releases can be compared."""
    settings = _LATER_SETTINGS | dict(recorded)
    if not settings.get("extract"):
        settings.pop("text", None)
    bounds = [settings[key] for key in ("fetch.timeout", "fetch.connect_timeout") if key in settings]
    return settings | {"fetch.connect_timeout": min(bounds, key=parse_duration, default=None)}


def comparable(*recorded: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns several waves' settings in effect. `text` is among them only if every wave had that choice."""
    waves = [in_effect(settings) for settings in recorded]
    left_out = () if all("text" in settings for settings in waves) else ("text",)
    return [{key: value for key, value in settings.items() if key not in left_out} for settings in waves]


class SeedSample(Section):
    size: int = Field(ge=1, description="How many entries to draw.")
    seed: int = Field(0, ge=0, lt=2**63, description="The same seed draws the same sample.")
    by: Literal["random", "rank"] = Field("random", description="`rank` draws equally from each power of ten.")

    @model_validator(mode="before")
    @classmethod
    def _a_number_is_the_size(cls, value: object) -> object:
        return value if isinstance(value, dict | SeedSample) else {"size": value}


class Seeds(Section):
    """Where the seed list is, and which of its entries are taken."""

    source: str = Field(min_length=1, max_length=8192, description="A path, or a URL that is fetched once and pinned.")
    column: int | str | None = Field(None, description="The column of addresses: its name, or its number from 1.")
    sheet: int | str | None = Field(None, description="A workbook's sheet: its name, or its number from 1.")
    top: int | None = Field(None, ge=1, description="Take only the first N entries by rank.")
    sample: SeedSample | None = Field(None, description="Take a seeded sample, after `top`. A number is its size.")
    repin: bool = Field(False, description="Let each wave pin the list as it is then.")

    @property
    def is_download(self) -> bool:
        return _has_http_scheme(self.source)

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_source(cls, value: object) -> object:
        if isinstance(value, list):
            raise ValueError("give the path or URL of a file that holds the list, not the list itself")
        return {"source": value} if isinstance(value, str) else value

    @field_validator("source")
    @classmethod
    def _resolve(cls, source: str, info: ValidationInfo) -> str:
        return source if _has_http_scheme(source) else str(beside_study(Path(source), info))


def _has_http_scheme(source: str) -> bool:
    return re.match(r"https?://", source, re.IGNORECASE) is not None


class Operations(Section):
    gate: Secret | None = Field(
        None, description="A `redis://` URL for hosts' turns. Default: `CRAWL_PIPELINE_GATE`, else a local file."
    )
    lease: Duration = written("30s", ge=2, description="How long a silent worker on another machine keeps its shard.")
    max_outage: Duration = written(
        "30m", gt=0, description="The wave stops cleanly when our network or resolver has been out for this long."
    )
    min_free_disk: Size = written("200MB", description="The wave stops cleanly when less than this is free.")
    analysis_timeout: Duration = written("30s", gt=0, description="An analysis is ended after this long on a capture.")
    shard_retries: int = Field(2, ge=0, le=20, description="How often a failed step is started again unasked.")


class Compare(Section):
    headers: list[str] = Field(
        ["server", "content-security-policy", "strict-transport-security", "x-frame-options", "referrer-policy"],
        max_length=100,
        description="The response headers whose changes `compare` shows.",
    )


class StudySettings(Section):
    """Everything that one study file says, checked and with its defaults."""

    name: str = Field(description="Names the study's folder in the store and its assets in Dagster.")
    contact: str = Field(max_length=500, description="A page about your crawl, or a `mailto:`; in the User-Agent.")
    agent: str = Field("crawl-pipeline", description="The product token, for the User-Agent and robots.txt.")
    seeds: Seeds = Field(description="The seed list. Text alone is its `source`.")
    store: str = Field("data", min_length=1, description="A folder, or `s3://bucket/prefix`.")
    mode: Literal["list", "site", "feed"] = Field(
        "list", description="`list`: the seeds only. `site`: follow links. `feed`: feeds and their new items."
    )
    paths: list[FurtherPath] = Field(
        [], max_length=100, description="Further paths to ask of every seed. Text alone is an entry's `path`."
    )
    shards: int = Field(4, ge=1, le=4096, description="Partitions per wave. Fixed after the study's first wave.")
    extract: bool = Field(False, description="Write `pages` and `links`. True by default in site and feed mode.")
    text: TextMethod = Field(
        "precise", description="How `extract` finds main text: `precise` with trafilatura, `fast` with resiliparse."
    )
    requisites: bool = Field(False, description="Also archive the styles, scripts, images and fonts that a page needs.")
    revisit: bool = Field(False, description="Make conditional requests, and write revisit records.")
    render: Literal["never", "auto", "always"] = Field(
        "never", description="Render pages in Chromium. `auto`: only those that look like script shells."
    )
    analyses: Analyses = Field({}, description="`table: file.py:name`: your functions from a capture to rows.")
    schedule: Schedule | None = Field(None, description="When Dagster starts waves. Text alone is its `cron`.")
    vantage: str | None = Field(None, max_length=200, description="Where you crawl from, in your own words.")
    canary: str | None = Field(None, description="A URL that you control, to tell your own outage from the web's.")
    politeness: Politeness = Politeness()
    fetch: Fetch = Fetch()
    retry: Retry = Retry()
    limits: Limits = Limits()
    scope: Scope = Scope()
    files: Files = Files()
    focus: Focus = Focus()
    feeds: Feeds = Feeds()
    freshness: Freshness = Freshness()
    browser: Browser = Browser()
    compare: Compare = Compare()
    network: Network = Network()
    monitoring: Monitoring = Monitoring()
    prices: Prices = Prices()
    operations: Operations = Operations()

    _file: Path = PrivateAttr()

    def model_post_init(self, context: dict[str, Path] | None) -> None:
        self._file = (context or {}).get("file", Path.cwd() / "study.yaml")

    @property
    def file(self) -> Path:
        return self._file

    @property
    def state_folder(self) -> Path:
        """Working state on this machine: the Dagster instance, ledgers, locks and the host gate."""
        return self._file.parent / ".crawl-pipeline"

    @property
    def user_agent(self) -> str:
        return f"{self.agent} (+{self.contact})"

    @property
    def extracts_while_fetching(self) -> bool:
        """Whether text is read while a page is parsed for its links. The precise method would hold up the crawl."""
        return self.extract and self.mode != "list" and self.text == "fast"

    @cached_property
    def focus_code(self) -> UserCode | None:
        """The file of `focus.function`. It is read once, so that a stage runs the code that it has checked."""
        return UserCode.read("focus.function", self.focus.function, self.file.parent) if self.focus.function else None

    def analysis(self, name: str) -> UserCode:
        if name not in self.analyses:
            raise BadInput(f"{self.file} no longer has the analysis {name}. Reload the definitions.")
        return UserCode.read(f"analyses.{name}", self.analyses[name], self.file.parent)

    def measurement_settings(self) -> dict[str, Any]:
        """Returns what shapes the results, by dotted key. A wave keeps these from start to finish."""
        settings = {key: value for key, value in self._flat().items() if not _under(key, OPERATING + UNRECORDED)}
        return settings | ({FOCUS_CODE: self.focus_code.sha256} if self.focus_code else {})

    def for_wave(self, recorded: Mapping[str, Any]) -> Self:
        """Returns the study as it goes on with a wave. A default that is newer than the wave does not apply to it."""
        if "fetch.connect_timeout" in recorded or "connect_timeout" in self.fetch.model_fields_set:
            return self
        return self.model_copy(update={"fetch": self.fetch.model_copy(update={"connect_timeout": self.fetch.timeout})})

    def operating_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self._flat().items() if _under(key, OPERATING)}

    def _flat(self) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            if isinstance(getattr(self, name), Section):
                flat |= {f"{name}.{key}": inner for key, inner in value.items()}
            else:
                flat[name] = value
        return flat

    @model_validator(mode="before")
    @classmethod
    def _extract_when_following(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return {"extract": settings.get("mode", "list") != "list"} | settings

    @field_validator("name", mode="before")
    @classmethod
    def _name_fits_a_folder(cls, name: object) -> str:
        if not NAME.fullmatch(str(name)) or name is None:
            raise ValueError(f"use {NAME_RULE}")
        return str(name)

    @field_validator("contact")
    @classmethod
    def _contact_reaches_someone(cls, contact: str) -> str:
        reachable = is_valid_http_url(contact) or re.fullmatch(r"mailto:[^@]+@[^@]+", contact)
        if not reachable or not re.fullmatch(r"[!-~]+", contact):
            raise ValueError("give an https:// page about your crawl or a mailto: address, in ASCII without spaces")
        return contact

    @field_validator("canary")
    @classmethod
    def _canary_is_a_url(cls, canary: str | None) -> str | None:
        if canary is not None and (not is_valid_http_url(canary) or "@" in canary):
            raise ValueError("give a whole http:// or https:// URL, without credentials")
        return canary

    @field_validator("agent")
    @classmethod
    def _agent_is_a_product_token(cls, agent: str) -> str:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", agent):
            raise ValueError("use up to 64 letters, digits, '_' or '-', so that robots.txt files can name it")
        return agent

    @field_validator("store")
    @classmethod
    def _resolve_store(cls, store: str, info: ValidationInfo) -> str:
        if re.fullmatch(r"s3://[\w.-]{3,255}(/[^?#*]*)?", store):
            return store.rstrip("/")
        if "://" in store:
            raise ValueError("give a folder, or s3://bucket/prefix")
        return str(beside_study(Path(store), info))

    @field_validator("paths")
    @classmethod
    def _each_path_once(cls, paths: list[FurtherPath]) -> list[FurtherPath]:
        return list(dict.fromkeys(paths))


def _under(key: str, prefixes: tuple[str, ...]) -> bool:
    return key in prefixes or key.partition(".")[0] in prefixes

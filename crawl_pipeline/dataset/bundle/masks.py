"""Hiding what a study's records say of the machines that made them: their names, their paths and our secrets."""

import re
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

import polars as pl

from crawl_pipeline.report.writeup.formatting import html, markdown
from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.network import is_secret_header

HIDDEN = "(hidden)"
#: A shorter secret would be found in text that has nothing to do with it.
_SHORTEST_SECRET = 6
_PROCESS = r"(?<![\w.-]){}(?=:\d)"
#: In our own messages, a URL or an absolute path.
_PLACE = re.compile(r"\b[a-z][a-z0-9+]*://[^\s,;)'\"]*[\w/]|(?<![\w/.:~])/[^\s/,;:)'\"]+/[^\s,;:)'\"]*[\w/]")
#: What comes before a wave or list, in the paths that a manifest has.
_STUDY_FOLDER = re.compile(r"^.+/(?=seeds/[0-9a-f]{64}$|waves/[^/]+(?:/warc|/report\.html)?$)")


class Masks:
    """Knows the study's machines and secrets. Each machine gets a number, so that they can still be told apart."""

    def __init__(self, study: StudySettings, waves: Iterable[Manifest]) -> None:
        setups = [setup for wave in waves for setup in wave.setups]
        self._machines: dict[str, str] = {}
        for setup in setups:
            self.machine(setup.environment["host"])
        ours = [setup.operating.get(key) for setup in setups for key in ("network.proxy", "canary")]
        #: What is hidden wherever it occurs in a message.
        self.private = sorted({*_private_to(study, filter(None, ours))}, key=len, reverse=True)
        #: What the bundle's study file has for `focus.function`, by what the study's own has.
        self.references: dict[str, str] = {}
        self._by_key: dict[str, Callable[[str], str]] = {
            "host": self.machine,
            "network.proxy": lambda _: HIDDEN,
            "canary": lambda _: HIDDEN,
            "image": lambda image: image.rpartition("/")[2],
            "focus.function": lambda reference: self.references.get(reference, PurePath(reference).name),
            "cause": self.message,
            "path": lambda path: _STUDY_FOLDER.sub("", path),
            "report": lambda path: _STUDY_FOLDER.sub("", path),
        }
        self._replaced: dict[tuple[str, str], str] = {}

    def machine(self, host: str) -> str:
        return self._machines.setdefault(host, f"machine-{len(self._machines) + 1}")

    def worker(self, name: str) -> str:
        host, _, process = name.rpartition(":")
        return f"{self.machine(host)}:{process}"

    def message(self, text: str) -> str:
        """Hides the paths, URLs and machines in a message about our own work."""
        text = _PLACE.sub(HIDDEN, text)
        for private in self.private:
            text = text.replace(private, HIDDEN)
        for host, number in self._machines.items():
            text = re.sub(_PROCESS.format(re.escape(host)), number, text)
        return text

    def messages(self, rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Hides the same in columns of a table. What concerns a site may name that site's URLs and paths."""
        is_ours = pl.col("reason") == "internal_error" if "reason" in rows else pl.lit(True)
        for name in filter(rows.__contains__, columns):
            ours = {text: self.message(text) for text in rows.filter(is_ours)[name].drop_nulls().unique()}
            known = pl.col(name).str.replace_many(self.private, [HIDDEN] * len(self.private), leftmost=True)
            rows = rows.with_columns(pl.when(is_ours).then(pl.col(name).replace(ours)).otherwise(known))
        return rows

    def record(self, value: Any, key: str = "") -> Any:
        """Hides them in JSON, by the key that each value stands under."""
        if key == "paths":  # the study's own, each of which has a `path` too
            return value
        if isinstance(value, dict):
            about = value["key"] if {"key", "before", "after"} <= value.keys() else key  # a difference or a change
            return {
                name: self.record(each, about if name in ("before", "after") else name) for name, each in value.items()
            }
        if isinstance(value, list):
            return [self.record(each, key) for each in value]
        if isinstance(value, str) and key in self._by_key:
            return self._replaced.setdefault((key, value), self._by_key[key](value))
        return value

    def document(self, text: str) -> str:
        """Hides in a report what has been hidden in the records that it was made from."""
        for (key, value), shown in sorted(self._replaced.items(), key=lambda pair: -len(pair[0][1])):
            if key == "cause":
                for escape in (html, markdown):
                    text = text.replace(escape(value.rstrip(".")), escape(shown.rstrip(".")))
            elif shown != value:  # only where it stands as that value, since a machine may be named by a common word
                before = rf"<dt>{re.escape(key)}</dt><dd><code>|{re.escape(key)} changed from (?:\S+ to )?"
                replacement = r"\g<1>" + str(html(shown)).replace("\\", r"\\")
                text = re.sub(rf"({before}){re.escape(html(value))}(?![\w.-])", replacement, text)
        return text


def secrets_of(study: StudySettings) -> list[str]:
    headers = (value for name, value in study.fetch.headers.items() if is_secret_header(name))
    urls = [
        each.get_secret_value()
        for each in (study.network.proxy, study.monitoring.webhook, study.operations.gate)
        if each
    ]
    values = [value.get_secret_value() for value in headers]
    parts = [*values, *(value.rpartition(" ")[2] for value in values), *urls, *(urlsplit(url).password for url in urls)]
    return [part for part in parts if part and len(part) >= _SHORTEST_SECRET]


def _private_to(study: StudySettings, our_urls: Iterable[str]) -> list[str]:
    folders = (str(folder) for folder in (study.file.parent, study.store) if len(PurePath(folder).parts) > 2)
    hosts = (host for url in our_urls if "." in (host := urlsplit(url).netloc) or ":" in host)
    return [*secrets_of(study), *folders, *hosts, str(study.state_folder)]

"""What each reason means, the family that it belongs to, and URLs that ended with it."""

from collections import defaultdict
from http.client import responses
from typing import NamedTuple

import polars as pl

from crawl_pipeline.outcomes import Reason
from crawl_pipeline.report.attrition import IS_REACHED, IS_SEED
from crawl_pipeline.tables.wave_files import WaveFiles

EXAMPLES_PER_REASON = 3
FAMILIES = ("DNS", "network", "TLS", "HTTP 4xx", "HTTP 5xx", "other")

_MEANINGS: dict[str, str] = {
    Reason.OK: "answered with a 2xx status, or 304 to a conditional request",
    Reason.TIMEOUT: "no complete answer in the time allowed",
    Reason.CONNECT_ERROR: "the connection was refused, reset or had no route",
    Reason.DNS_ERROR: "the name lookup failed without a verdict",
    Reason.TLS_ERROR: "the TLS handshake failed",
    Reason.PROTOCOL_ERROR: "the answer was not HTTP, or was cut short",
    Reason.ROBOTS_UNREACHABLE: "robots.txt answered 5xx or 429, so nothing was allowed",
    Reason.HOST_PAUSED: "the host asked for a longer pause than the study waits",
    Reason.INTERNAL_ERROR: "the crawler itself failed on this URL",
    Reason.INVALID_URL: "not a usable web address",
    Reason.NXDOMAIN: "the name does not exist",
    Reason.NO_ADDRESS: "the name exists, but has no address",
    Reason.TLS_CERTIFICATE: "the certificate was not valid",
    Reason.ADDRESS_BLOCKED: "the address is not a public one",
    Reason.ROBOTS_DENIED: "forbidden by robots.txt",
    Reason.WAIT_TOO_LONG: "the Crawl-delay is longer than the study waits",
    Reason.TOO_MANY_REDIRECTS: "more redirects than the study follows",
    Reason.BAD_REDIRECT: "a redirect that could not be followed",
    Reason.DUPLICATE: "repeats an earlier seed",
    Reason.OPTED_OUT: "on the opt-out list",
    Reason.OUT_OF_SCOPE: "leads outside what the study may fetch",
    Reason.FILE: "a file of a kind that is cited, not fetched",
    Reason.TRAP: "part of an endless space of URLs",
    Reason.OVER_BUDGET: "its scope had met a limit",
    Reason.OFF_TOPIC: "scored below the focus threshold",
    Reason.SEEN_BEFORE: "fetched in an earlier wave",
    Reason.NOT_DUE: "not due for another visit",
    Reason.NOT_ATTEMPTED: "the wave was closed first",
}
_FAMILY_OF: dict[str, str] = {
    **dict.fromkeys((Reason.NXDOMAIN, Reason.NO_ADDRESS, Reason.DNS_ERROR), "DNS"),
    **dict.fromkeys((Reason.TIMEOUT, Reason.CONNECT_ERROR, Reason.PROTOCOL_ERROR), "network"),
    **dict.fromkeys((Reason.TLS_ERROR, Reason.TLS_CERTIFICATE), "TLS"),
}


class Example(NamedTuple):
    seed_row: int
    url: str
    detail: str | None


def meaning_of(reason: str) -> str:
    if (status := reason.removeprefix("http_")).isdecimal():
        return f"status {status} {responses.get(int(status), '')}".rstrip()
    return _MEANINGS[reason]


def family_of(reason: str) -> str:
    if reason.startswith(("http_4", "http_5")):
        return f"HTTP {reason[5]}xx"
    return _FAMILY_OF.get(reason, "other")


def examples_by_reason(files: WaveFiles) -> dict[str, list[Example]]:
    """The first seeds of the list that ended with each reason."""
    examples: defaultdict[str, list[Example]] = defaultdict(list)
    for part in files.parts("outcomes"):
        lost = part.filter(IS_SEED, ~IS_REACHED).select("reason", "seed_row", pl.col("input").fill_null(""), "detail")
        for reason, *example in lost.sort("seed_row").group_by("reason").head(EXAMPLES_PER_REASON).collect().rows():
            examples[reason] = sorted([*examples[reason], Example(*example)])[:EXAMPLES_PER_REASON]
    return dict(examples)

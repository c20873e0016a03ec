"""What a rendered page did, as it is kept with its attempt.

Requests and cookies are JSON arrays, so a new field goes at the end of its class, with a default.
"""

from enum import StrEnum, auto

import msgspec


class BlockedBy(StrEnum):
    """The rules of ours that keep a page's request from being sent."""

    METHOD = auto()
    TYPE = auto()
    LIMIT = auto()
    ROBOTS = auto()
    OPT_OUT = auto()
    ADDRESS = auto()


class ListedRequest(msgspec.Struct, array_like=True, gc=False):
    """One thing that a page asked for, and what came of it. The fields are columns of `requests`."""

    url: str
    type: str
    method: str
    redirected_from: str | None = None
    status: int | None = None
    from_cache: bool = False
    blocked_by: BlockedBy | None = None
    error: str | None = None


class PageCookie(msgspec.Struct, array_like=True, gc=False):
    """One cookie in the browser's jar. The fields are columns of `cookies`."""

    name: str
    value: str
    domain: str
    path: str
    set_by: str
    expires: float | None
    secure: bool
    http_only: bool
    same_site: str
    partitioned: bool


class PageActivity(msgspec.Struct, omit_defaults=True, gc=False):
    """The requests that a rendered page made, and the cookies that it ended with."""

    requests: list[ListedRequest] = []
    unlisted: int = 0  #: further requests, none of which was sent
    cookies: list[PageCookie] = []

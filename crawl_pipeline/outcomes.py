"""The states of a URL, and the reasons that it can end in."""

from enum import StrEnum


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


class Reason(StrEnum):
    """Every reason but the `http_NNN` family, which `reason_for_status` spells."""

    OK = "ok"

    TIMEOUT = "timeout"
    CONNECT_ERROR = "connect_error"
    DNS_ERROR = "dns_error"
    TLS_ERROR = "tls_error"
    PROTOCOL_ERROR = "protocol_error"
    ROBOTS_UNREACHABLE = "robots_unreachable"
    HOST_PAUSED = "host_paused"
    INTERNAL_ERROR = "internal_error"

    INVALID_URL = "invalid_url"
    NXDOMAIN = "nxdomain"
    NO_ADDRESS = "no_address"
    TLS_CERTIFICATE = "tls_certificate"
    ADDRESS_BLOCKED = "address_blocked"
    ROBOTS_DENIED = "robots_denied"
    WAIT_TOO_LONG = "wait_too_long"
    TOO_MANY_REDIRECTS = "too_many_redirects"
    BAD_REDIRECT = "bad_redirect"

    DUPLICATE = "duplicate"
    OPTED_OUT = "opted_out"
    OUT_OF_SCOPE = "out_of_scope"
    FILE = "file"
    TRAP = "trap"
    OVER_BUDGET = "over_budget"
    OFF_TOPIC = "off_topic"
    SEEN_BEFORE = "seen_before"
    NOT_DUE = "not_due"
    NOT_ATTEMPTED = "not_attempted"


_RETRYABLE = frozenset(
    {
        Reason.TIMEOUT,
        Reason.CONNECT_ERROR,
        Reason.DNS_ERROR,
        Reason.TLS_ERROR,
        Reason.PROTOCOL_ERROR,
        Reason.ROBOTS_UNREACHABLE,
        Reason.HOST_PAUSED,
        Reason.INTERNAL_ERROR,
        "http_408",
        "http_425",
        "http_429",
    }
)
_SKIPPED = frozenset(
    {
        Reason.DUPLICATE,
        Reason.OPTED_OUT,
        Reason.OUT_OF_SCOPE,
        Reason.FILE,
        Reason.TRAP,
        Reason.OVER_BUDGET,
        Reason.OFF_TOPIC,
        Reason.SEEN_BEFORE,
        Reason.NOT_DUE,
        Reason.NOT_ATTEMPTED,
    }
)

#: Failures that an outage of our own network would also cause.
NETWORK_FAILURES = frozenset(
    {
        Reason.TIMEOUT,
        Reason.CONNECT_ERROR,
        Reason.DNS_ERROR,
        Reason.TLS_ERROR,
        Reason.TLS_CERTIFICATE,
        Reason.PROTOCOL_ERROR,
        Reason.NXDOMAIN,
        Reason.NO_ADDRESS,
    }
)


def reason_for_status(status: int) -> str:
    return Reason.OK if 200 <= status < 300 else f"http_{status:03d}"


def is_retryable(reason: str) -> bool:
    return reason in _RETRYABLE or reason.startswith("http_5")


def state_of(reason: str) -> State:
    """Returns the final state of a URL that ends with this reason."""
    if reason == Reason.OK:
        return State.DONE
    return State.SKIPPED if reason in _SKIPPED else State.FAILED


#: The statuses of the redirects that are followed.
REDIRECTS = frozenset({301, 302, 303, 307, 308})
#: The reasons by which a server says that it has no such URL.
GONE = [reason_for_status(404), reason_for_status(410)]
#: Every reason that a further attempt may better.
RETRYABLE = [str(reason) for reason in (*Reason, *map(reason_for_status, range(400, 600))) if is_retryable(reason)]

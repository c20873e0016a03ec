"""Announcing alerts, in words and through the study's webhook, including those that a lost worker cannot raise."""

import ssl
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import msgspec

from crawl_pipeline.monitor.amounts import about_time
from crawl_pipeline.monitor.chat_services import body_for
from crawl_pipeline.monitor.timeline import Alert, AlertKind
from crawl_pipeline.storage.formats import MESSAGE_VERSION
from crawl_pipeline.storage.wave.parts import ShardPhase, WavePart
from crawl_pipeline.study import StudySettings

#: For connecting, for sending and for the answer, each.
WEBHOOK_SECONDS = 4.0
_WINDOWS_BETWEEN_REPEATS = 12


def alert_for(part: WavePart) -> Alert | None:
    """Returns the alert that a part's worker cannot raise itself, because it is silent or gone."""
    since = part.head.heartbeat
    if part.worker and part.phase == ShardPhase.SILENT:
        message = (
            f"Worker {part.worker.name} is there, but has written nothing for {about_time(part.now - since)}. "
            "It is suspended, stuck or cut off from the store. Continue it, or end it and resume."
        )
        return Alert(AlertKind.SILENT, part.shard, since, message)
    if part.stop and part.phase == ShardPhase.STOPPED:
        cause = part.stop.cause.rstrip(".")
        message = (
            f"Work has stopped: {cause}. Unless another worker takes it up, resume the wave "
            "with `crawl-pipeline run`, or with the study's start job in Dagster."
        )
        return Alert(AlertKind.STOPPED, part.shard, since, message)
    return None


def is_due(study: StudySettings, last_told: float | None, now: float) -> bool:
    """Says whether to tell of an alert again. One that lasts is repeated hourly, with the default window."""
    return last_told is None or now - last_told >= max(_WINDOWS_BETWEEN_REPEATS * study.monitoring.window, 600)


def post_alert(study: StudySettings, wave: str, alert: Alert) -> str | None:
    """Says what went wrong, if anything did, without the URL. It starts no thread, and raises nothing."""
    if study.monitoring.webhook is None:
        return None
    import certifi  # few runs ever post, so the others need not pay for these
    import httpx

    text = f"{study.name}, wave {wave}, {alert.in_words(place=True)}"
    usual = {
        "format_version": MESSAGE_VERSION,
        # Slack and its like show `text`, and read these three characters as markup.
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "study": study.name,
        "wave": wave,
        "shard": alert.shard,
        "vantage": study.vantage,
        "kind": alert.kind,
        "since": datetime.fromtimestamp(alert.since, UTC).isoformat(timespec="seconds"),
        "message": alert.message,
    }
    try:
        tls = ssl.create_default_context(cafile=certifi.where())
        if study.network.ca_bundle:
            tls.load_verify_locations(study.network.ca_bundle)
        url = httpx.URL(study.monitoring.webhook.get_secret_value())
        body = body_for(url.host + url.path, text, usual)
        request = httpx.Request("POST", url, json=body, headers={"User-Agent": study.user_agent})
        request.extensions["timeout"] = httpx.Timeout(WEBHOOK_SECONDS).as_dict()
        if url.userinfo:
            request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
        # A bare transport, because a client would write the secret URL to the log. The answer's body is never read.
        with httpx.HTTPTransport(verify=tls) as transport:
            status = transport.handle_request(request).status_code
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        problem = type(error).__name__
    else:
        if 200 <= status < 300:
            return None
        problem = f"it answered {status}"
    return f"The {alert.kind} alert did not reach monitoring.webhook ({problem}). The crawl goes on."


class Announced(msgspec.Struct, omit_defaults=True):
    """When an announcer first saw each alert and last told of it, by the alert's kind and shard."""

    first_seen: dict[str, float] = {}
    told: dict[str, float] = {}


class Announcer:
    """Tells of a wave's silent and stopped workers, from outside them.

    What went wrong before `since` is not news, nor is a worker that is replaced or wakes within `grace` seconds.
    """

    def __init__(
        self,
        study: StudySettings,
        wave: str,
        say: Callable[[str], None],
        since: float,
        grace: float = 5.0,
        memory: Announced | None = None,
    ) -> None:
        self._study, self._wave, self._say, self._since = study, wave, say, since
        self._grace, self._memory = min(grace, study.monitoring.window), memory or Announced()

    def announce(self, alerts: Iterable[Alert], now: float) -> None:
        outside, memory = (AlertKind.SILENT, AlertKind.STOPPED), self._memory
        seen = {f"{a.kind} {a.shard}": a for a in alerts if a.kind in outside and a.since >= self._since}
        memory.first_seen = {key: memory.first_seen.get(key, now) for key in seen}
        for key, alert in seen.items():
            if now - memory.first_seen[key] >= self._grace and is_due(self._study, memory.told.get(key), now):
                self._say(alert.in_words(place=True))
                memory.told[key] = now
                if problem := post_alert(self._study, self._wave, alert):
                    self._say(problem)
                    return  # the caller has more to do than wait for a webhook; the rest come with the next call

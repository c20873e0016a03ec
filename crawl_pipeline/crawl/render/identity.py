"""Making the browser tell a page's scripts what the study's headers tell its server."""

import json
import re
from typing import NamedTuple

from crawl_pipeline.study import StudySettings

_LANGUAGE = re.compile(r"\s*([a-z]{1,8}(?:-[a-z0-9]{1,8})*)\s*(?:;\s*q=([01](?:\.\d*)?)\s*)?", re.IGNORECASE)
_SET_ON_NAVIGATOR = """for (const [name, value] of Object.entries(%s)) Object.defineProperty(
    Navigator.prototype, name, {get: () => Object.freeze(value), enumerable: true, configurable: true})"""


class Identity(NamedTuple):
    """Chromium's flags reach workers too, but not every version and build heeds them. The script reaches all frames."""

    flags: list[str]
    script: str


def identity_of(study: StudySettings) -> Identity:
    headers = {name.lower(): value.get_secret_value().strip() for name, value in study.fetch.headers.items()}
    flags, navigator = [f"--user-agent={study.user_agent}"], dict[str, object]()
    if headers.get("sec-gpc") == "1":
        flags.append("--enable-features=GlobalPrivacyControlForce")
        navigator["globalPrivacyControl"] = True
    if languages := languages_of(headers.get("accept-language", "")):
        flags.append(f"--accept-lang={','.join(languages)}")
        navigator |= {"language": languages[0], "languages": languages}
    return Identity(flags, _SET_ON_NAVIGATOR % json.dumps(navigator))


def languages_of(header: str) -> list[str]:
    """Returns the languages that an Accept-Language header accepts, the most wanted first (RFC 9110, 12.5.4)."""
    weights = {found[1]: float(found[2] or 1) for part in header.split(",") if (found := _LANGUAGE.fullmatch(part))}
    return sorted((language for language in weights if weights[language]), key=lambda language: -weights[language])

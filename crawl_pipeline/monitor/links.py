"""Where the viewer's pages are, for whatever points a person to them."""

import os
import re
from urllib.parse import quote

from crawl_pipeline.errors import BadInput

#: The viewer's address as a browser reaches it. `ui` sets it for the runs that it starts.
VIEWER_VARIABLE = "CRAWL_PIPELINE_VIEWER"
VIEWER_PORT = 3001
_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w.~-]+)*", re.ASCII)


def viewer_address() -> str:
    return os.environ.get(VIEWER_VARIABLE, "").rstrip("/") or f"http://127.0.0.1:{VIEWER_PORT}"


def chosen_address() -> str | None:
    """Returns the address that the user has set, if any. The commands that serve the viewer refuse a bad one."""
    if not os.environ.get(VIEWER_VARIABLE):
        return None
    if not _ADDRESS.fullmatch(address := viewer_address()):
        raise BadInput(
            f"{VIEWER_VARIABLE} must be an address such as https://crawls.example.org or http://lab:3001/viewer."
        )
    return address


def wave_link(study: str, wave: str) -> str:
    """Returns the address of a wave's or pilot's page: its progress while it runs, and then its report."""
    return f"{viewer_address()}/{study}/waves/{wave}/"


def changes_link(study: str, before: str, after: str) -> str:
    return f"{viewer_address()}/{study}/changes/{before}/{after}"


def analysis_link(study: str, wave: str, name: str) -> str:
    return f"{wave_link(study, wave)}analyses/{name}"


def site_link(study: str, name: str) -> str:
    return f"{viewer_address()}/{study}/sites/{quote(name, safe='')}"

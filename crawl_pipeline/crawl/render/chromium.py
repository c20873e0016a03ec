"""Finding Playwright and a Chromium whose sandbox starts, or saying how to get them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from crawl_pipeline.errors import BadInput

# The headless shell is the same engine, and opens a page for a fraction of the cost.
_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome-stable", "google-chrome")
# Asked in a process of its own, because the command line must still be able to fork afterwards.
_ASK_PLAYWRIGHT = """
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright: print(playwright.chromium.executable_path)
"""
_BLANK_PAGE_WITHOUT_NETWORK = (
    "--headless",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-first-run",
    "--password-store=basic",
    "--dump-dom",
    "about:blank",
)
_NO_SANDBOX = re.compile("No usable sandbox|SUID sandbox helper|Failed to move to new namespace|sys_chroot")
_APPARMOR_RESTRICTS = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class Chromium(NamedTuple):
    path: str
    version: str


@cache
def find_chromium(executable: Path | None) -> Chromium:
    if not find_spec("playwright"):
        raise BadInput(
            "`render` needs Playwright and Chromium. Run:\n"
            f"  {sys.executable} -m pip install playwright && {sys.executable} -m playwright install chromium"
        )
    on_path = next(filter(None, map(shutil.which, _NAMES)), None)
    path = str(executable or on_path or _run(sys.executable, "-c", _ASK_PLAYWRIGHT).stdout.strip())
    if not (version := re.search(r"[A-Za-z ]+ \d+(\.\d+)+", _run(path, "--version").stdout)):
        problem = f"browser.executable, {path}, does not run as Chromium" if executable else "it was not found on PATH"
        raise BadInput(
            f"`render` needs Chromium, and {problem}. Install your system's package (`apt install chromium`), or run:\n"
            f"  {sys.executable} -m playwright install chromium"
        )
    if sys.platform == "linux" and has_sandbox():
        _check_sandbox(path)
    return Chromium(path, version[0].strip())


def has_sandbox() -> bool:
    """Says whether Chromium is given its sandbox. It refuses to start as root with one."""
    return os.geteuid() != 0


def _check_sandbox(path: str) -> None:
    with TemporaryDirectory(prefix="crawl-pipeline-", ignore_cleanup_errors=True) as profile:
        tried = _run(path, f"--user-data-dir={profile}", *_BLANK_PAGE_WITHOUT_NETWORK)
    if tried.returncode and _NO_SANDBOX.search(tried.stderr):
        raise BadInput(
            f"`render` needs Chromium's sandbox, and {path} cannot start it as this user. {_sandbox_remedy(path)}"
        )


def _sandbox_remedy(path: str) -> str:
    in_a_container = "In a container, allow user namespaces: for Docker, `--security-opt seccomp=unconfined`."
    if not _APPARMOR_RESTRICTS.exists() or _APPARMOR_RESTRICTS.read_text().strip() == "0":
        return f"It needs user namespaces, or its helper (on Debian, `apt install chromium-sandbox`). {in_a_container}"
    program = Path(path).resolve()
    profile = f'abi <abi/4.0>, profile crawl-pipeline-chromium "{program}" flags=(unconfined) {{ userns, }}'
    return (
        "AppArmor keeps user namespaces from programs without a profile, as on Ubuntu 24.04. Give it one:\n"
        f"  echo {shlex.quote(profile)} | sudo tee /etc/apparmor.d/crawl-pipeline-chromium\n"
        "  sudo apparmor_parser --replace /etc/apparmor.d/crawl-pipeline-chromium\n"
        f"Or install Google Chrome, which has one, and name it in browser.executable. {in_a_container}"
    )


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return subprocess.CompletedProcess(command, 1, "", "")

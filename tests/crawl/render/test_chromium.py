import os
import subprocess
import sys

import pytest

from crawl_pipeline.crawl.render import chromium
from crawl_pipeline.demo.answers import reply
from crawl_pipeline.errors import BadInput
from tests.services import lacking, require
from tests.trial import CHECKOUT


def test_without_chromium_the_study_is_refused_before_any_request(web, study):
    result = study(["http://a.test/"], render="auto", browser={"executable": "no-such-browser"}).command(
        "run", "study.yaml"
    )
    assert result.returncode == 2 and "playwright install chromium" in result.stderr and web.lookups == []


def test_without_playwright_the_message_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setattr(chromium, "find_spec", lambda name: None)
    with pytest.raises(BadInput, match="pip install playwright"):
        chromium.find_chromium(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux restricts the sandbox")
@pytest.mark.parametrize(("restricts", "remedy"), [("1", r'a browser" flags=.* userns,'), ("0", "chromium-sandbox")])
def test_a_sandbox_that_cannot_start_gets_the_remedy_for_this_system(monkeypatch, tmp_path, restricts, remedy):
    browser, switch = tmp_path / "a browser", tmp_path / "switch"
    browser.write_text('#!/bin/sh\necho Chromium 1.0\n[ "$1" = --version ] || ! echo "No usable sandbox!" >&2\n')
    browser.chmod(0o755)
    switch.write_text(f"{restricts}\n")
    monkeypatch.setattr(chromium, "_APPARMOR_RESTRICTS", switch)
    monkeypatch.setattr(chromium, "has_sandbox", lambda: True)
    with pytest.raises(BadInput, match=remedy):
        chromium.find_chromium(browser)


def as_an_ordinary_user(namespaces_left):
    """The start of a command that runs in user namespaces of its own, where it may make only so many more."""
    script = f'echo {namespaces_left + 1} > /proc/sys/user/max_user_namespaces && exec unshare --map-user=1000 "$@"'
    start = [require("unshare"), "--map-root-user", "sh", "-c", script, "sh", "--map-group=1000"]
    if subprocess.run([*start, "true"], check=False).returncode:
        lacking("this user cannot make user namespaces")
    return start


@pytest.mark.services
@pytest.mark.usefixtures("chromium")
@pytest.mark.parametrize("namespaces_left", [0, 1000])
def test_an_ordinary_user_renders_or_is_refused_before_any_request(web, study, namespaces_left):
    web.site("a.test", {"/": reply("<body><script>document.write('Written by' + ' a script')</script>")})
    trial = study(["http://a.test/"], render="always")
    command = [*as_an_ordinary_user(namespaces_left), sys.executable, "-m", "crawl_pipeline.cli"]
    command += ["run", "study.yaml", "--wave", "w1"]
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    result = subprocess.run(command, cwd=trial.folder, env=environment, capture_output=True, text=True, check=False)
    if namespaces_left:
        assert result.returncode == 0, result.stderr
        row = trial.wave("w1").row("http://a.test/")
        assert row["dom_filename"] and row["render_error"] is None
    else:
        assert result.returncode == 2 and "Chromium's sandbox" in result.stderr and web.lookups == []

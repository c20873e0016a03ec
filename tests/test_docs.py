"""The manual's examples are run, and its reference pages and links are checked."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from crawl_pipeline.api import open_study
from crawl_pipeline.demo.answers import page, reply
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.study.loading import study_from
from tests.trial import CHECKOUT, CONTACT, Trial
from tests.web import Web

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
#: These never end by themselves. Their own tests run them.
ENDLESS = re.compile(r" (ui|view)\b|--watch|--serve")


def blocks(*languages):
    found = (
        (page, block) for page in PAGES for block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)
    )
    return [pytest.param(text, id=page.stem) for page, (language, text) in found if language in languages]


def commands(block):
    lines = (line.removeprefix("$ ") for line in block.splitlines())
    runnable = (line for line in lines if line.startswith("crawl-pipeline ") and not ENDLESS.search(line))
    return [shlex.split(re.split(r" [>|] ", line)[0], comments=True)[1:] for line in runnable]


@pytest.fixture(scope="module")
def site():
    with Web() as web:
        feed = '<rss version="2.0"><channel><item><link>https://example.org/post</link></item></channel></rss>'
        for host in ("example.org", "example.com", "example.net"):
            routes = {"/": page("The harbour opens at dawn", "/post"), "/post": page("Tides"), "/feed.xml": reply(feed)}
            web.site(host, routes | {"/our-crawl": page("About our crawler"), "/about": page("About us")})
        yield web


@pytest.fixture(scope="module")
def trial(site, tmp_path_factory):
    trial = Trial(tmp_path_factory.mktemp("docs"), site, ["example.org", "gone.test"], extract=True)
    (trial.folder / "detect.py").write_text("def libraries(capture): pass")
    trial.configure(analyses={"libraries": "detect.py:libraries"})
    for wave in ("w1", "w2"):
        trial.crawl(wave)
    for name in ("list.csv", "top-1m.csv"):
        (trial.folder / name).write_text("1,example.org\n")
    return trial


@pytest.mark.parametrize("text", blocks("yaml"))
def test_settings_are_valid(text, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(variable, "https://alerts.test/")
    settings = {"name": "docs", "contact": CONTACT, "seeds": "seeds.txt"} | yaml.safe_load(text)
    assert study_from(settings, Path("study.yaml")).name == settings["name"]


@pytest.mark.parametrize("text", blocks("sql"))
def test_queries_run(text, trial):
    assert open_study(trial.file).query(text).width > 0


@pytest.mark.parametrize("text", blocks("python"))
def test_python_runs(text, trial, monkeypatch, capsys):
    monkeypatch.chdir(trial.folder)
    exec(text, names := {})
    if "score" in names:
        assert names["score"]("https://example.org/", "Bees", "") == 1
    elif "libraries" in names:
        capture = SimpleNamespace(text='<script src="/jquery-1.12.4.js">')
        assert list(names["libraries"](capture)) == [{"library": "jquery", "is_old": True}]
    else:
        assert capsys.readouterr().out


@pytest.mark.parametrize("text", [block for block in blocks("sh", "console") if commands(block.values[0])])
def test_commands_run(text, trial):
    for arguments in commands(text):
        arguments = ["w1" if argument in ("W", "2027-01") else argument for argument in arguments]
        result = trial.command(*arguments)
        assert result.returncode == 0, (arguments, result.stderr)
        if arguments[0] == "init":  # keep the new study on loopback
            with (trial.folder / f"{arguments[1]}.yaml").open("a") as file:
                yaml.safe_dump({"network": trial.settings["network"]}, file)


@pytest.mark.parametrize("file", sorted(CHECKOUT.glob("examples/*/study.yaml")), ids=lambda file: file.parent.name)
def test_the_examples_crawl(file, site, tmp_path):
    for other in file.parent.glob("*.*"):
        if other.is_file():
            (tmp_path / other.name).write_bytes(other.read_bytes())
    trial = Trial(tmp_path, site, [])
    trial.configure(**yaml.safe_load(file.read_text()) | {"shards": 1})
    page = "https://example.org/post" if "mode" in trial.settings else "example.org"
    assert trial.crawl().row(page)["reason"] == "ok"


def test_the_reference_pages_are_those_that_the_code_gives():
    for name, text in runpy.run_path(str(CHECKOUT / "docs/generate.py"))["pages"]().items():
        assert (CHECKOUT / "docs" / name).read_text() == text, "run `make docs`"


def test_every_reason_is_explained():
    assert [reason for reason in Reason if f"`{reason}`" not in (CHECKOUT / "docs/waves.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


def test_help_imports_nothing_heavy():
    code = "import sys, crawl_pipeline.cli; print({'dagster', 'polars', 'pydantic', 'boto3'} & sys.modules.keys())"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT, capture_output=True, text=True).stdout == "set()\n"
    )

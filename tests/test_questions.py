"""The page of four questions is run as it is written, and gives the figures that it shows."""

import re
import shlex

import pytest

from crawl_pipeline.demo.install import install_demo
from tests.trial import CHECKOUT, Trial

PAGE = (CHECKOUT / "docs/questions.md").read_text()


@pytest.mark.services
def test_each_question_gets_the_figure_that_is_shown(chromium, web, tmp_path):
    trial, blocks = Trial(tmp_path, web, []), re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.M | re.S)
    (_, study), (_, command), *answers = blocks
    install_demo(tmp_path)
    (tmp_path / "web.yaml").write_text(study)
    crawled = trial.command(*shlex.split(command)[1:])
    assert crawled.returncode == 0, crawled.stderr

    questions = [text for language, text in answers if language == "sql"]
    shown = [text for language, text in answers if language == "text"]
    assert len(questions) == 4
    assert all(len(sql.splitlines()) <= 10 for sql in questions)
    assert [trial.command("query", "web.yaml", sql).stdout for sql in questions] == shown
    assert (tmp_path / "data/web/waves/january/charts/path_ranks-1.svg").exists()

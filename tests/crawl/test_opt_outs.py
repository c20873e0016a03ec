import pytest

from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.policy.urls import parse


@pytest.mark.parametrize(("text", "warnings"), [("", 1), ("# a.test\n\n", 1), ("a.test", 0)])
def test_a_wave_warns_once_of_a_file_without_entries(study, caplog, text, warnings):
    trial = study(["gone.test"], politeness={"opt_out": "out.txt"})
    (trial.folder / "out.txt").write_text(text)
    trial.crawl()
    assert caplog.text.count("out.txt (politeness.opt_out) has no entries") == warnings


def test_a_file_that_is_emptied_during_a_pass_is_warned_of_and_still_holds(tmp_path, caplog):
    (file := tmp_path / "out.txt").write_text("a.test")
    opt_outs = OptOuts(file)
    file.write_text("")
    opt_outs.refresh()
    opt_outs.refresh()
    assert caplog.text.count("has no entries") == 1
    assert opt_outs.covers(parse("https://a.test/"))

from pathlib import Path

import pytest

from crawl_pipeline.demo.answers import page
from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.stages.seed_list import begin_pilot
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import read_start
from tests.seeds.test_formats import workbook
from tests.trial import seed_list


@pytest.mark.parametrize("repin", [False, True])
def test_a_list_that_an_earlier_reader_pinned_keeps_its_entries_until_its_file_changes(web, study, repin):
    web.site("a.test", {"*": page("hello")})
    lines = ["http://a.test/", "http://a.test/1; http://a.test/2", "http://a.test/3"]
    trial = study(lines)
    trial.configure(seeds={"source": "seeds.txt", "repin": repin})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("crawl_pipeline.seeds.cells.addresses_in", lambda cell: [cell])
        first = trial.crawl("w1")
    assert trial.crawl("w2").reason_by_url() == first.reason_by_url() == dict.fromkeys(lines, "ok")
    begin_pilot(context := trial.context(), pilot := f"{layout.PILOT_PREFIX}1", 10)
    assert read_start(context.store, pilot).seeds.rows == 3

    trial.write_seeds([*lines, "# edited"])
    if repin:
        assert trial.crawl("w3").reasons() == {"ok": 4}
    else:
        with pytest.raises(BadInput, match=r"3 entries(.|\n)*4 entries"):
            trial.crawl("w3")


def test_another_sheet_is_another_list(study):
    trial = study([])
    (trial.folder / "list.xlsx").write_bytes(workbook(News=[["a.test"]], Shops=[["b.test"]]))
    trial.configure(seeds={"source": "list.xlsx", "sheet": "News"})
    assert b"We read its sheet `News`" in trial.crawl("w1").read("methods.md")
    trial.configure(seeds={"sheet": "Shops"})
    with pytest.raises(BadInput, match="has changed"):
        seed_list(trial.context(), "w2")


HARM = {
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-20]),
    "emptied": lambda file: file.write_bytes(b""),
    "zeroed": lambda file: file.write_bytes(b"PAR1" + bytes(200) + file.read_bytes()[204:]),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("how", HARM)
def test_damaged_entries_are_named_and_repinning_mends_them(study, how):
    trial = study(["http://a.test/", "http://b.test/; http://c.test/", "http://d.test/"])
    seed_list(context := trial.context(), "w1")
    folder = layout.pinned_list(read_start(context.store, "w1").seeds.fingerprint)
    HARM[how](Path(context.store.location(f"{folder}/entries.parquet")))
    with pytest.raises(OwnFault, match=r"entries\.parquet is (damaged.*repin|missing)"):
        seed_list(trial.context(), "w2")
    trial.configure(seeds={"source": "seeds.txt", "repin": True})
    seed_list(trial.context(), "w2")
    trial.configure(seeds={"repin": False})
    seed_list(trial.context(), "w3")
    assert read_start(context.store, "w3").seeds.rows == 4

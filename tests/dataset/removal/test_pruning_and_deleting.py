import random
import shutil
import threading
import zipfile

import pytest

from crawl_pipeline.api import open_study
from crawl_pipeline.demo.answers import page
from crawl_pipeline.errors import BadInput, Busy, OwnFault
from crawl_pipeline.stages import removing
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.storage.wave.commands import running_command
from tests.dataset.removal.studies import WAVES, crawled, delete, forget, holding, prune, stored
from tests.trial import first_pass, seed_list, wait_until


def bodies(trial, wave):
    return sorted((capture.url, capture.content) for capture in open_study(trial.file).wave(wave).captures())


@pytest.mark.parametrize("remove", [prune, delete])
def test_later_waves_take_over_what_their_revisits_need(web, study, remove):
    trial = crawled(study, web)
    before = {wave: bodies(trial, wave) for wave in WAVES}
    for gone, heir in (("w1", "w2"), ("w2", "w3")):
        assert remove(trial, gone).handed_on > 0
        assert not [key for key in stored(trial) if key.startswith((f"waves/{gone}/warc", "work/", "history/"))]
        for wave in WAVES[WAVES.index(heir) :]:
            assert trial.wave(wave).problems() == [] and bodies(trial, wave) == before[wave]
            assert trial.wave(wave).row("http://kept.test/tagged")["revisit_of"] == heir
    pointed, given = (each.in_words("w3") for each in trial.wave("w3").manifest.removals)
    assert "are now in another wave" in pointed and "this wave took over" in given
    assert len(holding(stored(trial), "<p>a tagged page")) == 1
    later = trial.crawl("w4")
    assert later.row("http://kept.test/tagged")["revisit_of"] == "w3" and later.problems() == []


def test_a_pruned_wave_is_verified_queried_and_compared(web, study):
    trial = crawled(study, web, analysed=False, extract=False)
    api = open_study(trial.file)

    def everything():
        return {name: sorted(map(str, api.table(name).collect().rows())) for name in api.wave("w2").tables}

    before, compared = everything(), api.compare("w2", "w3").summary()
    assert "'empty'" in str(before["seed_paths"]) and "# public" in str(before["robots"]) and not compared["changed"]
    prune(trial, "w3")
    prune(trial, "w2")
    assert everything() == before and api.compare("w2", "w3").summary() == compared
    assert trial.wave("w2").problems() == [] and "not affect" in trial.command("compare", trial.file, "w2", "w3").stdout

    anew = api.compare("w1", "w3").summary()
    assert (anew["changed"], anew["unread"], anew["records_read"]) == (1, 1, 0)
    assert "not be looked at: 1." in trial.command("compare", trial.file, "w1", "w3").stdout
    for read in (lambda wave: wave.body("http://kept.test/"), lambda wave: list(wave.captures())):
        with pytest.raises(BadInput, match="w2 has been pruned"):
            read(api.wave("w2"))
    for command in (["extract"], ["export", "-o", "w.wacz"]):
        assert "w3 has been pruned" in trial.command(command[0], "study.yaml", *command[1:]).stderr
    later = trial.crawl("w4")
    assert later.row("http://kept.test/tagged")["revisit_of"] == "w1" and later.problems() == []

    delete(trial, "w1")
    again = api.compare("w2", "w3").summary()
    assert (again["changed"], again["unread"], again["panel"]["waves"]) == (0, 0, ["w2", "w3"])


@pytest.mark.slow
def test_the_commands_say_what_goes_and_can_be_repeated(web, study):
    trial = crawled(study, web, analysed=True)
    before = stored(trial)
    for command in ("prune", "delete"):
        refused = trial.command(command, "study.yaml", "--wave", "w1")
        assert refused.returncode == 2 and "Wave w2 is first given" in refused.stdout and stored(trial) == before
    assert "Its waves are: w1, w2, w3" in trial.command("delete", "study.yaml", "--wave", "w9", "--yes").stderr
    for command, wave in [("delete", "w1")] * 2 + [("prune", "w2")] * 2:
        assert f"Wave {wave} was {command}d on" in trial.command(command, "study.yaml", "--wave", wave, "--yes").stdout
    assert not [key for key in stored(trial) if "w1" in key]
    said = trial.command("report", "study.yaml").stdout
    assert "Wave w1 was deleted" in said and "Wave w2 was pruned" in said

    (trial.folder / "mine.py").write_text("def words(capture):\n    return {'n': 1}\n")
    result = trial.command("analyse", "study.yaml", "--all")
    assert result.returncode == 0 and "words stays as it is in wave w2" in result.stderr
    assert trial.command("run", "study.yaml", "--wave", "w2").returncode == 0
    assert trial.command("export", "study.yaml", "-o", "w3.wacz").returncode == 0
    package = zipfile.ZipFile(trial.folder / "w3.wacz")
    assert len(holding({name: package.read(name) for name in package.namelist()}, "<p>a tagged page")) == 1


def test_with_the_last_wave_gone_the_list_and_shards_are_free_but_a_site_stays_forgotten(web, study):
    trial = crawled(study, web, WAVES[:1])
    forget(trial, "owner.test")
    seed_list(trial.context(), "botched")
    first_pass(trial.context(), "botched", 0)
    delete(trial, "botched")
    trial.write_seeds(["http://owner.test/", "http://kept.test/"])
    trial.configure(shards=3)
    with pytest.raises(BadInput, match="shards is 3"):
        seed_list(trial.context(), "w2")
    delete(trial, "w1")
    assert list(stored(trial)) == ["removals.json"]
    assert trial.crawl("w1").row("http://owner.test/")["reason"] == "opted_out" and not trial.wave().manifest.removals


def test_only_a_wave_that_would_be_disturbed_stands_in_the_way(web, study):
    trial = crawled(study, web, WAVES[:2], shards=1)
    seed_list(context := trial.context(), "w3")
    with pytest.raises(Busy, match="wave w3 is unfinished, and its revisits may refer to records of wave w1"):
        prune(trial, "w1")
    running = running_command(context.store, context.machine, "w3", current_setup(context.study))
    with running, pytest.raises(Busy, match="wave w3 is running"):
        delete(trial, "w3")
    delete(trial, "w3")
    trial.configure(revisit=False)
    seed_list(trial.context(), "w3")
    with pytest.raises(Busy, match="asks again for the pages that wave w1 found"):
        delete(trial, "w1")
    prune(trial, "w1")
    assert trial.crawl("w3").problems() == trial.wave("w2").problems() == []


def test_a_stopped_wave_can_be_deleted_however_damaged(web, study):
    trial = study(["http://gone.test/"])
    trial.crawl()
    before = set(stored(trial))
    seed_list(context := trial.context(), "w2")
    with running_command(context.store, context.machine, "w2", current_setup(context.study)):
        first_pass(context, "w2", 0)
    for file in (trial.folder / "data/trial/work/w2").rglob("*.json"):
        file.write_text("{")
    delete(trial, "w2")
    assert set(stored(trial)) - before == {"removals.json"} and trial.crawl("w2").problems() == []


def test_a_wave_waits_for_a_removal_and_a_second_removal_is_refused(web, study, caplog):
    trial = crawled(study, web, WAVES[:1], shards=1)
    wave = threading.Thread(target=seed_list, args=(trial.context(), "w2"))
    with removing._owning(trial.context()):
        wave.start()
        wait_until(lambda: "Waiting for a `forget`" in caplog.text)
        with pytest.raises(Busy, match="is removing something"):
            prune(trial, "w1")
        assert not [key for key in stored(trial) if "w2" in key]
    wave.join()
    assert "work/w2/wave.json" in stored(trial)


def test_an_archive_that_was_removed_by_hand_is_pruned_once_nothing_needs_it(web, study):
    trial = crawled(study, web, WAVES[:2], shards=1)
    shutil.rmtree(trial.wave("w1").folder / "warc")
    with pytest.raises(OwnFault, match="first prune the waves that need its records: w2"):
        prune(trial, "w1")
    prune(trial, "w2")
    prune(trial, "w1")
    assert trial.wave("w1").problems() == [] and open_study(trial.file).query("FROM robots").height == 10


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_waves_and_removals_leaves_every_body_as_it_was_fetched(web, study, seed):
    draw, hosts = random.Random(seed), [f"site{number}.test" for number in range(5)]
    trial, texts, fetched = study([f"http://{host}/" for host in hosts], revisit=True), {}, {}
    for step in range(12):
        action = draw.choice([None, None, prune, delete, forget]) if len(fetched) > 1 else None
        if action is forget:
            forget(trial, host := draw.choice(hosts))
            fetched = {wave: [each for each in had if host not in each[0]] for wave, had in fetched.items()}
        elif action:
            action(trial, wave := draw.choice(sorted(fetched)))
            del fetched[wave]
        else:
            for host in hosts:
                texts[host] = f"{host} at {step}" if draw.random() < 0.3 or host not in texts else texts[host]
                web.site(host, {"/": page(texts[host])})
            name = next(
                name for name in map("w{}".format, range(99)) if f"waves/{name}/manifest.json" not in stored(trial)
            )
            trial.crawl(name)
            fetched[name] = bodies(trial, name)
            assert all(texts[url.split("/")[2]].encode() in body for url, body in fetched[name])
        assert {wave: bodies(trial, wave) for wave in fetched} == fetched
    assert not [problem for wave in open_study(trial.file).waves() for problem in trial.wave(wave.name).problems()]

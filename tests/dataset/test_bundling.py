import json
import re
import socket
import subprocess

import pytest
import yaml

from crawl_pipeline.api import open_study
from crawl_pipeline.dataset.bundle.bundling import write_bundle
from crawl_pipeline.demo.answers import reply
from crawl_pipeline.errors import BadInput, Busy, OwnFault
from crawl_pipeline.stages.analyses import analyse_wave
from crawl_pipeline.stages.environment import current_setup
from crawl_pipeline.storage.wave.lease import own
from crawl_pipeline.study import load_study
from tests.dataset.removal.studies import ON_DISK_AND_S3, SEEDS, crawled, forget, holding, prune
from tests.formats import sample
from tests.formats.test_stored_versions import unpack
from tests.trial import Trial, seed_list, wave_comparison

SECRETS = (
    "cookie-value",
    "header-secret",
    "list-password",
    "hook-secret",
    "asked-us.test",
    "PRIVATE KEY",
    "our-server",
)
ROWS = """
SELECT wave, url, reason, content_digest FROM outcomes UNION ALL SELECT wave, path, result, seed_row FROM seed_paths
UNION ALL SELECT wave, url, change, text_changed FROM changes UNION ALL SELECT wave, name, hop_url, NULL FROM headers
ORDER BY ALL
"""


def bundled(trial, folder, **options):
    """The bundle as a `Trial`, unpacked somewhere else."""
    context = trial.context()
    write_bundle(
        context.study, context.store, folder.with_name("made"), **{"with_content": False} | options, tell=print
    )
    copy = Trial.__new__(Trial)
    copy.folder, copy.file, copy._started = folder.with_name("made").rename(folder), folder / "study.yaml", []
    return copy


def files_of(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@ON_DISK_AND_S3
def test_a_bundle_gives_nothing_away_and_the_study_can_be_read_and_repeated(
    web, study, store_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(socket, "gethostname", lambda: "our-server")
    trial = crawled(study, web, (), store=store_url, fetch={"headers": {"X-Api-Key": "header-secret"}})
    web.site("cookies.test", {"*": reply('<a href="/on">on</a>', set_cookie="id=cookie-value; Secure")})
    (trial.folder / "seeds.txt").write_text("url,topic\n" + "".join(f"{url},\n" for url in SEEDS))
    with (trial.folder / "seeds.txt").open("a") as seeds:
        seeds.write("http://me:list-password@cookies.test/,=bees\n")
    (trial.folder / "opt-outs.txt").write_text("asked-us.test\n")
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/helper.py").write_text("LONG = 100\n")
    (tmp_path / "lab/mine.py").write_text(
        "import helper\ndef size(page):\n    assert 'fails' not in page.url, page.text + __file__\n"
        "    return {'is_long': len(page.content) > helper.LONG}\n"
    )
    trial.configure(analyses={"sizes": f"{tmp_path}/lab/mine.py:size"}, politeness={"opt_out": "opt-outs.txt"})
    trial.configure(monitoring={"webhook": "https://hooks.test/hook-secret"}, schedule="@monthly")
    seed_list(context := trial.context(), "w1")
    dying = own(context.store, context.machine, "w1", "shard-0", command=None, setup=current_setup(context.study))
    with pytest.raises(OwnFault), dying:
        raise OwnFault(f"Cannot write {tmp_path}/a_b: our-server:12 took it.")
    for wave in ("w1", "w2", "w3"):
        trial.crawl(wave)
        wave_comparison(context, wave)
        analyse_wave(context, wave, "sizes", print)
    assert b"our-server:12" in trial.wave("w1").read("report.html")
    prune(trial, "w1")
    forget(trial, "notowner.test")
    with trial.context().study.network.ca_bundle.open("a") as authorities:
        authorities.write("-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n")
    original = open_study(trial.file)

    for with_content in (True, False):
        copy = bundled(trial, tmp_path / f"content-{with_content}", with_content=with_content)
        files, api = files_of(copy.folder), open_study(copy.file)
        assert [found for secret in (*SECRETS, str(tmp_path), store_url) for found in holding(files, secret)] == []
        assert bool(holding(files, "PRIVATE ")) == bool(holding(files, "# public")) == with_content
        assert [copy.wave(wave).problems() for wave in ("w1", "w2", "w3")] == [[]] * 3
        subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=copy.folder, check=True)
        assert api.query(ROWS).equals(original.query(ROWS)) and api.query("FROM sizes").equals(
            original.query("FROM sizes")
        )
        assert api.query("SELECT DISTINCT value FROM headers WHERE name = 'set-cookie' ORDER BY 1").rows() == [
            ("id=",),
            ("id=; Secure",),
        ]
        assert api.compare("w2", "w3").summary()["unread"] == 0
        if with_content:
            ours, theirs = ({page.url: page.content for page in each.wave("w3").captures()} for each in (original, api))
            assert ours == theirs and b"tagged" in theirs["http://kept.test/tagged"]

    assert "http://cookies.test/,'=bees" in (copy.folder / "seeds.csv").read_text()
    assert "`fetch.headers.X-Api-Key`" in (copy.folder / "README.md").read_text()
    (touched,) = re.findall(r'"(SELECT DISTINCT url .*)"', (copy.folder / "README.md").read_text())
    assert "http://notowner.test/" in api.query(touched)["url"]
    again = copy.crawl("again")
    assert again.manifest.seeds.fingerprint == trial.wave("w3").manifest.seeds.fingerprint and again.problems() == []
    theirs, ours = analyse_wave(copy.context(), "again", "sizes", print), analyse_wave(context, "w3", "sizes", print)
    assert theirs.instrument == ours.instrument and theirs.rows


def test_the_waves_of_release_1_0_can_be_bundled(web, study, tmp_path):
    sample.populate(web)
    trial = unpack("version-1", study(sample.SEEDS, **sample.SETTINGS))
    host = (wave := trial.crawl("halfway")).manifest.environment["host"]
    stored_at = trial.wave("finished").manifest.attrition["path"].partition("/data/")[0]
    copy = bundled(trial, tmp_path / "artefact", with_content=True)
    assert not [
        found for words in (f"{host}:", f">{host}<", stored_at) for found in holding(files_of(copy.folder), words)
    ]
    assert copy.wave("finished").problems() == copy.wave("halfway").problems() == []
    assert copy.wave("halfway").reason_by_url() == wave.reason_by_url()


@pytest.mark.parametrize("file", ["lib/score.py", "../score.py"])
def test_a_repeat_has_the_same_settings_wherever_the_focus_function_was(web, study, tmp_path, file):
    trial = study(["http://gone.test/"], mode="site")
    (trial.folder / file).parent.mkdir(exist_ok=True)
    (trial.folder / file).write_text("def score(url, link_text, page_text):\n    return 1\n")
    trial.configure(focus={"function": f"{file}:score"})
    trial.crawl()
    copy = bundled(trial, tmp_path / "artefact")
    assert copy.crawl("again").manifest.settings == copy.wave().manifest.settings


def test_a_folder_in_use_is_refused_and_a_failure_leaves_nothing(web, study, tmp_path):
    trial = crawled(study, web, ["w1"], mode="list", shards=1)
    for folder, why in ((trial.folder, "exists already"), (trial.folder / "data/trial/x", "inside the study's store")):
        assert why in trial.command("bundle", "study.yaml", "-o", folder).stderr
    (trial.wave().folder / "methods.md").write_text("changed")
    before = set(tmp_path.iterdir())
    with pytest.raises(OwnFault, match=r"methods\.md is damaged"):
        bundled(trial, tmp_path / "artefact")
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("site", ["owner.test", "kept.test"])
def test_no_bundle_is_made_across_a_removal(web, study, tmp_path, site):
    """One site is in a wave that has been copied by then, and the other in one that has not."""
    trial = study(["http://owner.test/"])
    trial.configure(seeds={"source": "seeds.txt", "repin": True})
    trial.crawl("w1")
    trial.write_seeds(["http://kept.test/"])
    trial.crawl("w2")
    context, folder = trial.context(), tmp_path / "artefact"
    with pytest.raises(Busy, match="has changed the study meanwhile"):
        write_bundle(
            context.study,
            context.store,
            folder,
            with_content=True,
            tell=lambda said: "w2" in said and forget(trial, site),
        )
    assert not folder.exists()


def test_the_settings_in_a_manifest_load_as_a_study(web, study, caplog):
    trial = crawled(study, web, (), mode="list", paths=[{"path": "/ads.txt", "at": "site"}], shards=1)
    (trial.folder / "score.py").write_text("def score(url, link_text, page_text):\n    return 1\n")
    trial.configure(
        focus={"function": "score.py:score"}, mode="site", fetch={"headers": {"X-Token": "t", "X-Lab": "l"}}
    )
    manifest = json.loads(trial.crawl().read("manifest.json"))
    recorded = manifest["settings"] | manifest["setups"][0]["operating"]
    trial.file.write_text(json.dumps({"name": "again", "seeds": "seeds.txt", **recorded}))
    assert load_study(trial.file).measurement_settings() == manifest["settings"] | {"fetch.headers": {"X-Lab": "l"}}
    assert "fetch.headers.X-Token is not sent" in caplog.text
    trial.file.write_text(
        yaml.safe_dump({"name": "again", "seeds": "seeds.txt", "fetch": {"timeout": "1s"}, **recorded})
    )
    with pytest.raises(BadInput, match=r"sets fetch\.timeout twice"):
        load_study(trial.file)

"""Each kind of damage to a finished wave is found, and named by its file."""

import gzip
import hashlib
import json
import shutil

import polars as pl
import pytest

from crawl_pipeline.cli import finished
from crawl_pipeline.demo.answers import page
from crawl_pipeline.errors import CrawlPipelineError
from tests.trial import Trial
from tests.web import Web

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n"


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    with Web() as web:
        web.site("a.test", {"/": page("the first page")})
        web.site("b.test", {"/": CHUNKED})
        trial = Trial(tmp_path_factory.mktemp("crawled"), web, ["https://a.test/", "http://b.test/", "gone.test"])
        trial.crawl()
    return trial


class Copy:
    """A copy of the wave, to damage."""

    def __init__(self, trial, folder):
        shutil.copytree(trial.folder / "data", folder / "data")
        trial.configure(store=str(folder / "data"))
        self.trial, self.folder = trial, trial.wave().folder

    def file(self, pattern):
        (path,) = self.folder.glob(pattern)
        return path

    def name(self, pattern):
        return self.file(pattern).relative_to(self.folder).as_posix()

    def edit(self, table, change):
        path = self.file(f"{table}/*")
        change(pl.read_parquet(path)).write_parquet(path)

    def vouch(self):
        """Bring the manifest in line, as a bug in the crawler would have: the checksums then show nothing."""
        manifest = json.loads((self.folder / "manifest.json").read_bytes())
        manifest["files"] = [file for file in manifest["files"] if (self.folder / file["path"]).exists()]
        for file in manifest["files"]:
            data = (self.folder / file["path"]).read_bytes()
            file |= {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        (self.folder / "manifest.json").write_text(json.dumps(manifest))

    def problems(self):
        return [f"{problem.path}: {problem.what}" for problem in self.trial.wave().problems()]


@pytest.fixture
def copy(crawled, tmp_path):
    return Copy(crawled, tmp_path)


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def test_a_whole_wave_passes_chunked_bodies_and_all(copy, capsys):
    finished.verify(copy.trial.file)
    assert "Wave w1 is whole" in capsys.readouterr().out


@pytest.mark.parametrize("pattern", ["warc/*", "outcomes/*", "index/*", "cdxj/*", "attrition.json", "report.html"])
@pytest.mark.parametrize(("damage", "said"), [(None, "missing"), (flip, "SHA-256"), (lambda data: data[:-9], "bytes")])
def test_a_lost_flipped_or_cut_file_is_named_alone(copy, pattern, damage, said):
    path, name = copy.file(pattern), copy.name(pattern)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    (problem,) = copy.problems()
    assert problem.startswith(f"{name}: ") and said in problem


def test_the_command_names_every_bad_file_and_fails(copy, capsys):
    (copy.folder / "outcomes" / "stray\x1b[2J.parquet").write_bytes(b"")
    (copy.folder / "methods.md").unlink()
    with pytest.raises(CrawlPipelineError, match="fails verification") as raised:
        finished.verify(copy.trial.file)
    assert raised.value.exit_status == 1
    assert capsys.readouterr().out == "methods.md: missing\noutcomes/stray\\x1b[2J.parquet: not in the manifest\n"


def test_a_damaged_manifest_is_named(copy):
    (copy.folder / "manifest.json").write_text('{"files": [')
    with pytest.raises(CrawlPipelineError, match=r"w1/manifest\.json is damaged"):
        finished.verify(copy.trial.file)


@pytest.mark.parametrize(
    ("table", "change", "named", "said"),
    [
        ("outcomes", lambda rows: rows.filter(pl.col("seed_row") != 2), "outcomes", "2 of 3 seeds"),
        ("outcomes", lambda rows: pl.concat([rows, rows.head(1)]), "outcomes", "have 4 outcomes"),
        ("outcomes", lambda rows: rows.with_columns(pl.col("warc_record_offset") + 1), "warc/*", "not in the index"),
        ("outcomes", lambda rows: rows.with_columns(content_digest=pl.lit("A")), "warc/*", "not in the index"),
        ("outcomes", lambda rows: rows.with_columns(warc_filename=pl.lit(None, pl.String)), "outcomes", "no record"),
        ("outcomes", lambda rows: rows.with_columns(reason=pl.lit("ok")), "attrition.json", "counts by reason"),
        ("attempts", lambda rows: rows.head(2), "attempts", "2 rows, but the outcomes count 3"),
        ("index", lambda rows: rows.filter(pl.col("role") != "robots"), "warc/*", "not as the index says"),
        ("hops", lambda rows: rows.filter(pl.col("seed_row") != 2), "hops", "1 responses in `headers` have no row"),
        ("hops", lambda rows: pl.concat([rows, rows.head(1)]), "hops", "1 rows repeat"),
        ("certificates", lambda rows: rows.clear(), "certificates", "1 that a chain in `hops` names"),
        ("certificates", lambda rows: pl.concat([rows, rows]), "certificates", "1 rows repeat"),
        ("certificates", lambda rows: rows.with_columns(der=pl.lit(b"other")), "certificates", "not that of"),
        ("dns", lambda rows: pl.concat([rows, rows]), "dns", "2 rows repeat"),
        ("index", lambda rows: rows.head(1), "cdxj/*", "4 lines, but the index has 1"),
        ("index", lambda rows: pl.concat([rows, rows.sort("warc_record_offset").tail(1)]), "warc/*", "does not hold"),
    ],
)
def test_tables_that_disagree_are_found_despite_good_checksums(copy, table, change, named, said):
    copy.edit(table, change)
    copy.vouch()
    assert [problem for problem in copy.problems() if problem.startswith(f"{copy.name(named)}: ") and said in problem]


@pytest.mark.parametrize(
    ("pattern", "said"), [("warc/*", "not readable as WARC"), ("headers/*", "not readable as Parquet")]
)
def test_a_file_of_another_format_is_named(copy, pattern, said):
    copy.file(pattern).write_bytes(b"something else entirely\n" * 9)
    copy.vouch()
    (problem,) = copy.problems()
    assert problem.startswith(f"{copy.name(pattern)}: {said}")


def test_a_warc_file_that_the_manifest_forgot_is_named(copy):
    name = copy.name("warc/*")
    copy.file("warc/*").unlink()
    copy.vouch()
    assert copy.problems() == [f"{name}: rows point at it, but the manifest does not list it"]


def test_a_record_whose_content_changed_is_found_by_its_digest(copy):
    path = copy.file("warc/*")
    last = pl.read_parquet(copy.file("index/*")).sort("warc_record_offset").row(-1, named=True)
    start, data = last["warc_record_offset"], path.read_bytes()
    end = start + last["warc_record_length"]
    member = gzip.compress(gzip.decompress(data[start:end]).replace(b"200 OK", b"200 ok"))
    path.write_bytes(data[:start] + member + data[end:])
    length = pl.when(warc_record_offset=start).then(len(member)).otherwise("warc_record_length")
    for table in ("index", "outcomes"):
        copy.edit(table, lambda rows: rows.with_columns(warc_record_length=length))
    copy.vouch()
    assert copy.problems() == [f"{copy.name('warc/*')}: the record at offset {start} has a wrong block digest"]


def test_a_revisit_needs_its_original(copy):
    name = copy.name("warc/*")
    place = {"original_filename": "warc_filename", "original_offset": "warc_record_offset"}
    place |= {"original_length": "warc_record_length", "original_wave": pl.lit("w0")}
    copy.edit("index", lambda rows: rows.with_columns(**place))
    copy.vouch()
    broken = [f"../w0/{name}: revisit records need an original in it that is missing or damaged"]
    assert copy.problems() == broken
    shutil.copytree(copy.folder / "warc", copy.folder.with_name("w0") / "warc")
    assert copy.problems() == []
    (copy.folder.with_name("w0") / name).write_bytes(b"\0" * 9000)
    assert copy.problems() == broken

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.errors import BadInput
from crawl_pipeline.study import load_study
from crawl_pipeline.study.discovery import study_files
from crawl_pipeline.study.values import parse_duration, parse_size, write_duration, write_size

REQUIRED = "name: top\ncontact: mailto:lab@example.org\nseeds: list.csv\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "study.yaml").write_text(text, encoding)
        return load_study(tmp_path / "study.yaml")

    return load


def test_defaults_and_paths_that_start_at_the_study_file(load, tmp_path):
    study = load(REQUIRED + "schedule: null\npoliteness:\n")
    assert (study.seeds.source, study.store) == (str(tmp_path / "list.csv"), str(tmp_path / "data"))
    assert (study.politeness.delay, study.fetch.max_body, study.retry.wait, study.extract) == (1, 10**7, 60, False)
    assert load(REQUIRED + "mode: site").extract and not load(REQUIRED + "mode: site\nextract: false").extract


def test_a_tilde_is_the_home_folder_or_else_part_of_the_name(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    study = load(REQUIRED.replace("list.csv", "~list.csv") + "store: ~/data")
    assert (study.seeds.source, study.store) == (str(tmp_path / "~list.csv"), str(tmp_path / "home/data"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows_are_found_and_read(load, tmp_path, encoding):
    assert load(f"# étude\n{REQUIRED}".replace("\n", "\r\n"), encoding).name == "top"
    assert study_files([tmp_path]) == [tmp_path / "study.yaml"]


@pytest.mark.parametrize(
    ("text", "encoding", "line"),
    [
        (REQUIRED + "vantage: 'lab #1, Zürich'", "cp1252", 4),
        (REQUIRED.replace("list", "список"), "cp1251", 3),
        (REQUIRED.replace(" ", "\xa0", 1), "cp1252", 1),
        (REQUIRED, "utf-16-le", 1),
    ],
)
def test_an_undecodable_setting_is_refused_with_its_line(load, text, encoding, line):
    with pytest.raises(BadInput, match=f"[Ll]ine {line} holds bytes that are not UTF-8"):
        load(text, encoding)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REQUIRED + "politeness: {dealy: 1s}", r"politeness\.dealy: unknown key\. Did you mean politeness\.delay\?"),
        (REQUIRED + "timeout: 5s", r"Did you mean fetch\.timeout\?"),
        (REQUIRED + "fetch: {timeout: 30}", r"fetch\.timeout: write a number and a unit"),
        (REQUIRED + "fetch: {max_body: 10 apples}", r"fetch\.max_body: .*10MB"),
        (REQUIRED + "shards: 0", "shards: should be greater than or equal to 1"),
        (REQUIRED + "mode: sites", "mode: should be 'list', 'site' or 'feed'"),
        (REQUIRED + "retry: 3", r"retry: this holds further keys"),
        (REQUIRED + "name: again", "line 4 .* name is set twice"),
        (REQUIRED + "fetch:\n\ttimeout: 1s", "spaces, not tabs"),
        (REQUIRED + "paths: [//other.test/]", "must start with one '/'"),
        (REQUIRED + 'fetch: {headers: {X-A: "a\\r\\nb: c"}}', "must be one line"),
        (REQUIRED + "network: {proxy: 'http://u:${UNSET_SECRET}@p.test'}", "UNSET_SECRET is not set"),
        (REQUIRED + "store: gs://bucket", "a folder, or s3://"),
        (REQUIRED + "paths: &a [/a]\nvantage: *a", "in quotes"),
        (REQUIRED.replace("top", "../up"), "name: use 1 to 64"),
        (REQUIRED.replace("mailto:", ""), "contact: give an https:// page"),
        ("name: top", "contact: required. Add a line like"),
        ("1,example.org\n2,example.com\n", "is not a study"),
        ("#" * 4_000_001, "larger than 4 MB"),
    ],
    ids=lambda value: value[-25:],
)
def test_errors_name_the_key_and_the_fix(load, text, message):
    with pytest.raises(BadInput, match=message):
        load(text)


def test_secrets_are_neither_recorded_nor_echoed(load):
    study = load(
        REQUIRED + "network: {proxy: 'http://u:hunter2@p.test:3128'}\nfetch: {headers: {Authorization: hunter2}}"
    )
    assert "hunter2" not in f"{study!r} {study.measurement_settings()} {study.operating_settings()}"
    assert study.operating_settings()["network.proxy"] == "http://p.test:3128"
    with pytest.raises(BadInput) as refusal:
        load(REQUIRED + "network: {proxy: 'socks5://u:hunter2@p.test'}")
    assert "hunter2" not in str(refusal.value)


@given(st.integers(0, 10**9))
def test_durations_and_sizes_read_back_as_written(number):
    for seconds in (number / 1000, number / 10**12):
        assert parse_duration(write_duration(seconds)) == pytest.approx(seconds, abs=0, rel=1e-9)
    assert parse_size(write_size(number)) == number


def test_what_pasting_leaves_behind_is_named(load):
    with pytest.raises(BadInput, match="Remove the lines of ```"):
        load(f"```yaml\n{REQUIRED}```\n")
    with pytest.raises(BadInput, match="Line 1 has a no-break space"):
        load(REQUIRED.replace(" ", "\N{NO-BREAK SPACE}", 1))


def test_a_study_given_by_its_name_or_folder_is_pointed_to(load, tmp_path):
    load(REQUIRED)
    for given_as in (tmp_path, tmp_path / "study"):
        with pytest.raises(BadInput, match=r"Did you mean .*study\.yaml\?"):
            load_study(given_as)


@pytest.mark.parametrize("count", ["5,000", "5.000", "5 000", "5'000", "5000.0"])
def test_a_count_may_have_its_thousands_set_apart(load, count):
    study = load(REQUIRED.replace("list.csv", f"\n  source: list.csv\n  top: {count}\n  sample: {count}"))
    assert (study.seeds.top, study.seeds.sample.size) == (5000, 5000)


def test_a_fraction_keeps_its_point(load):
    study = load(REQUIRED + "retry: {timeout_factor: 1.500}\nprices: {machine_hour: 2.000}")
    assert (study.retry.timeout_factor, study.prices.machine_hour) == (1.5, 2)


@pytest.mark.parametrize("line", ["limits: {pages_per_site: 5,000, depth: 3}", "retry: {timeout_factor: 1,5}"])
def test_a_comma_in_a_number_within_braces_is_refused(load, line):
    with pytest.raises(BadInput, match=r"line 4 .* the comma before \d+ ends the value"):
        load(REQUIRED + line)

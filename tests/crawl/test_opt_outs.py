import pytest

from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.errors import BadInput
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    (file := tmp_path / "out.txt").write_bytes("bücher.test\r\nhttps://a.test/privé/\r\n".encode(encoding))
    covers = OptOuts(file).covers
    assert covers(parse("http://bücher.test/")) and covers(parse("http://a.test/privé/1"))
    assert not covers(parse("http://a.test/"))


def test_an_undecodable_comment_is_harmless(tmp_path):
    (file := tmp_path / "out.txt").write_bytes("# по почте\na.test # просили\n".encode("cp1251"))
    assert OptOuts(file).covers(parse("https://a.test/"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("пример.рф".encode("cp1251"), "bytes that are not UTF-8"),
        ("https://b.test/privé/".encode("cp1252"), "bytes that are not UTF-8"),
        ("https://b.test/x".encode("utf-16-le"), "bytes that are not UTF-8"),
        ("https://b.test/priv\ufffd/".encode(), "bytes that are not UTF-8"),  # spoilt by an earlier save
        (b"not a domain", "'not a domain'. Write one domain"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(tmp_path, line, message):
    (file := tmp_path / "out.txt").write_bytes(b"# asked\r\na.test\r\n" + line)
    with pytest.raises(BadInput, match=f"Line 3 holds {message}"):
        OptOuts(file)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(("first", "line"), [("a.test\r\n", 2), ("a.test", 1)])
@pytest.mark.parametrize("appended", ["b.test", "late.test\n", "b.test\n", "\nb.org", "gov\n", "пример.рф\n"])
def test_utf_8_that_was_appended_to_utf_16_is_refused(tmp_path, encoding, first, line, appended):
    (file := tmp_path / "out.txt").write_bytes(f"\ufeff{first}".encode(encoding) + appended.encode())
    with pytest.raises(BadInput, match=f"Line {line} holds bytes that are not UTF-8"):
        OptOuts(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("domain", ["рф", "ЮЮЮ.test", "中央电视台.中国", "中央.cn"])
def test_domains_in_other_scripts(tmp_path, encoding, domain):
    (file := tmp_path / "out.txt").write_text(domain, encoding)
    assert OptOuts(file).covers(parse(f"https://a.{domain}/"))


def test_bad_lines_during_a_pass_undo_nothing_and_hold_nothing_up(tmp_path, caplog):
    (file := tmp_path / "out.txt").write_text("пример.рф\n", "utf-8")
    opt_outs = OptOuts(file)
    file.write_text("пример.рф\nnot a domain\nlate.test\n", "cp1251")
    opt_outs.refresh()
    assert opt_outs.covers(parse("https://пример.рф/")) and opt_outs.covers(parse("https://late.test/"))
    assert "Line 1 holds bytes that are not UTF-8" in caplog.text and "Line 2 holds 'not a domain'" in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "b.test\tMarch",
        "b.test,March",
        "https://b.test/members/,March",
        "https://b.test/members/;https://c.test/",
        "https://b.test/members/ asked in March",
        '"https://b.test/members/","March"',
        "'b.test'",
        "(b.test)",
        "`b.test`",
        "sep=,",
    ],
)
def test_a_line_that_would_cover_nothing_is_refused(tmp_path, line):
    (file := tmp_path / "out.txt").write_text(f"a.test\n{line}\n")
    with pytest.raises(BadInput, match=r"Line 2 holds .* any remark after ` #`"):
        OptOuts(file)


@pytest.mark.parametrize(
    ("line", "url"),
    [
        ('"https://b.test/@52.5,13.4"', "https://b.test/@52.5,13.4/map"),
        ("https://b.test/my%20files/  # March", "https://b.test/my files/1"),
        ('"b.test",,\n"",,', "https://b.test/"),
        ("b.test ;", "https://b.test/"),
        ("b.test.", "https://b.test/"),
        ("[2001:db8::1]", "https://[2001:db8::1]/"),
    ],
)
def test_entries_as_people_and_spreadsheets_write_them(tmp_path, line, url):
    (file := tmp_path / "out.txt").write_text(line)
    assert OptOuts(file).covers(parse(url)) and not OptOuts(file).covers(parse("https://c.test/"))


@pytest.mark.parametrize("prefix", ["/wiki/Paris,_Texas", "/my files/", "/a;v=1", "/@52.5,13.4"])
def test_a_prefix_that_may_hold_a_separator_is_read_whole_with_a_warning(tmp_path, caplog, prefix):
    (file := tmp_path / "out.txt").write_text(f'"https://a.test/1,2"\nhttps://b.test{prefix}\n')
    (opt_outs := OptOuts(file)).warn_of_doubts()
    assert opt_outs.covers(parse(f"https://b.test{prefix}x")) and not opt_outs.covers(
        parse("https://b.test/wiki/Paris")
    )
    assert f"Line 2 is read whole, as 'https://b.test{prefix}'" in caplog.text and "Line 1" not in caplog.text

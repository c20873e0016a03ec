import pytest

from crawl_pipeline.errors import BadInput
from crawl_pipeline.report.selection import describe, select_urls
from tests.report.synthetic import Synthetic


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    wave = Synthetic(tmp_path_factory.mktemp("selection"))
    wave.seed(("ok", 0), rank=1, url="https://a.test/", site="a.test", challenge="cloudflare")
    wave.seed(("timeout", 0), ("ok", 9), rank=2, url="http://[::1]:81/", final_url="https://a.test/x")
    wave.seed(("http_503", 0), rank=30, url="https://aXtest/", site="reason")
    wave.seed(("nxdomain", 0), url="https://b.a.test/")
    wave.seed(reason="not_attempted")
    wave.add("outcomes", url_id=6, kind="page", reason="ok", state="done", attempts=1)
    wave.add("pages", url_id=6, language="nl", duplicate_group="x")
    return wave.figures(closed=True).files


@pytest.mark.parametrize(
    ("query", "ids", "heading"),
    [
        ({}, [1, 2, 3, 4, 5, 6], "All URLs"),
        ({"kind": "seed", "state": "done"}, [1, 2], "Seeds whose state is done"),
        ({"reason": "http_503,nxdomain"}, [3, 4], "URLs with the reason http_503 or nxdomain"),
        ({"rank_to": "30", "rank_from": "2"}, [2, 3], "URLs from rank 2 and up to rank 30"),
        ({"reached_in": "2"}, [2], "URLs that were first reached in pass 2"),
        ({"recovered": "true"}, [2], "URLs that a retry recovered"),
        ({"left_open": "true"}, [3, 5], "URLs that a close left open"),
        ({"answered": "false", "kind": "seed"}, [4, 5], "Seeds that never answered"),
        ({"challenged": "true"}, [1], "URLs with a bot challenge"),
        ({"host": "a.test"}, [1, 2], "URLs that began or ended on a.test"),
        ({"host": "::1"}, [2], "URLs that began or ended on ::1"),
        ({"language": "nl", "kind": "page,feed"}, [6], "Pages and feeds in the language nl"),
        ({"site": "reason"}, [3], "URLs of the site reason"),
        ({"host": ".*|({0}"}, [], "URLs that began or ended on .*|({0}"),
    ],
)
def test_a_query_selects_its_urls_and_has_a_heading(files, query, ids, heading):
    assert sorted(select_urls(files, query).collect()["url_id"]) == ids
    assert describe(query) == heading


@pytest.mark.parametrize(
    "query",
    [
        *({"colour": "red"}, {"reason": "ok' OR 1=1"}, {"state": "pending"}, {"kind": "seed,"}, {"site": ""}),
        *({"rank_to": "1e3"}, {"rank_to": "9" * 19}, {"reached": "yes"}, {"hour": "3"}, {"scope": "\ud800"}),
    ],
    ids=ascii,
)
def test_a_bad_query_is_refused_by_its_key(files, query):
    for use in (describe, lambda query: select_urls(files, query)):
        with pytest.raises(BadInput, match=next(iter(query))):
            use(query)

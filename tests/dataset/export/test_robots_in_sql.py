import random

import duckdb
import pytest

from crawl_pipeline.dataset.export.robots_sql import MACROS
from crawl_pipeline.policy.robots import parse_robots
from crawl_pipeline.policy.urls import split

AGENTS = ["GPTBot", "gptbot/1.0", "GPTBot-2", "GPT", "*", "*", "*", "* x", "*bot", "*#", "", "other", "é"]
USERS = ["User-agent:", "user-agent: ", " USER_AGENT\t:\xa0", "useragent ", "User agent :"]
RULES = ["Allow: ", "allow:", "Disallow: ", "Disallow:", "\tdissalow ", "DISALLOW : ", "Crawl-delay: "]
NOISE = ["", "# Disallow: /", "Sitemap: /a", "Host: a", "Disallow", "Allowed: /", "<html>", "\ufeff", "x\vDisallow: /"]
IN_PATHS = [*"//aab?=$*.%_", "%61", "%2f", "%2A", "%24", "%25", "%3D", "%C3%A9", "%c3", "%FF", "%e2%82", "index.html"]
IN_RULES = [*IN_PATHS, *"**$é #\0\f\u2028[\\'", "http://", "%00", "%0A"]


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as database:
        database.execute(MACROS)
        yield database


def made_up(draw):
    """Returns a file, and a path of which its rules are often near misses."""
    pieces = ["/", *draw.choices(IN_PATHS, k=draw.randrange(5))]

    def line():
        start = [draw.choice(IN_RULES) if draw.random() < 0.15 else piece for piece in pieces[: draw.randrange(7)]]
        rule = draw.choice(RULES) + "".join(start) + draw.choice(["", "", "", "$", "*", " ", "index.html"])
        return draw.choices([draw.choice(USERS) + draw.choice(AGENTS), rule, draw.choice(NOISE)], [3, 6, 1])[0]

    lines = [line() + draw.choice(["\n", "\r\n", "\r"]) for _ in range(draw.randrange(14))]
    return draw.choice(["", "\ufeff", "ï»¿"]) + "User-agent: *\n" * draw.randrange(2) + "".join(lines), "".join(pieces)


def test_it_decides_as_the_crawler_would_if_a_crawl_delay_were_an_empty_rule(database):
    draw = random.Random(1)
    cases = [made_up(draw) for _ in range(3000)]
    sql = "SELECT robots_allows(t, 'GPTBot', p) FROM (SELECT unnest(?) AS t, unnest(?) AS p)"
    said = [allowed for (allowed,) in database.execute(sql, list(map(list, zip(*cases, strict=True)))).fetchall()]
    strict = [(text.replace("Crawl-delay: ", "Disallow: #").encode(), path) for text, path in cases]
    expected = [parse_robots(body, "GPTBot").allows(split(f"http://a.test{path}")) for body, path in strict]
    assert [case for case, one, other in zip(cases, said, expected, strict=True) if one != other] == []
    assert 600 < sum(expected) < 2400


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        ("NULL, 'a', '/'", None),
        ("$text, NULL, '/'", None),
        ("$text, 'a', NULL", None),
        ("'', 'a', '/'", True),
        ("$text, 'a', '/robots.txt'", True),
        ("$text, 'a', 'https://a.test/open#x'", True),
        ("$text, 'a', 'https://a.test'", False),
        ("$text || 'User-agent: a\nCrawl-delay: 5', 'a', '/'", True),
        ("$text, (SELECT 'a'), 'open'", True),
        ("$text || 'Allow: /' || repeat('*a', 40) || 'b', 'a', '/' || repeat('a', 200)", False),
    ],
)
def test_odd_arguments(database, arguments, allowed):
    text = "'User-agent: *\nDisallow: /\nAllow: /open$\n'"
    assert database.sql(f"SELECT robots_allows({arguments.replace('$text', text)})").fetchall() == [(allowed,)]

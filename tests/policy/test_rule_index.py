"""With an index, a file's rules must say exactly what protego says when it is given them all."""

import random
from itertools import product

import pytest
from protego import Protego

from crawl_pipeline.policy import robots, rule_index
from crawl_pipeline.policy.robots import parse_robots
from crawl_pipeline.policy.urls import parse

PLAIN = ["/", "/", "a", "b", "ab", "A", "2", "index.html", "/index.html", "robots.txt", "x" * 120, "?", "="]
ODD = [
    "$",
    "%24",
    "%2A",
    "%2a",
    "%2F",
    "%2f",
    "2F",
    "%25",
    "%",
    "%61",
    "%3F",
    "%3D",
    "%0A",
    "é",
    "%C3%A9",
    "%C3",
    "%E9",
]
ODD += ["^", "%5E", " ", "%20", "\xa0", "\t", ",", "!", ": ", "&", ";", "~", "%7E", "%%36%31", "http://", "%00", "\x1f"]


def rules_of(lines):
    return parse_robots("\n".join(["User-agent: *", *lines]).encode(), "crawl-pipeline")


def compare(seed, monkeypatch):
    """Returns the verdicts on some random URLs under one random file."""
    chance = random.Random(seed)
    pieces = chance.sample(PLAIN, chance.randint(2, 6)) + chance.sample(ODD, chance.randint(0, 5))
    in_rules = pieces + ["*"] * chance.choice([0, 1, 4])

    def text(pieces):
        return "".join(chance.choices(pieces, k=chance.randint(0, 6)))

    starts, ends = ["/"] * 9 + ["", "*", "https://"], ["", "", "", "$"]
    lines = [
        f"{chance.choice(['Allow', 'Disallow'])}: {chance.choice(starts)}{text(in_rules)}{chance.choice(ends)}"
        for _ in range(chance.choice([2, 10, 80]))
    ]
    monkeypatch.setattr(robots, "MOST_UNINDEXED", 10**9)
    judge = Protego.parse("\n".join(["User-agent: *", *rules_of(lines).lines]))
    monkeypatch.setattr(robots, "MOST_UNINDEXED", 0)
    indexed, verdicts = rules_of(lines), []
    for _ in range(25):
        url = parse(f"http://a.test/{text(in_rules)}")
        verdicts.append(indexed.allows(url))
        assert verdicts[-1] == judge.can_fetch(url.href, "*"), (seed, url, lines)
    return verdicts


def test_the_index_changes_no_verdict(monkeypatch):
    monkeypatch.setattr(rule_index, "_FINALISTS", 1)  # so that a mistake is not made good by luck
    verdicts = [verdict for seed in range(200) for verdict in compare(seed, monkeypatch)]
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


@pytest.mark.parametrize("form", ["/shop/item-{}/", "/*/item-{}/", "/shop/*item-{}/*.html$", "/*é*-{}/"])
def test_few_of_a_long_files_rules_are_tried(form, monkeypatch):
    rules = rules_of(f"Disallow: {form.format(number)}" for number in range(0, 10_000, 2))
    tried, matches = [], rule_index._matches
    monkeypatch.setattr(rule_index, "_matches", lambda pattern, url: tried.append(pattern) or matches(pattern, url))
    folder = "é" if "é" in form else "shop"
    assert [rules.allows(parse(f"http://a.test/{folder}/item-{n}/a.html")) for n in (9998, 9999)] == [False, True]
    assert len(tried) < 5 and rules.bytes_in_memory() < 150 * 5000


def test_protego_is_given_few_rules_though_thousands_match():
    patterns = ("".join(f"{star}a" for star in stars) for stars in product(["", "*"], repeat=11))
    rules = rules_of([*(f"Disallow: /{pattern}" for pattern in patterns), f"Allow: /{'*a' * 40}*b"])
    for path, allowed in (("a" * 4000, False), ("a" * 4000 + "b", True)):
        narrowed = rules.narrowed_to(url := parse(f"http://a.test/{path}"))
        assert narrowed.allows(url) == allowed and len(narrowed.lines) < 5

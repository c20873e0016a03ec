"""What a page declares about itself, and what it and its robots.txt reserve."""

import json
import random
from datetime import UTC, datetime

import pytest

from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.text import read_page
from crawl_pipeline.policy.robots import content_signals
from crawl_pipeline.policy.urls import split


def read(markup, **headers):
    named = [(name.replace("_", "-"), value) for name, value in headers.items()]
    return read_page(parse_html(markup.encode(), "text/html", "http://a.test/"), "fast", named, "OurBot")


def meta(name, content):
    return f'<meta name="{name}" content="{content}">'


def json_ld(value):
    return f"<script type=application/ld+json>{json.dumps(value)}</script>"


@pytest.mark.parametrize(
    ("markup", "author"),
    [
        ("<p>By Ada", None),
        (meta("Author", " Ada\n Byron "), "Ada Byron"),
        (meta("citation_author", "Ada") + meta("citation_author", "Bo") + meta("author", "Press"), "Ada; Bo"),
        (meta("article:author", "https://a.test/ada") + json_ld({"author": [{"name": "Ada"}, "Bo"]}), "Ada; Bo"),
        (json_ld({"@graph": [{"author": {"@id": "#a"}}, {"@type": "Person", "@id": "#a", "name": "Ada"}]}), "Ada"),
        (json_ld({"@type": "Comment", "author": "Bo"}), None),
        ("<p itemprop=author>By <b itemprop=name>Ada</b><p itemprop=author>Bo", "Ada"),
    ],
)
def test_author(markup, author):
    assert read(markup).author == author


@pytest.mark.parametrize(
    ("markup", "published"),
    [
        ("<meta property=article:published_time content=2026-03-02T13:30:00+05:30>", (2026, 3, 2, 8)),
        (meta("date", "soon") + json_ld({"datePublished": "2026-03-02"}), (2026, 3, 2)),
        ("<time class=published datetime=2026-03-02>Monday</time>", (2026, 3, 2)),
        (meta("article:modified_time", "2026-03-02") + "<time datetime=2026-03-02></time>", None),
    ],
)
def test_published(markup, published):
    assert read(markup).published == (published and datetime(*published, tzinfo=UTC).timestamp())


def test_description():
    assert read(meta("og:description", "Second") + meta("description", "First")).description == "First"
    assert read(meta("description", " ") + json_ld({"description": "A &amp; B"})).description == "A & B"
    assert len(read(meta("description", "x" * 100_000)).description) == 5_000


def test_json_ld_of_any_shape_is_read():
    keys = ["@type", "@id", "@graph", "mainEntity", "author", "name", "datePublished", "description"]
    rng = random.Random(1)

    def value(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice([None, 1, True, "Ada", "2026-03-02", "", "&#xd800;"])
        inner = [value(depth - 1) for _ in range(3)]
        return inner if rng.random() < 0.4 else dict(zip(rng.sample(keys, 3), inner, strict=True))

    authors = {read(json_ld(value(4))).author for _ in range(1000)}
    assert {None, "Ada"} <= authors and all(author.encode() for author in authors - {None})


@pytest.mark.parametrize(
    ("markup", "headers", "reserved"),
    [
        (meta("robots", "index, NoAI,noimageai"), {}, ["noai", "noimageai"]),
        (meta("ourbot", "noarchive") + meta("otherbot", "noai"), {}, ["noarchive"]),
        ("", {"X_Robots_Tag": "ourbot: noai"}, ["noai"]),
        ("", {"X_Robots_Tag": "otherbot: noai"}, []),
        (meta("tdm-reservation", "0"), {"TDM_Reservation": "1"}, ["tdm-reservation"]),
        (meta("tdm-reservation", "0"), {}, []),
        ("", {"Content_Signal": "search=yes, AI-Train=no"}, ["ai-train=no"]),
    ],
)
def test_reservations_of_a_page(markup, headers, reserved):
    assert read(markup, **headers).reservations == reserved


@pytest.mark.parametrize(
    ("lines", "path", "reserved"),
    [
        ("User-agent: *|Content-Signal: search=yes,ai-train=no|Allow: /", "/", ["ai-train"]),
        ("# Content-Signal: ai-train=no", "/", []),
        ("Content-Signal: ai-train=no|User-agent: other|Disallow: /", "/", ["ai-train"]),
        ("User-agent: other|Content-Signal: ai-train=no|User-agent: *|Allow: /", "/", []),
        ("User-agent: *|Content-Signal: a=no, b=no|User-agent: ourbot|Content-Signal: a=yes", "/", ["b"]),
        ("User-agent: *|Content-Signal: /blog/ ai-train=no", "/blog/1", ["ai-train"]),
        ("User-agent: *|Content-Signal: /blog/ ai-train=no", "/shop", []),
        ("User-agent: *|Content-Signal: ai-train=yes|Content-Signal: ai-train=no", "/", ["ai-train"]),
    ],
)
def test_reservations_of_robots_txt(lines, path, reserved):
    signals = content_signals(lines.replace("|", "\r\n"), "OurBot")
    assert [use for use, rules in signals.items() if not rules.allows(split(f"http://a.test{path}"))] == reserved

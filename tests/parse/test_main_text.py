"""What counts as a page's content, by either method."""

import os
import random
import signal

import pytest

from crawl_pipeline.parse import precise_text
from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.isolation import Isolated
from crawl_pipeline.parse.main_text import main_blocks

STORY = "The council met on Monday and agreed to repair the old bridge before the winter."
ARTICLE = "<meta property=og:type content=article>"
MENU = "<nav><ul>" + "".join(f"<li><a href=/{n}>Section {n}</a>" for n in range(8)) + "</ul></nav>"


@pytest.fixture(params=["fast", "precise"])
def read(request):
    return lambda markup: main_blocks(parse_html(markup.encode(), "text/html", "http://a.test/"), request.param)


def told(topic, count=4):
    return [f"Part {n} of {topic} begins here. {STORY} Nobody at the meeting spoke against it." for n in range(count)]


def each(tag, texts):
    return "".join(f"<{tag}>{text}</{tag.split()[0]}>" for text in texts)


@pytest.mark.parametrize(
    ("markup", "blocks"),
    [
        ("", []),
        ("<p>hello</p>", ["hello"]),
        ("<main><h1>A<a>¶</a></h1>b <i>c</i>d<div>e</div><ul><li>f<li><code>g</code>", ["A", "b cd", "e", "f", "g"]),
        ("<p>a<br>b<br><br>c<script>no</script><span hidden>no</span>", ["a\nb", "c"]),
        ("<p>a &lt;pre&gt; &amp;lt; &quot;b&quot;", ['a <pre> &lt; "b"']),
        ("<pre>if a:\n    b\n\n\nc</pre><table><tr><td>1<td>2<tr><td>3</table>", ["if a:\n    b", "c", "1 2", "3"]),
        (f"<p>outside<main hidden>no</main><div role=main><nav>no</nav><p>{STORY}</div>", [STORY]),
        (f"<main></main><p>{STORY}</p><aside>no</aside><footer>no</footer>", [STORY]),
        (f"<header><nav>no</nav><h1>Bridge</h1></header><p>{STORY}", ["Bridge", STORY]),
        (f"<div id=cookie-banner>{'We use cookies. ' * 20}</div><p>{STORY}</p><p style='display: none'>no", [STORY]),
        (f"<div class=has-sidebar><p>{STORY}</p><div class=sidebar>no</div></div><div>also</div>", [STORY, "also"]),
        (f"<section id=cookies>Bake them.</section><p>{STORY}", ["Bake them.", STORY]),
        ("<ul><li><a href=1>only</a><li><a href=2>links</a></ul>", ["only", "links"]),
        ("<footer>all there is</footer>", ["all there is"]),
    ],
)
def test_small_pages(read, markup, blocks):
    assert read(markup) == blocks


@pytest.mark.parametrize("head", ["", ARTICLE])
def test_an_article_is_read_without_comments_and_teasers(read, head):
    comments = f"<div id=comments><ol class=comment-list>{each('li class=comment', told('a reply'))}</ol></div>"
    teasers = f"<div class=most-read>{each('p', told('another story', 2))}</div>"
    article = f"<article><h1>Bridge</h1>{each('p', told('the story'))}</article>"
    blocks = read(f"{head}{MENU}<main>{article}{comments}{teasers}</main><footer>Imprint</footer>")
    assert [block for block in blocks if block != "Bridge"] == told("the story")


def test_a_manual_keeps_its_lists_tables_and_code(read):
    body = f"""<h1>tides</h1>{each("p", told("the manual"))}<ul><li><a href=#a>high()</a><li><a href=#b>low()</a></ul>
    <dl><dt>high(port)<dd>Returns a time.</dl><table><tr><th>Port<th>Range<tr><td>Oslo<td>0.3</table>
    <pre>for port in ports:\n    high(port) <span class=comment># today</span></pre>"""
    assert read(f"{MENU}<div role=main>{body}</div>") == [
        *("tides", *told("the manual"), "high()", "low()", "high(port)", "Returns a time.", "Port Range", "Oslo 0.3"),
        "for port in ports:\n    high(port) # today",
    ]


def test_a_manual_without_a_content_region_is_known_by_its_code(read):
    changes = each("li", (f"<a href=#{n}><code>-f{n}</code></a> is new" for n in range(5)))
    blocks = read(f"{MENU}<div class=content>{each('p', told('the notes'))}</div><h2>Options</h2><ul>{changes}</ul>")
    assert blocks == [*told("the notes"), "Options", *(f"-f{n} is new" for n in range(5))]


@pytest.mark.parametrize("wrapper", ["main", "div"])
def test_an_index_keeps_its_entries(read, wrapper):
    titles = [f"Minutes of meeting {n}" for n in range(30)]
    entries = each("li", (f"<a href=/m>{title}</a>" for title in titles))
    assert read(f"{MENU}<{wrapper}><h1>Minutes</h1><ul>{entries}</ul></{wrapper}>") == ["Minutes", *titles]


@pytest.mark.parametrize(
    ("head", "post"),
    [
        ("", "div class=post"),
        ("", "article"),
        ("", "div class=comment"),
        (f'{ARTICLE}<script type=application/ld+json>{{"@type": "DiscussionForumPosting"}}</script>', "article"),
    ],
)
def test_a_thread_keeps_every_post(read, head, post):
    posts = told("the thread", 8)
    assert set(posts) <= set(read(f"{head}{MENU}<main><h1>Bridge?</h1>{each(post, (f'<p>{p}</p>' for p in posts))}"))


def slot(name, placeholder):
    return f'<!--$?--><template id="{name}"></template>{placeholder}<!--/$-->'


def test_streamed_parts_take_the_place_of_their_placeholders(read):
    first, second, third, fourth = told("the stream")
    shell = f"<main><p>{first}</p>{slot('B:0', slot('B:9', '<p>Wait') + '<p>Loading')}<p>{fourth}</p></main>"
    parts = f'<div hidden id="S:0"><p>{second}</p>{slot("B:1", "<p>More")}</div><div hidden id="S:1"><p>{third}</div>'
    assert read(f"{shell}{parts}<div hidden id=dialog><p>Sign in</div>") == [first, second, third, fourth]


def test_a_part_is_found_by_the_script_that_moves_it(read):
    part = f'<div hidden id="late"><p>{STORY}</p></div><script>swap("late", "spot")</script>'
    assert read(f'<p>Before</p><template id="spot"></template><p>After</p>{part}') == ["Before", STORY, "After"]


@pytest.mark.parametrize("hiding", ["div hidden", "div style='display:none'", "template", "noscript"])
def test_hidden_content_is_the_text_only_behind_a_placeholder(read, hiding):
    hidden = each(hiding, [each("p", told("the story"))])
    assert set(told("the story")) <= set(read(f"<body><main><p>Loading…</p></main>{hidden}"))
    assert read(f"<body><main><p>{STORY}</p></main>{hidden}") == [STORY]


def test_parts_that_name_each_other_are_used_once(read):
    parts = "".join(f'<div hidden id="S:{n}"><p>Part {n}</p>{slot(f"B:{(n + 1) % 9}", "") * 5}</div>' for n in range(9))
    assert read(slot("B:0", "") + parts) == [f"Part {n}" for n in range(9)]


@pytest.mark.parametrize(
    "markup",
    ["<div>" * 10_000, "<ul><li>" * 5_000, "<table><tr>" + "<td colspan=99999999 rowspan=99999999>x" * 50 + "</table>"],
    ids=["deep", "lists", "spans"],
)
def test_hostile_markup_does_not_cost_the_text(read, markup):
    assert STORY in "".join(read(ARTICLE + markup + each("p", told("the story"))))


def test_a_long_list_of_options_is_no_text_and_takes_no_time(read):
    options = f"<SELECT>{'<OPTION selected>Oslo' * 50_000}</select>"
    assert read(ARTICLE + options + each("p", told("the story"))) == told("the story")


def crash(markup):
    os.kill(os.getpid(), signal.SIGKILL)


def spin(markup):
    while True:
        pass


@pytest.mark.parametrize("parser", [crash, spin])
def test_a_page_that_ends_trafilatura_is_read_the_fast_way(monkeypatch, parser):
    monkeypatch.setattr(precise_text, "TRAFILATURA", Isolated(parser, cpu_seconds=0.1))
    document = parse_html((ARTICLE + each("p", told("the story"))).encode(), "text/html", "http://a.test/")
    assert main_blocks(document, "precise") == told("the story")


def test_any_markup_gives_tidy_blocks(read):
    pieces = "<p> </p> <main> <article> <h1> <pre> </pre> <br> <table> <td> <li> <code> </div> <noscript> &lt; ¶"
    streamed = '<div hidden id="S:0">', '<template id="B:0"></template>', "<!--$?-->", "<!--/$-->", "Loading…"
    choices, rng = [*pieces.split(), *streamed, "\0", "\f", "\n\n", ARTICLE, STORY * 4], random.Random(1)
    for _ in range(300):
        for block in read("".join(rng.choices(choices, k=rng.randrange(30)))):
            assert block.strip() and "\n\n" not in block and "\0" not in block and block == block.strip("\n")

import pytest

from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.script_shell import is_still_empty, script_shell

ARTICLE = "<p>" + "This is an ordinary sentence of an ordinary article. " * 50


@pytest.mark.parametrize(
    ("markup", "reason"),
    [
        ('<div id="app"></div><script>app.innerHTML = "<p>text</p>"</script>', "empty element"),
        (
            "<nav><a href=/>Home</a></nav><app-root>Loading...</app-root><script type=module src=a></script>",
            "empty element",
        ),
        ("<p>Shop</p><noscript>Bitte JavaScript aktivieren</noscript><script src=a></script>", "notice"),
        ("<script>document.write('x')</script>", "no text"),
        ("<div id=app></div>", None),
        ("<div id=app></div><script type=application/ld+json>{}</script>", None),
        ("<p>I like JavaScript</p><script src=a></script>", None),
        ("<div id=root><p>Rendered on the server</p></div><script src=a></script>", None),
        (f"{ARTICLE}<div id=app></div><noscript>Enable JavaScript</noscript><script src=a></script>", None),
    ],
)
def test_script_shell(markup, reason):
    found = script_shell(parse_html(markup.encode(), None, "http://a.test/"))
    assert reason in found if reason else found is None


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("<div id=app></div>", True),
        ("<nav><a href=/>Home</a></nav><div id=root><img src=spinner.gif>Loading…</div><p>We use cookies", True),
        ("<body>Please wait", True),
        ("<body><img width=1 src=pixel><iframe style='display: none'></iframe><noscript><img></noscript>", True),
        ("<p>This site requires JavaScript", True),
        ("<noscript>Enable JavaScript</noscript><div id=app>Hello</div>", False),
        ("<div id=root></div><div id=app>Hello</div>", False),
        ("<div id=app><canvas></canvas></div>", False),
        ("<body><iframe src=/inner></iframe>", False),
        ("<body><input name=q>", False),
        ("<frameset><frame src=/inner></frameset>", False),
        (f"{ARTICLE}<div id=app></div>", False),
    ],
)
def test_a_rendered_page_is_empty_only_if_it_shows_nothing(shown, expected):
    with_scripts, without, after = (
        parse_html(markup.encode(), None, "http://a.test/") for markup in ("<script src=a></script>", "<p>", shown)
    )
    assert is_still_empty(with_scripts, after) == expected and not is_still_empty(without, after)

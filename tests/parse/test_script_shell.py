import pytest

from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.script_shell import script_shell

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

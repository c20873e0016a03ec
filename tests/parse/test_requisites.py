import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.parse import requisites
from crawl_pipeline.parse.modules import module_links
from crawl_pipeline.parse.requisites import svg_links
from tests.parse import test_links
from tests.parse.test_links import URL, short

read = partial(test_links.read, for_replay=True)


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ('<img src="data:," data-srcset="/a 1x, /b,c.jpg 2x" data-sizes=auto>', "image:/a image:/b,c.jpg"),
        ("<img src=/blank data-lazy-src=/a data-lazy-srcset='/b 9w'>", "image:/blank image:/a image:/b"),
        ("<img data-original='show.php?id=1'><img data-lazy=/b>", "image:/d/show.php?id=1 image:/b"),
        ("<img nitro-lazy-src=/a><img lazy_src=/b><img DATA-CFSRC=/c>", "image:/a image:/b image:/c"),
        ("<img src=/a data-src-retina=/b data-src-ratio=16/9 data-src-width=80>", "image:/a image:/b"),
        ("<img src=data:, data-never-seen='/a b.webp' data-page=/no>", "image:/a%20b.webp"),
        ("<div data-bg=/a></div><li data-background-image=\"url('/b'), url(/c)\">", "image:/a image:/b image:/c"),
        (
            "<span data-bgset='/a.png 1x, /b.png 2x'></span><a data-thumb=/c.jpg?w=1>",
            "image:/a.png image:/b.png image:/c.jpg?w=1",
        ),
        ("<div data-src=/a.jpg></div><div data-src=/fragment.html></div>", "image:/a.jpg"),
        ("<picture><source data-srcset=/a><source srcset=/b><img src=/c></picture>", "image:/b image:/c image:/a"),
        ("<video data-poster=/p><source data-src=/v></video>", "image:/p media:/v"),
        ("<iframe data-src=/f></iframe><script data-rocket-src=/s></script>", "frame:/f script:/s"),
        ("<head><noscript><img src=/a></noscript></head><noscript><img srcset=/b></noscript>", "image:/a image:/b"),
    ],
)
def test_what_is_loaded_lazily(markup, expected):
    assert short(read(markup).links) == expected


@pytest.mark.parametrize(
    "attribute",
    [
        "data-href=/next",
        "data-url=/api/cart/add",
        "data-id=7",
        "data-bg=dark",
        "data-bg=#fff",
        "data-background-color='rgb(0 0 0 / 50%)'",
        "data-original-title='Either/or'",
        "data-original='Save as'",
        "data-lazy=true",
        "data-image-page=/gallery/7",
        "data-full-file=/huge.jpg",
        "data-src='/a_{width}.jpg'",
        "data-src='data:image/svg+xml,a.png'",
        """data-image='{"file": "/a.jpg?"}'""",
    ],
)
def test_other_data_is_no_requisite(attribute):
    assert short(read(f"<img src=/a {attribute}><div {attribute}></div>").links) == "image:/a"


def test_a_page_with_too_many_lazy_attributes_says_so():
    assert read("".join(f"<p data-image-{number}=/{number}.png>" for number in range(51))).truncated


def test_what_scripts_will_load_is_looked_for_only_for_replay():
    markup = "<img data-src=/a data-lazy-src=/b><p data-bg=/c><script type=module>import '/d'</script>"
    assert short(test_links.read(markup).links) == "image:/a"
    assert short(read(markup).links) == "image:/a image:/b image:/c script:/d"


def test_svg_in_a_page():
    markup = "<svg><use xlink:href=/a#x /><use href=#own /><image href=/b /><feImage xlink:href=/c /><a href=/l></svg>"
    assert short(read(markup).links) == "image:/a image:/b image:/c link:/l"


def test_an_svg_file():
    svg = """<?xml version="1.0" encoding="ISO-8859-1"?><?xml-stylesheet type="text/css" href="s.css?a&amp;b"?>
    <svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink">
    <style><![CDATA[ @font-face { src: url(f.woff) } ]]></style><script xlink:href="j.js"/><!-- <image href="no"/> -->
    <a href="no"><image xlink:href="é.png"/></a><path fill="url(p.svg#x)" stroke="url(#own)" style="mask: url(m.svg)"/>
    <foreignObject><img xmlns="http://www.w3.org/1999/xhtml" src="i.png"/></foreignObject></svg>"""
    assert short(svg_links(svg.encode("latin-1"), "image/svg+xml", URL)).replace("/d/", "").split() == [
        *("stylesheet:s.css?a&b", "font:f.woff", "script:j.js"),
        *("image:%C3%A9.png", "image:m.svg", "image:p.svg", "image:i.png"),
    ]


IMPORTS = [
    'import "PATH";',
    "import a from'PATH'\n",
    'import*as b from"PATH";',
    'import c, {\n  d as from, // it\'s "e"\n  "f-g" as h,\n} from /* here */ "PATH";',
    'import j from "PATH" with { type: "json" };',
    "export * from 'PATH';",
    'export{k as default}from"PATH";',
]
OTHER_CODE = [
    '// import "./no.js"\n',
    "/* import a from './no.js'\n */",
    """a = 'import "./no.js"', b = "\\" from './no.js'";""",
    "a = `\nimport './no.js' \\` ${ {b: `} from './no.js'`}.b } from './no.js' $`;",
    "a = /import '.\\/no.js|[/\"`]/g;",
    "function f() { return /'/.test(a) }",
    "a = b / 2, c = '/', d = (e) / 2, f = '/', g = h++ / 2, i = '/', j = `` / 2, k = '/';",
    "a = /* so */ /`/;",
    "Array.from('./no.js'); import('./no.js'); import.meta.url; a = {from: './no.js'};",
    'export const a = "./no.js"; export default "./no.js";',
    'import "bare"; import "@scope/bare"; import "node:fs";',
]


@given(st.lists(st.sampled_from(IMPORTS + OTHER_CODE), max_size=12))
def test_every_import_is_found_among_any_other_code_and_nothing_else(statements):
    source = "".join(statement.replace("PATH", f"../{number}.js") for number, statement in enumerate(statements))
    expected = [f"script:/{number}.js" for number, statement in enumerate(statements) if statement in IMPORTS]
    assert short(module_links(source.encode(), URL)).split() == expected


@given(st.lists(st.sampled_from([*"`'\"/\\{}[]*\n é", "${", "import", "from", "./a"])))
def test_a_broken_script_keeps_the_imports_before_its_fault(pieces):
    assert short(module_links(f"import '/first';{''.join(pieces)} from '".encode(), URL)).startswith("script:/first")


def test_inline_modules_and_their_import_map():
    imports = {"lit": "/lit.js", "kit/": "/kit/", "kit/new/": "/v2/", "bad": 7, "odd": "/\ud800"}
    names = json.dumps({"imports": imports, "scopes": {"/old/": {"lit": "/lit-1.js"}}})
    markup = f"""<base href=/app/><script type=importmap>{names}</script><script type=importmap>[[</script>
    <script type=" Module">import "lit"; import "kit/a.js"; import "kit/new/b.js"; import "./c.js"</script>
    <script type=text/plain>import "./no.js"</script>"""
    assert short(read(markup).links).replace("script:", "") == "/lit-1.js /lit.js /kit/a.js /v2/b.js /app/c.js"


def test_inline_modules_past_the_limit_are_not_read_and_that_is_said(monkeypatch):
    monkeypatch.setattr(requisites, "MAX_INLINE_MODULES", 22)
    found = read("".join(f"<script type=module>import '/{name}'</script>" for name in ("a", "cut", "c")))
    assert (short(found.links), found.truncated) == ("script:/a", True)


@pytest.mark.parametrize("unit", ["''", "`${{", "from/*", "from//\n", "from/**/", "a/", "/[", "from "])
def test_a_hostile_script_is_read_in_one_pass(unit):
    source = f"import '/first';{unit * 50_000} from '"
    assert short(module_links(source.encode(), URL)) == "script:/first"


def test_an_svg_file_has_no_entities_expanded_and_may_nest_without_end():
    entities = "".join(f"<!ENTITY e{level + 1} '" + f"&e{level};" * 10 + "'>" for level in range(12))
    svg = f'<!DOCTYPE svg [<!ENTITY e0 "x">{entities}]><svg><image href="/a"/><text>&e12;</text>{"<g>" * 30_000}'
    assert short(svg_links(svg.encode(), "image/svg+xml", URL)) == "image:/a"

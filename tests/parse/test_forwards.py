import pytest

from tests.parse.responses import SENTENCE, response, signs_of

NEXT = "http://a.test/next"
META = '<meta http-equiv="refresh" content="0; url=/next">'
ANALYTICS = "<script async src=//t.test/tag.js></script><script>window.dataLayer=[];function gtag(){}gtag(1)</script>"


def target(markup, **options):
    """Returns where a page with an ordinary title forwards, which must not depend on compression."""
    (found,) = {
        signs_of(response(f"<title>t</title>{markup}", packed=packed, **options)).forwards_to for packed in (0, 1)
    }
    return found


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0; url=/next", NEXT),
        ("0;URL='/next'", NEXT),
        ("0, url=/next", NEXT),
        ("0 /next", NEXT),
        ("  5.9 ; Url = '/next' and more", NEXT),
        (".5;/next#part", NEXT),
        ("0;url='/next", NEXT),
        ("0;url=next", "http://a.test/d/next"),
        ("0;urls", "http://a.test/d/urls"),
        ("0;url=//name:secret@b.test", "http://b.test/"),
        ("0;url=/%7Enext", "http://a.test/%7Enext"),
        ("6;url=/next", None),
        ("9" * 400 + ";url=/next", None),
        ("-1;url=/next", None),
        ("0x;url=/next", None),
        ("url=/next", None),
        ("0", None),
        ("0;url=", None),
        ("0;url=page", None),
        ("0;url=#part", None),
        ("0;url=javascript:go()", None),
        ("0;url=data:text/html,x", None),
        ("0;url=mailto:a@a.test", None),
        ("0;url=http://[", None),
    ],
)
def test_a_refresh_is_read_as_a_browser_reads_it(content, expected):
    assert target(f'<meta http-equiv="refresh" content="{content}">') == target("", refresh=content) == expected


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<META CONTENT='0;/next' HTTP-EQUIV=Refresh>", NEXT),
        ("<meta/http-equiv = refresh content=0;url=/next content=0;/other>", NEXT),
        ('<meta title="a>b" http-equiv=refresh content="0;url=&#39;&#x2F;next&apos;">', NEXT),
        ('<meta http-equiv=refresh content="0;/next?a=1&amp;b=2&copy=3">', f"{NEXT}?a=1&b=2&copy=3"),
        ("<base target=x><base href=//b.test/e/><meta http-equiv=refresh content=0;next>", "http://b.test/e/next"),
        (f"<base href='http://['>{META}", NEXT),
        (f"<meta http-equiv=refresh content=soon>{META}", NEXT),
        (f"<meta http-equiv=refresh content=300>{META}", None),
        (f"{ANALYTICS}{META}<h1>Redirecting...</h1><a href=/next>Click here if you are not redirected.</a>", NEXT),
        (f"{META}<style>{'p{color:red}' * 1000}</style>", NEXT),
        (f"<noscript><img src=x></noscript>{META}", NEXT),
        ("<meta http-equiv=refresh content=3;/slower><script>location='/next'</script>", NEXT),
        (f"<script>if (old) location='/old'</script>{META}", NEXT),
        (f"{META}<p>{SENTENCE * 6}", None),
        (f"<!-- > {META} -->", None),
        (f"<noscript><p>No scripts</p>{META}</noscript>", None),
        (f"<template>{META}</template>", None),
        (f"<script>var example = '{META}'</script>", None),
        ("<meta name=refresh content=0;/next>", None),
        ("<body onload=\"location.href='/next'\">", NEXT),
        ("<script>function go(){location='/next'}</script><body onLoad='javascript:setTimeout(go, 100)'>", NEXT),
        ("<button onclick=\"location.href='/next'\">Enter</button>", None),
        ("<script>function go(){location='/next'}</script><a onclick='go()'>Enter</a>", None),
        ("<script type=text/template>location='/next'</script>", None),
        ("<script src=a.js>location='/next'</script>", None),
        (f"<script>location='/next'</script><p>{SENTENCE * 6}", None),
    ],
)
def test_markup(markup, expected):
    assert target(markup) == expected


@pytest.mark.parametrize(
    "script",
    [
        'location="/next"',
        "window.location.href = '/next';",
        "document.location = `/next`",
        "window.top.location.replace( '/next' )",
        "self.location.assign('http://a.test/next');",
        r'location.href = "\/\x6e\u0065xt"',
        "<!--\n /* it's moved */ location = '/next'; // for good\n//-->",
        "window.onload = function () { location.href = '/next'; };",
        "onload = () => location.replace('/next')",
        "document.addEventListener('DOMContentLoaded', e => { location = '/next' }, false)",
        "window.onload = function(){ window.setTimeout(function(){ location = '/next' }, 3e3) }",
        "setTimeout(\"location.href = '/next'\", 5000)",
        "(function(){ location = '/next' })();",
        "function go() { location = '/next' }\ngo()",
        "window.onload = go; function go() { location = '/next' }",
    ],
)
def test_a_script_that_only_navigates_forwards(script):
    assert target(f"{ANALYTICS}<script>{script}</script>") == NEXT


@pytest.mark.parametrize(
    "script",
    [
        "if (screen.width < 600) location = '/next'",
        "mobile && location.replace('/next')",
        "window.onload = function(){ if (mobile) { location = '/next' } }",
        "function go() { location = '/next' }",
        "var go = () => location = '/next'",
        "function go() { go() } go(); // location = '/next'",
        "button.onclick = function(){ location = '/next' }",
        "document.addEventListener('click', function(){ location = '/next' })",
        "setTimeout(function(){ location = '/next' }, 60000)",
        "setTimeout(function(){ location = '/next' }, wait)",
        "setTimeout(() => setTimeout(() => location = '/next', 3000), 3000)",
        "location = '/next' + location.search",
        "location = `/${language}`",
        "location.replace(address)",
        "location.href == '/next'",
        "location.hash = '/next'",
        "var location = '/next'",
        "frame.location = '/next'",
        "document.cookie = 'passed=1'; location = '/next'",
        "location.reload()",
        "location = '/d/page'",
        "location = 'javascript:go()'",
    ],
)
def test_any_other_script_does_not(script):
    assert target(f"<script>{script}</script>") is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"status": 203}, NEXT),
        ({"content_type": None}, NEXT),
        ({"content_type": "Application/XHTML+XML"}, NEXT),
        ({"refresh": "0;/first"}, "http://a.test/first"),
        ({"status": 404}, None),
        ({"status": 503}, None),
        ({"content_type": "text/plain", "refresh": "0;/first"}, None),
    ],
)
def test_only_a_successful_html_page_forwards(options, expected):
    assert target(META, **options) == expected


def test_the_header_ignores_the_base_and_needs_an_empty_page():
    assert target("<base href=//b.test/>", refresh="0;/next") == NEXT
    assert target(SENTENCE * 6, refresh="0;/next") is None


@pytest.mark.parametrize(("encoding", "query"), [("utf-8", "%C3%A9"), ("utf-16", "%C3%A9"), ("latin1", "%E9")])
def test_the_target_is_decoded_and_its_query_keeps_the_pages_encoding(encoding, query):
    body = f"<meta charset={encoding}><meta http-equiv=refresh content=0;/é?é>".encode(encoding)
    assert signs_of(response(body)).forwards_to == f"http://a.test/%C3%A9?{query}"

"""One small study of two waves that the viewer's tests share, and the means to browse it."""

import base64
import hashlib
import socket
from contextlib import contextmanager

import httpx
from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.demo.answers import in_turn, page, redirect, reply
from crawl_pipeline.viewer.server import serving_beside, viewer_server

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
MARKUP = "<script>alert(1)</script>"
FORMULA = "=HYPERLINK(1) is no address"
#: Everything in it that could reach the web names live.test.
HOSTILE = """<!doctype html><html manifest="http://live.test/manifest"><head>
<link rel="stylesheet" href="/own.css">
<link rel="preconnect" href="http://live.test"><link rel="dns-prefetch" href="//live.test">
<link rel="prefetch" href="http://live.test/prefetch"><link rel="stylesheet" href="http://live.test/sheet.css">
<link rel="icon" href="http://live.test/icon"><meta http-equiv="refresh" content="1; url=http://live.test/refresh">
<style>@import "http://live.test/import"; body { background: url(http://live.test/background) }
b { background: u\\72l(http://live.test/escaped) } i { background: image-set("http://live.test/set" 1x) }
@font-face { font-family: f; src: url(http://live.test/font) } u { font-family: f }</style>
<script src="http://live.test/script.js"></script>
</head><body onload="verdict.textContent = 'ran'" background="http://live.test/body">
<h1 id="verdict">harmless</h1><b>b</b><i>i</i><u>u</u><img id="own" src="/own.gif">
<script>verdict.textContent = "ran"; fetch("http://live.test/fetch")</script>
<img src="http://live.test/image" srcset="http://live.test/srcset 2x" onerror="verdict.textContent = 'ran'">
<a id="link" href="http://live.test/link" ping="http://live.test/ping">link</a>
<a id="blank" href="http://live.test/blank" target="_blank">blank</a>
<a id="top" href="http://live.test/top" target="_top">top</a>
<a id="download" href="data:text/plain,x" download="x.exe">download</a>
<a id="script" href="javascript:verdict.textContent = 'ran'">script</a>
<form action="http://live.test/form"><button id="submit" formaction="http://live.test/button">go</button></form>
<iframe src="http://live.test/frame"></iframe><iframe srcdoc="<img src=http://live.test/srcdoc>"></iframe>
<object data="http://live.test/object"></object><embed src="http://live.test/embed">
<video src="http://live.test/video" poster="http://live.test/poster" autoplay></video>
<svg onload="verdict.textContent = 'ran'"><image href="http://live.test/svg"/><use href="http://live.test/use#a"/>
<a xlink:href="http://live.test/svg-link"><text y="20">svg</text></a></svg>
<noscript><p title="</noscript><link rel=preconnect href=http://live.test>"></noscript>
<form><math><mtext></form><form><mglyph><style></math><link rel=preconnect href=http://live.test></style>
"""
HOSTILE_SVG = """<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="fetch('http://live.test/onload')">
<image href="http://live.test/image" width="9" height="9"/><script>fetch("http://live.test/script")</script></svg>"""
HOSTILE_XML = """<?xml version="1.0"?><?xml-stylesheet href="http://live.test/sheet.css"?>
<html xmlns="http://www.w3.org/1999/xhtml"><script>fetch("http://live.test/script")</script></html>"""
SEEDS = [
    *(f"http://{name}.test/" for name in ("steady", "shop", "back", "news", "moved", "hostile", "gone")),
    *(f"http://hostile.test/{name}" for name in ("picture", "data", "untyped")),
    FORMULA,
]


def article(*paragraphs):
    return reply("<!doctype html><main>" + "".join(f"<p>{text}</p>" for text in paragraphs))


def populate(web):
    web.site("steady.test", {"/": page("The same as ever")})
    web.site("shop.test", {"/": in_turn(page(f"{MARKUP} open"), reply(status=410, x_note=MARKUP)), "/in": page("In")})
    web.site("back.test", {"/": in_turn(reply(status=503), reply(status=503), page("Back again"))})
    editions = (article("Weather", f"The ferry leaves at {hour} sharp", "Tides") for hour in ("nine", "ten"))
    web.site("news.test", {"/": in_turn(*editions)})
    web.site("moved.test", {"/": redirect("http://shop.test/in", 301)})
    hostile = {
        "/": reply(HOSTILE, link="<http://live.test/header>; rel=preconnect", set_cookie="planted=1"),
        "/own.css": reply('@import "inner.css"; h1 { background: url(own.gif) }', content_type="text/css"),
        "/inner.css": reply("h1 { color: rgb(1, 2, 3) }", content_type="text/css"),
        "/own.gif": redirect("/real.gif"),
        "/real.gif": reply(PIXEL, content_type="image/gif"),
        "/picture": reply(HOSTILE_SVG, content_type="image/svg+xml"),
        "/data": reply(HOSTILE_XML, content_type="application/xml"),
        "/untyped": reply(HOSTILE, content_type="unknown/unknown", content_disposition="attachment"),
    }
    web.site("hostile.test", hostile)


class Browser(httpx.Client):
    def __init__(self, address):
        patient = httpx.HTTPTransport(retries=8)  # for a server that is still starting
        super().__init__(base_url=address, transport=patient, follow_redirects=True, timeout=120, trust_env=False)
        self.address = address

    def open(self, path, **query):
        response = self.get(path, params=query or None)
        while response.status_code == 202:  # as the page's own refresh does
            response = self.get(response.url)
        assert response.status_code == 200, response.text.partition("</style>")[2]
        return LexborHTMLParser(response.text)


@contextmanager
def viewing(*places, address=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        own = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with serving_beside(viewer_server(list(places), address or own), listener), Browser(own) as browser:
            yield browser


def text_of(node):
    return " ".join(node.text(separator=" ").split())


def words(page):
    page.strip_tags(["style"])
    return text_of(page.body)


def rows_of(page, label):
    return [[text_of(cell) for cell in row.css("td")] for row in page.css(f'[aria-label="{label}"] tbody tr')]


def link(page, text):
    return next(anchor.attrs["href"] for anchor in page.css("a[href]") if text_of(anchor) == text)


def checksums(folder):
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*")}

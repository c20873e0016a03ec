"""ReplayWeb.page in Chromium, from the package that .ci/run unpacks."""

import re
import threading
from contextlib import contextmanager
from functools import partial
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.services import TOOLS, lacking
from tests.trial import wait_until

PACKAGE = TOOLS.parent / "replaywebpage"

# Left to itself, the viewer may ask for its frame before its service worker is there to answer, and stay blank.
_START_WORKER = """async () => {
    const registration = await navigator.serviceWorker.register("/replay/sw.js?serveIndex=1");
    while (registration.active?.state !== "activated") await new Promise(done => setTimeout(done, 20));
}"""
_PAGE = """<!doctype html><script src="/ui.js"></script>
<replay-web-page style="display: block; height: 95vh" {}></replay-web-page>"""


class _Host(BaseHTTPRequestHandler):
    """Serves the viewer as its guide to embedding says, and the packages in a folder by ranges."""

    def __init__(self, folder, *arguments):
        self._folder = folder
        super().__init__(*arguments)

    def do_GET(self):
        _, _, path, query, _ = urlsplit(self.path)
        name = path.rpartition("/")[2]
        if path == "/":
            attributes = " ".join(f'{key}="{escape(value)}"' for key, value in parse_qsl(query))
            self._send(200, _PAGE.format(attributes).encode(), {"Content-Type": "text/html"})
        elif name in ("ui.js", "sw.js"):
            self._send(200, (PACKAGE / name).read_bytes(), {"Content-Type": "text/javascript"})
        elif name.endswith(".wacz"):
            self._send_range(self._folder / name)
        else:
            self._send(404, b"Not here", {"Content-Type": "text/html"})

    def do_HEAD(self):
        size = (self._folder / urlsplit(self.path).path.rpartition("/")[2]).stat().st_size
        self._send(200, b"", {"Accept-Ranges": "bytes", "Content-Length": size})

    def _send_range(self, path):
        size, (first, last) = path.stat().st_size, re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"]).groups()
        start = int(first) if first else max(size - int(last), 0)
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(int(last) + 1 - start if first and last else 2**20)
        self._send(206, data, {"Content-Range": f"bytes {start}-{start + len(data) - 1}/{size}"})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ReplayWebPage:
    def __init__(self, browser, address):
        self._browser, self._address = browser, address

    def show(self, package, url, ts=""):
        """The frame that replays a URL, once it has loaded, in a profile that has seen no other package."""
        tab = self._browser.new_page()
        tab.set_default_timeout(120_000)
        tab.goto(f"{self._address}/blank")
        tab.evaluate(_START_WORKER)
        tab.goto(f"{self._address}/?{urlencode({'source': f'/{package.name}', 'url': url, 'ts': ts})}")
        return replaying_frame(tab)


def replaying_frame(tab):
    def replaying():
        tab.wait_for_timeout(50)  # lets Playwright hear of new frames
        return next((frame for frame in tab.frames if "mp_/" in frame.url), None)

    frame = wait_until(replaying, 120)
    frame.wait_for_load_state()
    return frame


def fetched(frame, url):
    """The status, type and text that a replayed page gets for a URL."""
    script = "url => fetch(url).then(async got => [got.status, got.headers.get('content-type'), await got.text()])"
    return tuple(frame.evaluate(script, url))


@contextmanager
def replaywebpage(browser, folder):
    if not (PACKAGE / "sw.js").exists():
        lacking("ReplayWeb.page is not installed; .ci/run shows where to get it")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Host, folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield ReplayWebPage(browser, f"http://127.0.0.1:{server.server_port}")
        finally:
            for context in browser.contexts:
                context.close()
            server.shutdown()

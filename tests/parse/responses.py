"""Responses as the client hands them over, without a server."""

import gzip

from crawl_pipeline.net.content import Body
from crawl_pipeline.net.exchange import Exchange
from crawl_pipeline.net.headers import Fields
from crawl_pipeline.parse import signs
from crawl_pipeline.policy.urls import parse

SENTENCE = "This is an ordinary sentence of an ordinary article. "


def response(body="", status=200, url="http://a.test/d/page", packed=False, **headers):
    """Underscores in header names become hyphens, and a header whose value is None is left out."""
    data = body.encode() if isinstance(body, str) else body
    headers = {"content_type": "text/html", **headers}
    if packed:
        data, headers["content_encoding"] = gzip.compress(data, 1), "gzip"
    fields = Fields.of((name.replace("_", "-"), value) for name, value in headers.items() if value is not None)
    (stored := Body()).write(data)
    return Exchange(parse(url), 0, None, b"", b"", stored, status, fields, b"", len(data), None, None, None)


def signs_of(exchange):
    return signs.signs_of(exchange.url, exchange)

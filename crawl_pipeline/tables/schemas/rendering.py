"""The tables of what rendered pages did."""

from crawl_pipeline.tables.schemas.table import BIG, FLAG, INT, TEXT, TIME, table

_PAGE = ("url_id", BIG, "The page's outcome.")
_THIRD_PARTY = ("third_party", FLAG, "Whether `site` is another than that of the page's final URL.")

REQUESTS = table(
    "requests",
    "With `render`: one row per request that a page made in its last rendering, sent or not.",
    _PAGE,
    ("position", INT, "Its place among the page's requests, from 0."),
    ("url", TEXT, "What was asked for, without credentials or fragment, and cut at 8,192 characters."),
    ("site", TEXT, "The site of `url`. Null if it has no valid host."),
    _THIRD_PARTY,
    (
        "type",
        TEXT,
        "`script`, `stylesheet`, `image`, `font`, `frame`, `fetch` (XMLHttpRequest too), `prefetch`, "
        "`ping` (a beacon), `media`, `eventsource`, `websocket`, `serviceworker`, `navigation`, `popup`, "
        "`other` (a worker's script, say), or a rarer one of Chromium's.",
    ),
    ("method", TEXT, "`GET`, `POST` and so on."),
    ("redirected_from", TEXT, "The `url` of the request that was redirected here."),
    ("status", INT, "The response's status. Null if there was none."),
    ("from_cache", FLAG, "Whether it got the response to an earlier request, and so was not sent."),
    ("blocked_by", TEXT, "The rule that kept it unsent: `method`, `type`, `limit`, `robots`, `opt_out` or `address`."),
    (
        "error",
        TEXT,
        "Why it failed, as a reason such as `timeout` or `robots_denied`. "
        "`unfinished` if the rendering ended first; "
        "`csp`, `mixed-content` or `origin` (as for credentials in its URL) if the browser itself refused it.",
    ),
    ("unlisted", INT, "In a page's last row, how many more unsent requests it made than are listed. Otherwise 0."),
)

COOKIES = table(
    "cookies",
    "With `render`: one row per cookie that the browser held at the end of a page's last rendering.",
    _PAGE,
    ("name", TEXT, "Its name."),
    ("value", TEXT, "Its value."),
    ("domain", TEXT, "Its host, with a dot in front if it is for subdomains too."),
    ("path", TEXT, "The path that it is for."),
    ("site", TEXT, "The site of `domain`."),
    _THIRD_PARTY,
    ("set_by", TEXT, "`header` if a response to this page set it to this value, and otherwise `script`."),
    ("expires", TIME, "When it expires, which Chromium caps at 400 days ahead. Null if with the session."),
    ("secure", FLAG, "Whether it is only for HTTPS."),
    ("http_only", FLAG, "Whether it is hidden from scripts."),
    ("same_site", TEXT, "`Strict`, `Lax` or `None`. One that does not say is `Lax`."),
    ("partitioned", FLAG, "Whether it is kept apart for each site that embeds its own."),
)

RENDERING_TABLES = (REQUESTS, COOKIES)

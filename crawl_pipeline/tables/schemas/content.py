"""The tables of what pages and feeds say."""

import polars as pl

from crawl_pipeline.tables.schemas.table import BIG, FLAG, TEXT, TIME, table

PAGES = table(
    "pages",
    "With `extract`: one row per distinct page that was reached. Answers to `paths` are not pages.",
    ("url", TEXT, "The page's URL after redirects; joins `outcomes.final_url`."),
    ("url_id", BIG, "The outcome that it was read from."),
    ("site", TEXT, "The site of `url`."),
    ("fetched_at", TIME, "When it was asked for."),
    ("title", TEXT, "Its title."),
    ("text", TEXT, "Its main content, with a blank line between headings and paragraphs. Null if `noindex`."),
    ("language", TEXT, "ISO 639-1, or null if unsure."),
    ("json_ld", pl.List(TEXT), "Its schema.org JSON-LD scripts, each as valid JSON. Empty if `noindex`."),
    ("duplicate_group", TEXT, "Equal for exact and near copies across the wave. Never null."),
    ("noindex", FLAG, "Whether the page asks not to be indexed, in a meta tag or `X-Robots-Tag`."),
    ("inherited", FLAG, "Whether it was read from an earlier wave's capture, because this one is a revisit."),
    ("truncated", FLAG, "Whether its body, text or links went past a limit, so that only their start was read."),
    ("author", TEXT, "The authors that it declares, with `; ` between them."),
    ("published", TIME, "When it says that it was published."),
    ("description", TEXT, "Its own summary. Null if `noindex`."),
    (
        "reservations",
        pl.List(TEXT),
        "The uses that its meta tags, headers and robots.txt reserve, such as `noai`, `tdm-reservation` or "
        "`ai-train=no`. Null if release 1.0 read the page, and did not look.",
    ),
)

LINKS = table(
    "links",
    "With `extract`: one row per distinct target and kind of link on each page, in scope or not.",
    ("source", TEXT, "The linking page's URL after redirects."),
    ("target", TEXT, "The canonical URL that it leads to."),
    ("text", TEXT, "The link's text."),
    ("kind", TEXT, "`link`, `route`, `frame`, `refresh`, `canonical`, `feed`, `sitemap`, or the kind of requisite."),
    ("nofollow", FLAG, "Whether the link or its page says `nofollow`."),
    ("inherited", FLAG, "As in `pages`."),
    ("target_site", TEXT, "The site of `target`."),
    ("third_party", FLAG, "Whether that is not the site of `source`."),
)

ITEMS = table(
    "items",
    "In feed mode: one row per item of each feed that was reached.",
    ("feed", TEXT, "The feed's URL after redirects."),
    ("id", TEXT, "The item's own identifier; failing that its link, or a digest. Items may share one."),
    ("url", TEXT, "Its canonical URL, which items may share; joins `outcomes.url`."),
    ("title", TEXT, "Its title."),
    ("author", TEXT, "Its author."),
    ("published", TIME, "When it was published."),
    ("updated", TIME, "When it was last changed."),
    ("content", TEXT, "Its content as the feed gives it, usually HTML."),
    ("inherited", FLAG, "As in `pages`."),
    ("fragment", TEXT, "What follows `#` in its link."),
    ("enclosures", pl.List(TEXT), "The URLs of the files that come with it; each joins `outcomes.url`."),
    (
        "truncated",
        FLAG,
        "Whether its feed was cut short or went past a limit, so that items or their ends are missing.",
    ),
)

CONTENT_TABLES = (PAGES, LINKS, ITEMS)

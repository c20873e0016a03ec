"""library.test: a small linked site, with the things that make following links hard."""

import re

from crawl_pipeline.demo.answers import Answer, Hit, redirect, reply, robots
from crawl_pipeline.demo.prose import article, document

HOST = "library.test"

_SECTIONS = {
    "collections": ("maps", "letters", "photographs", "newspapers", "music", "rare-books"),
    "events": ("story-hour", "repair-cafe", "poetry-night", "family-history", "book-sale"),
    "news": ("new-roof", "longer-hours", "flood-recovery", "summer-reading"),
    "visit": ("opening-hours", "getting-here", "membership"),
}
_HEAD = '<link rel="stylesheet" href="/style.css">'
_STYLE = "body { font-family: serif; max-width: 40em; margin: auto }\nnav a { margin-right: 1em }\n"
_LOGO = '<svg xmlns="http://www.w3.org/2000/svg" width="32" height="32"><path d="M4 4h24v24H4z" fill="teal"/></svg>'
_PDF = (
    b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
)
_FOOTER = (
    "<footer><p>The Town Library is open to all, free of charge. Sign up for our newsletter at the front desk.</p>"
    '<a href="/about">About us</a> <a href="/staff/">Staff only</a> <a href="https://museum.test/">The museum</a>'
    "</footer>\n"
)


def library_routes() -> dict[str, Answer]:
    pages = {
        "/": _page("The Town Library", "/calendar/2030/1", "/annual-report.pdf", "/hours"),
        "/about": _page("About us", "/about/print"),
        "/lost-and-found": _page("Lost and found"),  # Only the sitemap leads here.
    }
    for section, names in _SECTIONS.items():
        pages[f"/{section}/"] = _page(_title(section), *(f"/{section}/{name}" for name in names))
        pages |= {f"/{section}/{name}": _page(_title(name)) for name in names}
    locations = "".join(f"<url><loc>https://{HOST}{path}</loc></url>\n" for path in pages)
    sitemap = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n{locations}</urlset>\n'
    return {
        **pages,
        "/about/print": pages["/about"],
        "/hours": redirect("/visit/opening-hours", 301),
        "/staff/": _page("Staff only"),
        "/robots.txt": robots(f"User-agent: *\nDisallow: /staff/\n\nSitemap: https://{HOST}/sitemap.xml\n"),
        "/sitemap.xml": reply(f'<?xml version="1.0" encoding="UTF-8"?>\n{sitemap}', content_type="application/xml"),
        "/style.css": reply(_STYLE, content_type="text/css"),
        "/logo.svg": reply(_LOGO, content_type="image/svg+xml"),
        "/annual-report.pdf": reply(_PDF, content_type="application/pdf"),
        "*": _calendar,
    }


def _calendar(hit: Hit) -> bytes:
    """Every month links to the next, without end."""
    match = re.fullmatch(r"/calendar/(\d{1,9})/(\d{1,2})", hit.path)
    if not match:
        return _framed("Not found", "<h1>Not found</h1>\n", 404)
    year, month = int(match[1]), int(match[2])
    following = f"/calendar/{year + month // 12}/{month % 12 + 1}"
    title = f"Calendar for {year}-{month:02d}"
    return _framed(title, f'<h1>{title}</h1>\n<p>Nothing is planned.</p>\n<a href="{following}">Next month</a>\n')


def _page(title: str, *links: str) -> bytes:
    items = "".join(f'<li><a href="{link}">{_title(link)}</a></li>\n' for link in links)
    return _framed(title, article(title) + (f"<ul>\n{items}</ul>\n" if links else ""))


def _framed(title: str, content: str, status: int = 200) -> bytes:
    menu = "".join(f'<a href="/{section}/">{_title(section)}</a>' for section in _SECTIONS)
    navigation = f'<nav><a href="/"><img src="/logo.svg" alt="Home"></a>{menu}</nav>\n'
    return reply(document(title, f"{navigation}<main>\n{content}</main>\n{_FOOTER}", _HEAD), status)


def _title(path: str) -> str:
    return re.sub(r"[-/]", " ", path).strip().capitalize()

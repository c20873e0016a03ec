"""The sites that the demo crawls. seeds.csv lists them, and a few names that do not exist."""

import gzip
import random
import re
from html import escape

import trustme

from crawl_pipeline.demo.answers import Answer, Hit, hang, in_turn, redirect, reply, robots, slowly
from crawl_pipeline.demo.web import Web, expired_certificate

_HEALTHY = """
    allotments apiary aquarium archive bakery bindery boatyard botanic-garden brass-band brewery chess-club choir
    cinema dairy ferry forge gallery glassworks harbour lighthouse market museum observatory orchard pottery
    printworks railway rowing-club sawmill theatre vineyard weavers windmill
"""

_SCRIPT = "text/javascript"
_LIBRARY = "library.test"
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

# The parts of the made-up sentences.
_WHO = (
    "Our volunteers",
    "The founders",
    "Two apprentices",
    "Local historians",
    "Visiting students",
    "The weekend staff",
    "Several neighbours",
    "Members of the committee",
    "A few regular visitors",
)
_DID = (
    "catalogued",
    "photographed",
    "restored",
    "measured",
    "wrote a short guide to",
    "gave a talk about",
    "raised money for",
    "found a new home for",
    "made careful drawings of",
)
_WHAT = (
    "the oldest tools in the workshop",
    "a box of letters from the attic",
    "the garden behind the main hall",
    "forty years of handwritten records",
    "the map that hangs by the stairs",
    "a collection left to us by a teacher",
    "the wooden sign over the entrance",
    "everything that survived the flood",
    "the models in the upper gallery",
)
_WHEN = (
    "during the long winter",
    "before the spring fair",
    "over three wet weekends",
    "while the roof was being mended",
    "in time for the anniversary",
    "after the summer rush",
    "on the last evening of the season",
)
_THEN = (
    "the results are now on show",
    "it took far longer than anyone expected",
    "a full account will follow in the newsletter",
    "we are grateful to all who helped",
    "there is still plenty left to do",
    "questions are welcome at the front desk",
    "the work continues next year",
)


def practice_web() -> Web:
    """Starts the practice web, always with the same sites. The flaky ones fail the first request that it gets."""
    web = Web()
    # Reached at once.
    other_authority = trustme.CA(parent_cert=web.ca, organization_name="Harbour Trust")
    for nth, name in enumerate(_HEALTHY.split()):
        cert = other_authority.issue_cert(f"{name}.test") if nth % 3 == 0 else None
        web.site(f"{name}.test", _healthy_routes(name, nth), cert=cert)
    web.site("fonts.test", {"*": reply("h1 { font-family: serif }", content_type="text/css")})
    web.site("counter.test", {"*": reply('navigator.sendBeacon("https://adverts.test/seen")', content_type=_SCRIPT)})
    web.site(_LIBRARY, _library_routes())
    web.site("unhurried.test", {"/": slowly(0.3, _home("unhurried"))})
    web.site("http-only.test", {"/": _home("old-homepage")}, schemes=["http"])
    web.site("www.www-only.test", {"/": _home("post-office")})
    web.site("moved.test", {"/": redirect("/en/", 301), "/en/": _home("tourist-office")})
    web.site("renamed.test", {"*": redirect("https://new-name.test/", 301)})
    web.site("new-name.test", {"/": _home("community-centre")})
    for host in ("parked.test", "for-sale.test"):
        web.site(host, {"*": redirect("https://parking.test/")})
    web.site("parking.test", {"/": reply(_document("For sale", "<h1>This domain is for sale</h1>\n"))})

    # Reached in a later pass.
    for name in ("busy", "overloaded"):
        web.site(f"{name}.test", {"/": in_turn(reply("Please try again later.", 503), _home(name))})
    for name in ("drowsy", "cold-start"):
        web.site(f"{name}.test", {"/": in_turn(hang, _home(name))})

    # Never reached.
    for host in ("silent.test", "stuck.test"):
        web.site(host, {"/": hang})
    for host in ("no-robots-please.test", "members-only.test"):
        web.site(host, {"/": _home("members"), "/robots.txt": robots("User-agent: *\nDisallow: /\n")})
    for host in ("forbidden.test", "firewalled.test"):
        web.site(host, {"/": reply("Access denied.", 403)})
    for host in ("empty.test", "unfinished.test"):
        web.site(host, {})
    web.site("going-in-circles.test", {"/": redirect("/again"), "/again": redirect("/")})
    web.site("mail-only.test", {}, address=None)
    for host, cert in {
        "expired.test": expired_certificate("expired.test", web.ca),
        "self-signed.test": trustme.CA().issue_cert("self-signed.test"),
    }.items():
        web.site(host, {"/": _home("shop")}, cert=cert)
    return web


def _healthy_routes(name: str, nth: int) -> dict[str, Answer]:
    """Returns a site that has its share of the things that researchers count."""
    fonts = '<link rel="stylesheet" href="https://fonts.test/serif.css">' if nth % 2 else ""
    counter = '<script src="https://counter.test/count.js"></script>' if nth % 5 == 0 else ""
    barred = [agent for agent, every in (("GPTBot", 4), ("CCBot", 8)) if nth % every == 0]
    rules = "".join(f"User-agent: {agent}\nDisallow: /\n\n" for agent in barred)
    rules += "User-agent: *\nDisallow: /private/\n"
    routes: dict[str, Answer] = {"/": _home(name, fonts + counter), "/robots.txt": robots(rules)}
    if nth % 4 == 1:
        contact = f"Contact: mailto:security@{name}.test\nExpires: 2099-01-01T00:00:00Z\n"
        routes["/.well-known/security.txt"] = reply(contact, content_type="text/plain")
    return routes


def _home(name: str, head: str = "") -> bytes:
    title = f"The {name.replace('-', ' ')}"
    html = _document(title, f"<main>\n{_article(title)}</main>\n", head)
    return reply(gzip.compress(html.encode(), mtime=0), content_encoding="gzip")


def _library_routes() -> dict[str, Answer]:
    """Returns a small linked site, with the things that make following links hard."""
    pages = {
        "/": _page("The Town Library", "/calendar/2030/1", "/annual-report.pdf", "/hours"),
        "/about": _page("About us", "/about/print"),
        "/lost-and-found": _page("Lost and found"),  # Only the sitemap leads here.
    }
    for section, names in _SECTIONS.items():
        pages[f"/{section}/"] = _page(_title(section), *(f"/{section}/{name}" for name in names))
        pages |= {f"/{section}/{name}": _page(_title(name)) for name in names}
    locations = "".join(f"<url><loc>https://{_LIBRARY}{path}</loc></url>\n" for path in pages)
    sitemap = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n{locations}</urlset>\n'
    return {
        **pages,
        "/about/print": pages["/about"],
        "/hours": redirect("/visit/opening-hours", 301),
        "/staff/": _page("Staff only"),
        "/robots.txt": robots(f"User-agent: *\nDisallow: /staff/\n\nSitemap: https://{_LIBRARY}/sitemap.xml\n"),
        "/sitemap.xml": reply(f'<?xml version="1.0" encoding="UTF-8"?>\n{sitemap}', content_type="application/xml"),
        "/style.css": reply(_STYLE, content_type="text/css"),
        "/logo.svg": reply(_LOGO, content_type="image/svg+xml"),
        "/annual-report.pdf": reply(_PDF, content_type="application/pdf"),
        "*": _calendar,
    }


def _calendar(hit: Hit) -> bytes:
    """Serves a month that links to the next, without end."""
    match = re.fullmatch(r"/calendar/(\d{1,9})/(\d{1,2})", hit.path)
    if not match:
        return _framed("Not found", "<h1>Not found</h1>\n", 404)
    year, month = int(match[1]), int(match[2])
    following = f"/calendar/{year + month // 12}/{month % 12 + 1}"
    title = f"Calendar for {year}-{month:02d}"
    return _framed(title, f'<h1>{title}</h1>\n<p>Nothing is planned.</p>\n<a href="{following}">Next month</a>\n')


def _page(title: str, *links: str) -> bytes:
    items = "".join(f'<li><a href="{link}">{_title(link)}</a></li>\n' for link in links)
    return _framed(title, _article(title) + (f"<ul>\n{items}</ul>\n" if links else ""))


def _framed(title: str, content: str, status: int = 200) -> bytes:
    menu = "".join(f'<a href="/{section}/">{_title(section)}</a>' for section in _SECTIONS)
    navigation = f'<nav><a href="/"><img src="/logo.svg" alt="Home"></a>{menu}</nav>\n'
    return reply(_document(title, f"{navigation}<main>\n{content}</main>\n{_FOOTER}", _HEAD), status)


def _title(path: str) -> str:
    return re.sub(r"[-/]", " ", path).strip().capitalize()


def _article(topic: str) -> str:
    """Makes up a heading and a few paragraphs, as HTML. The same topic always gives the same text."""
    draw = random.Random(topic)

    def sentence() -> str:
        who, did, what, when, then = (draw.choice(words) for words in (_WHO, _DID, _WHAT, _WHEN, _THEN))
        return f"{who} {did} {what} {when}" + draw.choice((".", f", and {then}."))

    paragraphs = (" ".join(sentence() for _ in range(draw.randint(3, 5))) for _ in range(draw.randint(3, 6)))
    return f"<h1>{escape(topic)}</h1>\n" + "".join(f"<p>{paragraph}</p>\n" for paragraph in paragraphs)


def _document(title: str, body: str, head: str = "") -> str:
    return (
        f'<!doctype html>\n<html lang="en">\n<head><meta charset="utf-8"><title>{escape(title)}</title>{head}</head>\n'
        f"<body>\n{body}</body>\n</html>\n"
    )

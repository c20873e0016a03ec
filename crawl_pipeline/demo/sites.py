"""The sites that the demo crawls. seeds.csv lists them, and a few names that do not exist."""

import gzip

import trustme

from crawl_pipeline.demo import library
from crawl_pipeline.demo.answers import hang, in_turn, redirect, reply, robots, slowly
from crawl_pipeline.demo.prose import article, document
from crawl_pipeline.demo.web import Web, expired_certificate

_HEALTHY = """
    allotments apiary aquarium archive bakery bindery boatyard botanic-garden brass-band brewery chess-club choir
    cinema dairy ferry forge gallery glassworks harbour lighthouse market museum observatory orchard pottery
    printworks railway rowing-club sawmill theatre vineyard weavers windmill
"""


def practice_web() -> Web:
    """Every call serves the same sites. The flaky ones fail the first request that this `Web` gets for them."""
    web = Web()
    _add_reachable(web)
    _add_flaky(web)
    _add_unreachable(web)
    return web


def _add_reachable(web: Web) -> None:
    for name in _HEALTHY.split():
        web.site(f"{name}.test", {"/": _home(name), "/robots.txt": robots("User-agent: *\nDisallow: /private/\n")})
    web.site(library.HOST, library.library_routes())
    web.site("unhurried.test", {"/": slowly(0.3, _home("unhurried"))})
    web.site("http-only.test", {"/": _home("old-homepage")}, schemes=["http"])
    web.site("www.www-only.test", {"/": _home("post-office")})
    web.site("moved.test", {"/": redirect("/en/", 301), "/en/": _home("tourist-office")})
    web.site("renamed.test", {"*": redirect("https://new-name.test/", 301)})
    web.site("new-name.test", {"/": _home("community-centre")})
    for host in ("parked.test", "for-sale.test"):
        web.site(host, {"*": redirect("https://parking.test/")})
    web.site("parking.test", {"/": reply(document("For sale", "<h1>This domain is for sale</h1>\n"))})


def _add_flaky(web: Web) -> None:
    for name in ("busy", "overloaded"):
        web.site(f"{name}.test", {"/": in_turn(reply("Please try again later.", 503), _home(name))})
    for name in ("drowsy", "cold-start"):
        web.site(f"{name}.test", {"/": in_turn(hang, _home(name))})


def _add_unreachable(web: Web) -> None:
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


def _home(name: str) -> bytes:
    title = f"The {name.replace('-', ' ')}"
    html = document(title, f"<main>\n{article(title)}</main>\n")
    return reply(gzip.compress(html.encode(), mtime=0), content_encoding="gzip")

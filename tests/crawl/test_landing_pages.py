"""Challenges, parked domains and forwards, from the response to the row and the report."""

import gzip

import yaml

from crawl_pipeline.demo.answers import page, redirect, reply
from tests.report.reading import methods, words

OK = page("hello")
WALL = "<title>Just a moment...</title><script>window._cf_chl_opt={}</script>"


def stub(target, **headers):
    return reply(f'<title>Moved</title><meta http-equiv="refresh" content="0; url={target}">', **headers)


def test_challenges_and_parking_are_named_and_counted(web, study):
    web.site("packed.test", {"/": reply(gzip.compress(WALL.encode()), Content_Encoding="gzip")})
    web.site("refusing.test", {"/": reply(WALL, 403)})
    web.site("at-robots.test", {"/robots.txt": reply(WALL, 503), "*": OK})
    web.site("only-robots.test", {"/robots.txt": reply(WALL, 403), "/": OK})
    web.site("parked.test", {"/": reply('<script>window.onload=function(){window.location.href="/lander"}</script>')})
    seeds = [f"http://{name}.test/" for name in ("packed", "refusing", "at-robots", "only-robots", "parked")]
    wave = study([*seeds, "http://at-robots.test/second"]).crawl()
    assert wave.table("outcomes").sort("seed_row").select("reason", "challenge", "parked").rows() == [
        ("ok", "cloudflare", None),
        ("http_403", "cloudflare", None),
        ("robots_unreachable", "cloudflare", None),
        ("ok", None, None),
        ("ok", None, "godaddy"),
        ("robots_unreachable", "cloudflare", None),
    ]
    assert [wave.attrition()[count] for count in ("challenged", "parked", "forwarding")] == [1, 1, 1]
    assert "1 domain parked" in methods(wave) and "parked or for sale: 1" in words(wave)


def test_a_forward_is_followed_on_request_as_far_as_a_redirect_would_be(web, study):
    def cookie_wall(hit):
        return OK if hit.headers.get("cookie") == "seen=1" else reply(status=403)

    sites = {
        "chain": {
            "/": stub("/a", Set_Cookie="seen=1"),
            "/a": redirect("/b"),
            "/b": reply(Refresh="0;url=/c"),
            "/c": cookie_wall,
        },
        "circle": {"/": stub("/a"), "/a": stub("/")},
        "dead-end": {"/": stub("/gone")},
        "denied": {"/": stub("/a"), "/robots.txt": reply("User-agent: *\nDisallow: /a")},
        "endless": {"*": lambda hit: stub(f"{hit.path}x")},
        "leaving": {"/": stub("http://elsewhere.example/")},
    }
    for name, routes in sites.items():
        web.site(f"{name}.test", routes)
    trial = study(
        [f"http://{name}.test/" for name in sites], fetch={"max_redirects": 3, "allowed_hosts": ["chain.test"]}
    )
    seen = trial.crawl("seen")
    assert (
        seen.attrition()["forwarding"] == len(sites)
        and seen.row("http://chain.test/")["forwards_to"] == "http://chain.test/a"
    )

    trial.configure(fetch={"follow_forwards": True})
    wave = trial.crawl("followed")
    assert wave.table("outcomes").sort("seed_row").select("reason", "final_url", "forwards_to").rows() == [
        ("ok", "http://chain.test/c", None),
        ("ok", "http://circle.test/a", "http://circle.test/"),
        ("http_404", "http://dead-end.test/gone", None),
        ("robots_denied", "http://denied.test/", None),
        ("ok", "http://endless.test/xxx", "http://endless.test/xxxx"),
        ("ok", "http://leaving.test/", "http://elsewhere.example/"),
    ]
    assert wave.problems() == [] and b"were followed like redirects" in wave.read("methods.md")


def test_a_page_that_has_not_changed_keeps_its_signs(web, study):
    def tagged(answer):
        return lambda hit: b"HTTP/1.1 304 X\r\n\r\n" if "if-none-match" in hit.headers else answer

    web.site("a.test", {"/": tagged(stub("/home", ETag='"1"')), "/home": OK, "/wall": tagged(reply(WALL, ETag='"1"'))})
    trial = study(["http://a.test/", "http://a.test/wall"], revisit=True, fetch={"follow_forwards": True})
    for wave in map(trial.crawl, ("w1", "w2", "w3")):
        assert wave.row("http://a.test/")["final_url"] == "http://a.test/home" and wave.problems() == []
        assert wave.row("http://a.test/wall")["challenge"] == "cloudflare"
    assert wave.row("http://a.test/wall")["status"] == 304


def test_new_studies_follow_forwards(study):
    trial = study(["a.test"])
    assert trial.command("init", "new", "--seeds", "seeds.txt", "--contact", "a@lab.test").returncode == 0
    assert yaml.safe_load((trial.folder / "new.yaml").read_text())["fetch"]["follow_forwards"] is True

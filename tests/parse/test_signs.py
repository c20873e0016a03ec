"""Challenges and parked domains. The pages are written here, in the shapes that the table's sources describe."""

import random
import subprocess
import sys

import msgspec
import pytest

from crawl_pipeline.parse import signs
from crawl_pipeline.parse.markers import TABLE
from crawl_pipeline.parse.signs import Signs
from crawl_pipeline.policy.urls import parse
from tests.parse.responses import SENTENCE, response, signs_of

ARTICLE = "<p>" + SENTENCE * 50
NOISE = f"var z='{random.Random(0).randbytes(25_000).hex()}';"
IMPERVA = '<script src="/_Incapsula_Resource?SWJIYLWA=0123abcd,4567ef01"></script>'
F5 = '<script>window["bobcmn"] = "1011/TSPD/3000";%s</script><script src="/TSPD/08ab?type=11"></script>'
F5_NOTICE = "<noscript>Please enable JavaScript to view the page content.<br/>Your support ID is: 1.</noscript>"
F5_PASSIVE = '<APM_DO_NOT_TOUCH><script>var a=1</script></APM_DO_NOT_TOUCH><script src="/TSPD/08ab?type=9"></script>'
KASADA = '<script>window.KPSDK = {};</script><script src="/a/b/ips.js?x-kpsdk-im=1"></script>'
RELOAD = "<script>setTimeout(function(){ window.location.reload(); }, 5000)</script>"
WIDGET = '<div class="g-recaptcha"></div>'
WIDGETS = [
    WIDGET,
    "<div class=h-captcha></div>",
    "<div class=cf-turnstile></div>",
    "<script src=//w.test/recaptcha/api.js></script>",
    "<script src=//hcaptcha.com/1/api.js></script>",
    "<script src=//smartcaptcha.test/captcha.js></script>",
]

CHALLENGES = {
    "cloudflare": [
        response(cf_mitigated="Challenge", content_type="image/png"),
        response("<title>Just a moment...</title><script>window._cf_chl_opt={}</script>"),
        response("<title>Shop</title><script>window._cf_chl_opt={}</script>" + ARTICLE, 403),
        response('<title>Just a moment...</title><div class="cf-browser-verification">', 503),
        response("<title>Just a moment...</title><script src=//challenges.cloudflare.com/a.js></script>"),
        response("<title>Just a moment...</title><script>a.src='/cdn-cgi/h/orchestrate/chl_page'</script>"),
        response("<title>Just a moment...</title><noscript><p id=challenge-error-text></noscript>"),
        response("<title>Attention Required! | Cloudflare</title>", 403),
        response("<title>Access denied | a.test used Cloudflare to restrict access</title>", 429),
    ],
    "imperva": [
        response(f'<html><head><META NAME="robots" CONTENT="noindex,nofollow">{IMPERVA}<body></body></html>'),
        response(f"<html>{IMPERVA}</html>", packed=True, content_type=None),
        response('<html><iframe src="/_Incapsula_Resource?SWUDNSAI=31"></iframe>'),
        response('<html><iframe src="/_Incapsula_Resource?CWUDNSAI=9"></iframe>', 403),
        response('<html><iframe src="/x">Request unsuccessful. Incapsula incident ID: 1</iframe>'),
        response(f"<html><script>{NOISE[:11_000]}'</script><iframe src=//content.incapsula.com/jsTest.html></iframe>"),
        response("<html><body>Request unsuccessful. Incapsula incident ID: 1"),
        response('<title>a.test</title><form action="/distil_r_captcha.html">', 405),
        response("<title>Pardon Our Interruption</title><p>We took you for a bot."),
    ],
    "imunify360": [
        response("<html><title>One moment, please...</title><body><script>var name='wsidchk'</script>"),
        response(f"{RELOAD}<title>Un momento…</title><script>{NOISE[:11_000]}';n='wsidchk'</script>", packed=True),
        response("<title>One moment, please...</title><h1>Please wait while your request is being verified..."),
        response(f"<title>Bot Verification</title>{WIDGET}<p>Protected by Imunify360"),
        response("<title>Captcha</title><p>Powered by Imunify360"),
    ],
    "litespeed": [response('<title>Bot Verification</title><form id="lsrecaptcha-form"></form>')],
    "f5": [
        response(f"<html>{F5 % ''}</html>"),
        response(f'<html><script src="/TSPD/08ab?type=8"></script>{F5_NOTICE}</html>'),
        response(f"<html><head>{F5 % NOISE}{F5_NOTICE}</head><body></body></html>", server="nginx"),
        response(f"<html><APM_DO_NOT_TOUCH>{F5 % NOISE}</APM_DO_NOT_TOUCH></html>", packed=True),
        response(f"<html>{F5 % NOISE}</html>", packed=True, server="nginx", set_cookie="TS01=1"),
        response(f"<html><script>window['bobcmn']='1';{NOISE}</script><b>What code is in the image?</b><input>"),
        response('<html><link href="/TSPD/?type=25">Please enable JavaScript.<br>Your support ID is: 1'),
        response("<title>Request Rejected</title>Your support ID is: 1"),
        response("<title>Request Rejected</title>The requested URL was rejected."),
    ],
    "akamai": [
        response("<TITLE>Access Denied</TITLE>Reference&#32;&#35;18&#46;1", 403),
        response("<TITLE>Access Denied</TITLE>https&#58;&#47;&#47;errors&#46;edgesuite&#46;net", 403),
        response('<html><div id="sec-if-cpt-container"></div>'),
        response('<title>Challenge Validation</title><iframe src="/_sec/cp_challenge/a.htm"></iframe>'),
        response("""<meta http-equiv=refresh content="5; URL='/?bm-verify=AAQ'"><title>&nbsp;</title>"""),
    ],
    "datadome": [response('<title>a.test</title><script src="https://ct.captcha-delivery.com/c.js"></script>', 403)],
    "perimeterx": [
        response('<title>Access to this page has been denied</title><div id="px-captcha">'),
        response('<title>Robot or human?</title><div id="px-captcha">'),
        response('<title>Shop</title><div id="px-captcha">', 403),
        response('<title>Shop</title><script src="//captcha.px-cdn.net/a/captcha.js"></script>', 403),
    ],
    "aws_waf": [
        response(status=202, x_amzn_waf_action="challenge"),
        response("<title></title><script>window.gokuProps = {}</script>", 202),
        response("<TITLE>ERROR: The request could not be satisfied</TITLE>Request blocked.", 403),
    ],
    "sucuri": [
        response("<title>You are being redirected...</title><script>sucuri_cloudproxy_js=''</script>"),
        response("<title>Sucuri WebSite Firewall - Access Denied</title>", 403),
    ],
    "ddos_guard": [
        response('<title>DDoS-Guard</title><script src="/.well-known/ddos-guard/check"></script>', 403),
        response('<title>DDOS-GUARD</title><script src="https://check.ddos-guard.net/check.js"></script>'),
    ],
    "anubis": [
        response('<title>Making sure you&#39;re not a bot!</title><script id="anubis_challenge"></script>'),
        response('<title>Oh nein!</title><img src="/.within.website/x/cmd/anubis/static/a.webp">'),
    ],
    "kasada": [response(f"<body>{KASADA}"), response("<script>window.KPSDK={}</script><div>Wait</div>", 429)],
    "siteground": [response('<meta http-equiv="refresh" content="0;/.well-known/sgcaptcha/?r=%2F">', 202)],
    "fastly": [response('<link href="/_fs-ch-1a/assets/a.css"><title>Client Challenge</title>')],
    "vercel": [response(status=403, x_vercel_mitigated="deny"), response("<title>Vercel Security Checkpoint</title>")],
    "wordfence": [response("<title>Your access to this site has been limited by the site owner</title>", 503)],
    "radware": [response("<title>Radware Bot Manager Captcha</title>")],
    "captcha": [
        response('<title>Amazon.co.uk</title><form action="/errors/validateCaptcha">'),
        response('<title>Amazon.de</title><form action="/errors_page/validateCaptcha">'),
        *(response(f"<title>Are you a robot?</title>{widget}") for widget in WIDGETS),
        *(response(f"<title>Shop</title>{widget}", 429) for widget in WIDGETS),
    ],
}
LANDER = '<html><head><script>window.onload=function(){window.location.href="/lander"}</script></head></html>'
PARKED = {
    "godaddy": [
        response(status=404, url="https://forsale.godaddy.com/forsale/a.test?utm_source=x"),
        response(LANDER),
        response(LANDER.replace("/lander", "/lander?a=1")),
        response('<script>window.LANDER_SYSTEM="PW"</script><div id=root></div>'),
        response('<title>a.test</title><script src="https://img1.wsimg.com/parking-lander/main.js"></script>'),
    ],
    "afternic": [response(ARTICLE, url="https://www.afternic.com/forsale/a.test")],
    "dan": [response(ARTICLE, url="https://dan.com/buy-domain/a.test?redirected=true")],
    "hugedomains": [response(ARTICLE * 50, url="https://www.hugedomains.com/domain_profile.cfm?d=a.test")],
    "atom": [response(ARTICLE, url="https://www.atom.com/name/Test")],
    "sedo": [
        response(ARTICLE, url="https://sedo.com/search/details/?domain=a.test"),
        response('<title>a.test</title><link rel=icon href="//img.sedoparking.com/logo.png">', x_adblock_key="k"),
        response(f"<html data-adblockkey=k><title>a.test</title><script>{NOISE} go(dto.sedoParkingUrl)</script>"),
    ],
    "bodis": [response('<title>a.test</title><div id=target></div><script>window.park = "eyJ1";</script>')],
    "parkingcrew": [response('<title>a.test</title><script src="//www.parkingcrew.net/a.js"></script>')],
    "parklogic": [response('<title>a.test</title><script src="//parking.parklogic.com/a.js"></script>')],
    "hostinger": [response("<title>Parked Domain name on Hostinger DNS system</title>")],
    "other": [
        response(status=405, server="Parking/1.0"),
        response("<title>a.test</title><p>Related searches", x_adblock_key="k"),
        response('<html data-adblockkey="k"><title>a.test</title>'),
        response("<title>a.test - This website is for sale!</title>"),
        response("<title>This domain may be for sale</title>"),
    ],
}
EXAMPLES = [
    pytest.param(kind, name, example, id=f"{name}-{number}")
    for kind, examples in (("challenge", CHALLENGES), ("parked", PARKED))
    for name in examples
    for number, example in enumerate(examples[name])
]
SHARED_SCRIPTS = [IMPERVA, F5 % "", F5 % NOISE, KASADA, "<script src=/_fs-ch-1a/assets/a.js></script>"]


@pytest.mark.parametrize(("kind", "name", "example"), EXAMPLES)
def test_a_marked_response_is_named(kind, name, example):
    found = signs_of(example)
    assert (found.challenge, found.parked) == ((name, None) if kind == "challenge" else (None, name))


@pytest.mark.parametrize("kind", ["challenge", "parked"])
def test_every_row_and_every_string_in_it_is_exercised(kind, monkeypatch):
    examples = {"challenge": CHALLENGES, "parked": PARKED}[kind]

    def fits_an_example(marker):
        monkeypatch.setattr(signs, "TABLE", msgspec.structs.replace(TABLE, **{kind: (marker,)}))
        return any(getattr(signs_of(example), kind) for example in examples[marker.name])

    rows = list(getattr(TABLE, kind))
    rows += [
        msgspec.structs.replace(row, **{field: (string,)})
        for row in rows
        for field in ("words", "markup")
        for string in getattr(row, field)
        if row.page != "bare"  # Its strings are needed together, to cover the page's scripts.
    ]
    assert [row for row in rows if not fits_an_example(row)] == []


@pytest.mark.parametrize("marker", TABLE.challenge + TABLE.parked, ids=lambda marker: marker.name)
def test_every_row_has_a_condition_and_a_source(marker):
    kind, _, source = marker.source.partition(": ")
    assert kind == "Unconfirmed" or (kind in ("Vendor", "Capture", "Detector") and "/" in source)
    assert source and (marker.header or marker.url or marker.title or marker.markup)


@pytest.mark.parametrize(
    "ordinary",
    [
        response(f"<title>Contact us</title>{WIDGET}"),
        response(f"<form>{WIDGET}</form>"),
        response(f"<title>Log in</title><input type='password'>{WIDGET}", 401),
        response(f"<title>Captcha farms explained</title>{WIDGET}{ARTICLE}"),
        response("<title>Just a moment... explained</title><code>window._cf_chl_opt</code>"),
        response("<title>Just a moment...</title><!-- <script>_cf_chl_opt</script> -->"),
        response("<title>One moment, please...</title><script>loadApp()</script>"),
        response("<title>What is the Vercel Security Checkpoint?</title>"),
        response("<title>Radware: cloud security</title>"),
        response("<title>Hosting</title><p>All plans are protected by Imunify360", 403),
        response("<title>Access Denied</title><p>Sign in to go on.", 403),
        response('<title>Shop</title><script src="/cdn-cgi/challenge-platform/scripts/jsd/main.js"></script>'),
        response('<meta http-equiv=content-security-policy content="frame-src *.captcha-delivery.com;"><div id=app>'),
        response('<script src="/_Incapsula_Resource?SWJIYLWA=01&ns=1&cb=2"></script><script>start()</script>'),
        response('<script>window["loaderConfig"]="/TSPD/?type=21"</script><script src="/TSPD/?type=18"></script>'),
        response(f"<html><body></body>{F5_PASSIVE}</html>"),
        response(f"<html><script>if (old) location = '/a'; else location = '/b'</script>{F5_PASSIVE}", packed=True),
        response('<title>Shop</title><p>Open daily<iframe src="//content.incapsula.com/jsTest.html"></iframe>', 403),
        response(f"<html>{F5 % ('z=1;' * 36_000)}{ARTICLE}", packed=True),
        response('{"marker": "px-captcha"}', 403),
        response(IMPERVA, content_type="text/plain"),
        response(f"User-agent: *\n# {IMPERVA}", content_type=None),
        response(IMPERVA, 404),
        response("<title>403 Forbidden</title><center>cloudflare</center>", 403, server="cloudflare"),
        response(status=503),
        response(ARTICLE, cf_mitigated="none", server="imunify360-webshield/1.21"),
        response(ARTICLE, url="https://www.hugedomains.com/"),
        response(ARTICLE, url="https://sedo.com/us/park-domains/"),
        response(ARTICLE, url="https://www.afternic.com/forsale/search?tlds=com"),
        response(ARTICLE, url="https://jordan.com/buy-domain/a.test"),
        response('<title>Welcome</title><img src="//www.parkingcrew.net/logo.png">', url="http://parkingcrew.net/"),
        response('<title>On parking</title><p>See <a href="https://sedoparking.com/">sedoparking.com/</a>.'),
        response(f'<title>On parking</title><img src="//img.sedoparking.com/logo.png">{ARTICLE}'),
        response(f"<title>News</title>{ARTICLE}", x_adblock_key="k"),
        response("<title>This house is for sale</title>"),
        response("<title>How to tell whether a.test is for sale</title>"),
    ],
)
def test_a_near_miss_has_no_signs(ordinary):
    assert signs_of(ordinary) == Signs()


@pytest.mark.parametrize("script", SHARED_SCRIPTS, ids=lambda script: script[:30])
@pytest.mark.parametrize(
    "rest",
    [
        "<p>Closed today.",
        "<title>App</title>",
        "<div id=root></div>",
        "<app-root></app-root>",
        "<script src=/app.js></script>",
        "<frameset><frame src=/main></frameset>",
        "<img src=/poster.png>",
        "<meta http-equiv=refresh content='0;/nl/'>",
        f"<script>{NOISE[:9000]}'</script><p>Closed today.",
    ],
    ids=lambda rest: rest[:20],
)
def test_a_page_that_only_carries_a_vendors_script_is_no_challenge(script, rest):
    assert [signs_of(response(f"<html>{script}{rest}", packed=packed)).challenge for packed in (0, 1)] == [None] * 2


def test_a_sites_own_refusal_that_carries_a_vendors_script_is_no_challenge():
    assert signs_of(response(f"<h1>Members only</h1>{IMPERVA}", 403)) == Signs()


@pytest.mark.parametrize("padding", range(985, 1030, 4))
def test_a_title_counts_wherever_the_glance_ends(padding):
    body = "<html>".ljust(padding) + "<title>Just a moment...</title><script>_cf_chl_opt</script>".ljust(5000)
    assert signs_of(response(body)).challenge == "cloudflare"


def test_a_parked_page_may_forward_but_a_challenge_may_not():
    assert signs_of(response(LANDER)) == Signs(parked="godaddy", forwards_to="http://a.test/lander")
    assert signs_of(response(LANDER.replace("lander", "in"), cf_mitigated="challenge")) == Signs("cloudflare")
    assert signs_of(CHALLENGES["akamai"][-1]) == Signs("akamai")


def test_a_stub_whose_target_only_starts_like_a_parked_one_is_not_parked():
    assert signs_of(response(LANDER.replace("lander", "landerneau/"))) == Signs(forwards_to="http://a.test/landerneau/")


def test_an_ordinary_page_imports_no_parser():
    code = """
import sys

from tests.parse.responses import response, signs_of
signs_of(response("<title>Shop</title><p>Open daily"))
sys.exit(bool({"selectolax", "resiliparse"} & sys.modules.keys()))"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


PIECES = [
    *"=\"'`(){};0. \n\\\0",
    *("<script>", "</script>", "<!--", "-->", "<noscript>", "<title>", "</title>", "<base", "<body", "<a", ">"),
    *("/*", "//", "\\ud800", "&#", "&#x110000;", "&amp", "href=", "onload=", "location=", "setTimeout(", "function"),
    *("http://[", "//u:p@b.test/", "?é", "#x", "9" * 5000),
    *("<meta http-equiv=refresh content=0;", "<script>location='", "'</script>", IMPERVA),
]


@pytest.mark.parametrize("seed", range(4))
def test_any_bytes_give_signs_that_hold_together(seed):
    chance = random.Random(seed)
    for _ in range(500):
        body = "".join(chance.choices(PIECES, k=chance.randint(0, 12))).encode()
        found = signs_of(
            response(
                body + chance.randbytes(chance.choice([0, 0, 50])),
                chance.choice([200, 200, 202, 403]),
                content_type=chance.choice([None, "text/html", "text/html;charset=utf-16", "text/html;charset=sjis"]),
                content_encoding=chance.choice([None, None, "gzip", "br"]),
                refresh=chance.choice([None, "".join(chance.choices(PIECES, k=3))]),
            )
        )
        assert not found.forwards_to or (parse(found.forwards_to).href == found.forwards_to and not found.challenge)


@pytest.mark.parametrize("piece", PIECES[:-1], ids=lambda piece: ascii(piece[:12]))
def test_a_piece_repeated_to_the_limit_is_no_challenge(piece):
    body = piece * (130_000 // len(piece))
    assert [signs_of(response(start + body, 403)) for start in ("", "<a ")] == [Signs()] * 2

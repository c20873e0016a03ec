import subprocess
import sys

import pytest

from crawl_pipeline.parse.signals import challenge

ARTICLE = "<p>" + "This is an ordinary sentence of an ordinary article. " * 50
WIDGET = '<div class="g-recaptcha"></div>'


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (403, "<title>Just a moment...</title><script>window._cf_chl_opt={}</script>", "cloudflare"),
        (200, "<title>Just a moment...</title><script>window._cf_chl_opt={}</script>", "cloudflare"),
        (403, "<title>Attention Required! | Cloudflare</title>", "cloudflare"),
        (403, "<TITLE>Access Denied</TITLE>Reference&#32;&#35;18&#46;1", "akamai"),
        (200, '<html><iframe src="/x">Request unsuccessful. Incapsula incident ID: 1</iframe>', "imperva"),
        (403, '<title>a.test</title><script src="https://ct.captcha-delivery.com/c.js"></script>', "datadome"),
        (200, '<title>Access to this page has been denied</title><div id="px-captcha">', "perimeterx"),
        (202, "<title></title><script>window.gokuProps = {}</script>", "aws_waf"),
        (200, "<title>You are being redirected...</title><script>sucuri_cloudproxy_js=''</script>", "sucuri"),
        (403, '<title>DDoS-Guard</title><script src="/.well-known/ddos-guard/check"></script>', "ddos_guard"),
        (200, '<title>Making sure you&#39;re not a bot!</title><script id="anubis_challenge"></script>', "anubis"),
        (429, "<title>Vercel Security Checkpoint</title>", "vercel"),
        (200, "<title>Request Rejected</title>Your support ID is: 1", "f5"),
        (200, f"<title>Are you a robot?</title>{WIDGET}", "captcha"),
        (429, f"<title>Shop</title>{WIDGET}", "captcha"),
        (200, f"<title>Contact us</title>{WIDGET}", None),
        (200, f"<form>{WIDGET}</form>", None),
        (401, f'<title>Log in</title><input type="password">{WIDGET}', None),
        (200, f"<title>Captcha farms explained</title>{WIDGET}{ARTICLE}", None),
        (200, "<title>Just a moment... explained</title><code>window._cf_chl_opt</code>", None),
        (200, '<title>Shop</title><script src="/cdn-cgi/challenge-platform/scripts/jsd/main.js"></script>', None),
        (200, '{"marker": "px-captcha"}', None),
        (403, "<title>403 Forbidden</title><center>cloudflare</center>", None),
        (503, "", None),
    ],
)
def test_challenge(status, body, expected):
    assert challenge(status, {"server": "cloudflare"}.get, lambda size: body.encode()[:size]) == expected


@pytest.mark.parametrize("padding", range(985, 1030, 4))
def test_a_title_counts_wherever_the_first_glance_ends(padding):
    body = b"<html>".ljust(padding) + b"<title>Just a moment...</title><script>_cf_chl_opt</script>"
    assert challenge(200, {}.get, lambda size: body[:size]) == "cloudflare"


def test_a_header_is_enough():
    assert challenge(200, {"cf-mitigated": "Challenge"}.get, lambda size: b"") == "cloudflare"


def test_no_parser_is_imported():
    code = "import sys, crawl_pipeline.parse.signals; sys.exit('selectolax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

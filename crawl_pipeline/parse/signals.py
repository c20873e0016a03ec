"""Signs that a response is not the page that a visitor would see: a bot challenge."""

import re
from collections.abc import Callable

CHALLENGE_BYTES = 8192
_GLANCE_BYTES = 1024

_HEADERS = {
    "cf-mitigated": ("cloudflare", ("challenge",)),
    "x-amzn-waf-action": ("aws_waf", ("challenge", "captcha", "block")),
    "x-vercel-mitigated": ("vercel", ("challenge", "deny")),
}
_REFUSALS = frozenset({202, 401, 403, 405, 406, 412, 418, 428, 429, 451, 498, 503})
# Pages that are merely served through these products carry their scripts too, so none of those is a marker.
_MARKUP = (
    (
        "cloudflare",
        (b"_cf_chl_opt", b"cf-browser-verification", b"/orchestrate/chl_page", b'id="challenge-error-text"'),
    ),
    ("imperva", (b"_incapsula_resource?cwudnsai", b"_incapsula_resource?swudnsai", b"distil_r_captcha")),
    ("datadome", (b"captcha-delivery.com",)),
    ("perimeterx", (b"px-captcha", b"captcha.px-cdn.net")),
    ("aws_waf", (b"window.gokuprops",)),
    ("sucuri", (b"sucuri_cloudproxy_js",)),
    ("ddos_guard", (b"/.well-known/ddos-guard/", b"check.ddos-guard.net")),
    ("anubis", (b"anubis_challenge", b"/.within.website/x/")),
    ("akamai", (b"sec-if-cpt-container", b"/_sec/cp_challenge/", b"bm-verify=")),
    ("kasada", (b"window.kpsdk=",)),
    ("siteground", (b"/.well-known/sgcaptcha/",)),
    ("fastly", (b"/_fs-ch-",)),
    ("captcha", (b"/errors/validatecaptcha",)),
)
# A vendor's own title, and words that only its block page shows beneath it.
_WORDING = (
    ("cloudflare", b"attention required! | cloudflare", b""),
    ("cloudflare", b"used cloudflare to restrict access", b""),
    ("cloudflare", b"just a moment...", b"challenges.cloudflare.com"),
    ("akamai", b"access denied", b"reference&#32;&#35;"),
    ("akamai", b"access denied", b"errors.edgesuite.net"),
    ("imperva", b"", b"incapsula incident id"),
    ("imperva", b"pardon our interruption", b"bot"),
    ("perimeterx", b"access to this page has been denied", b""),
    ("aws_waf", b"the request could not be satisfied", b"request blocked"),
    ("sucuri", b"sucuri website firewall - access denied", b""),
    ("vercel", b"vercel security checkpoint", b""),
    ("f5", b"request rejected", b"support id"),
    ("wordfence", b"your access to this site has been limited", b""),
    ("radware", b"radware", b"captcha"),
)
_WIDGETS = (
    b"g-recaptcha",
    b"h-captcha",
    b"cf-turnstile",
    b"recaptcha/api.js",
    b"hcaptcha.com/1/api.js",
    b"smartcaptcha",
)
_SUSPECT_TITLE = re.compile(
    rb"just a moment|one moment|one more step|attention required|access (?:denied|to this)|pardon our|ddos.guard"
    rb"|making sure you|are you (?:a |not a )?(?:human|robot)|(?:human|bot|robot|security) (?:verif|check)|captcha"
    rb"|verify(?:ing)? (?:you|that you)|checking your|you are being redirected|request rejected|client challenge"
    rb"|challenge validation|vercel security|sucuri website|radware|amazon\.[a-z.]{2,6}$|&nbsp;$|$"
)
_TITLE = re.compile(rb"<(?:title|TITLE)[^<>]*+>([^<]{0,200})")
_NOT_TEXT = re.compile(rb"<(script|style)\b.*?(?:</\1|\Z)|<[^<>]*+>?", re.S)
_MOST_CHALLENGE_TEXT = 1500


def challenge(status: int, header: Callable[[str], str | None], opening: Callable[[int], bytes]) -> str | None:
    """Returns whose challenge or block page this is, or "captcha" for one of no known vendor.

    `header` gives a value for a lower-case name, and `opening` about so many of the body's first bytes.
    """
    for name, (whose, values) in _HEADERS.items():
        if (value := header(name)) and value.lower() in values:
            return whose
    refused = status in _REFUSALS
    if not refused and (status != 200 or _has_ordinary_title(opening(_GLANCE_BYTES))):
        return None
    body_start = opening(CHALLENGE_BYTES)
    found = _TITLE.search(body_start, 0, CHALLENGE_BYTES)
    title = found[1].strip().lower() if found else b""
    if not refused and not (_SUSPECT_TITLE.match(title) and b"<" in body_start[:64]):
        return None
    body = body_start[:CHALLENGE_BYTES].lower()
    vendor = next((name for name, markers in _MARKUP if any(marker in body for marker in markers)), None)
    worded = next((name for name, heading, words in _WORDING if heading in title and words in body), None)
    if refused and (vendor or worded):
        return vendor or worded
    has_widget = (refused or title) and any(w in body for w in _WIDGETS)
    if not (vendor or worded or has_widget):
        return None
    # An article about challenges has much text, and quotes their markers in it.
    text = b" ".join(_NOT_TEXT.sub(b" ", body).split())
    if len(text) > _MOST_CHALLENGE_TEXT or any(marker in text for _, markers in _MARKUP for marker in markers):
        return None
    if vendor or (worded and (title or b"<iframe" in body)):
        return vendor or worded
    is_form = any(field in body for field in (b'type="password"', b'type="email"', b"<textarea"))
    return "captcha" if has_widget and not is_form else None


def _has_ordinary_title(start: bytes) -> bool:
    """Says whether the title is no challenge's, which clears most pages before more of them is decompressed."""
    found = _TITLE.search(start)
    return found is not None and found.end() < len(start) and not _SUSPECT_TITLE.match(found[1].strip().lower())

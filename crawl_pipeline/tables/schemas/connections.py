"""The tables of what the connections showed."""

import polars as pl

from crawl_pipeline.tables.schemas.crawl import OUTCOMES
from crawl_pipeline.tables.schemas.table import BIG, FLAG, INT, TEXT, TIME, table

HOPS = table(
    "hops",
    "One row per request of each URL's last attempt, answered or not. What our own rules forbade has none.",
    *(column for column in OUTCOMES.columns if column.name in ("url_id", "seed_row", "url")),
    (
        "hop",
        INT,
        "The place in the chain of redirects, from 0; joins `headers.hop`. "
        "A bare domain's spellings that did not stand have negative numbers, in the order in which they were tried.",
    ),
    ("hop_url", TEXT, "What was asked for."),
    ("host", TEXT, "Its host; joins `dns.host`."),
    ("status", INT, "The response's status. Null if there was none."),
    ("final", FLAG, "Whether the chain of redirects ends here. Unlike in `headers`, that may be an unanswered hop."),
    ("reason", TEXT, "Why there was no response. The failure may have met the origin's robots.txt, which goes first."),
    ("detail", TEXT, "The cause in words, such as `expired`."),
    ("address", TEXT, "The IP address that accepted the connection. Null if none did, and through a proxy."),
    ("tls_version", TEXT, "Such as `TLSv1.3`. Null unless the handshake was completed."),
    ("tls_cipher", TEXT, "The cipher suite that the server chose, as OpenSSL names it."),
    ("chain", pl.List(TEXT), "The `certificates.sha256` of each certificate as sent, leaf first. Null if none was."),
)

CERTIFICATES = table(
    "certificates",
    "One row per certificate that a server sent, accepted or not. What cannot be read from one is null.",
    ("sha256", TEXT, "The SHA-256 of `der`, in hex."),
    ("der", pl.Binary(), "The certificate itself. Null only if the store lost it, and no server sent it again."),
    ("subject", TEXT, "Whose it is, as in RFC 4514: `CN=example.org`."),
    ("issuer", TEXT, "Who issued it, in the same form."),
    ("names", pl.List(TEXT), "Its alternative names: the DNS names, then the IP addresses."),
    ("not_before", TIME, "When it becomes valid."),
    ("not_after", TIME, "When it expires."),
    ("key_type", TEXT, "`RSA`, `EC`, `Ed25519`, `Ed448` or `DSA`, or else the algorithm's object identifier."),
)

DNS = table(
    "dns",
    "One row per record in the answer for a host. Each host has one answer: the wave's latest that had any records.",
    ("host", TEXT, "The name that was looked up."),
    ("name", TEXT, "Whose record it is: the host's, or that of a name that its aliases lead to."),
    ("type", TEXT, "`A`, `AAAA` or `CNAME`."),
    ("value", TEXT, "An address, or a name in lower case and without a final dot."),
    ("ttl", BIG, "In seconds, as the resolver gave it. A cache gives the time that is left."),
    ("looked_up_at", TIME, "When the answer came."),
)

CONNECTION_TABLES = (HOPS, CERTIFICATES, DNS)

"""The practice list: every kind of site, each on an address of its own, and the outcome that a good day gives it."""

import random
import socket
import subprocess
import threading
from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple

from crawl_pipeline.demo.answers import hang, redirect, reply, robots
from crawl_pipeline.demo.web import expired_certificate
from tests.web import Web


class OpenWeb(Web):
    """Answers on every loopback address, so it belongs in a network namespace.

    Its name server has a thread of its own, so that a rush of handshakes does not look like a resolver's trouble.
    """

    listens_on = "0.0.0.0"

    def __init__(self):
        super().__init__()
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**23)
        server.bind(("127.0.0.1", 53))
        self.resolver = "127.0.0.1:53"
        self._names.connection_made(server)
        threading.Thread(target=self._answer_names, args=[server], daemon=True).start()

    def _answer_names(self, server):
        while True:
            with suppress(OSError):  # the network is out
                self._names.datagram_received(*server.recvfrom(4096))

    def site(self, host, routes, **options):
        super().site(host, routes, **options)
        self._choose_certificate(SimpleNamespace(), host, None)  # now, not in the rush


class Kind(NamedTuple):
    share: int
    reason: str
    variant: str | None = None  #: with `{}` for the domain
    #: The second digit of its address, which the firewall acts on.
    network: int = 1


REFUSES_HTTPS, DROPS_HTTPS, REFUSES_ALL, DROPS_ALL = 2, 3, 4, 5
KINDS = {
    "plain": Kind(34, "ok", "https://{}/"),
    "to-www": Kind(20, "ok", "https://{}/"),
    "large": Kind(2, "ok", "https://{}/"),
    "www-only": Kind(4, "ok", "https://www.{}/"),
    "empty-apex": Kind(2, "ok", "https://www.{}/"),
    "http-only": Kind(4, "ok", "http://{}/", REFUSES_HTTPS),
    "filtered": Kind(2, "ok", "http://{}/", DROPS_HTTPS),
    "expired": Kind(2, "ok", "http://{}/"),
    "second-pass": Kind(4, "ok", "https://{}/"),
    "third-pass": Kind(6, "ok", "https://{}/"),
    "gone": Kind(8, "nxdomain"),
    "lame": Kind(2, "dns_error"),
    "refusing": Kind(2, "connect_error", None, REFUSES_ALL),
    "dropping": Kind(2, "timeout", None, DROPS_ALL),
    "hanging": Kind(2, "timeout"),
    "forbidden": Kind(2, "http_403", "https://{}/"),
    "denying": Kind(2, "robots_denied"),
}


def populate(web, count, pass_of):
    """Adds the sites, and returns each one's reason and spelling. `pass_of` gives the pass that a domain is in."""
    draw, expected = random.Random(0), {}
    hundred = [name for name, kind in KINDS.items() for _ in range(kind.share)]
    draw.shuffle(hundred)

    def from_pass(number, answer):
        return lambda hit: answer if pass_of(hit.host) >= number else reply(status=503)

    for number in range(count):
        name = hundred[number % len(hundred)]
        kind, domain = KINDS[name], f"{name}-{number}.test"
        expected[domain] = kind.reason, kind.variant and kind.variant.format(domain)
        size = 600_000 if name == "large" else draw.randint(5_000, 60_000)
        home = reply(f"<title>{domain}</title><p>{draw.randbytes(size // 2).hex()}")
        apex = {
            "to-www": {"*": redirect(f"https://www.{domain}/", 301)},
            "empty-apex": {},
            "second-pass": {"/": from_pass(2, home)},
            "third-pass": {"/": from_pass(3, home)},
            "hanging": {"/": hang},
            "forbidden": {"/": reply("No", 403)},
            "denying": {"/": home, "/robots.txt": robots("User-agent: *\nDisallow: /\n")},
        }.get(name, {"/": home})
        address = f"127.{kind.network}.{number // 250}.{1 + number % 250}"
        if name not in ("gone", "lame", "www-only"):
            cert = expired_certificate(domain, web.ca) if name == "expired" else None
            web.site(domain, apex, cert=cert, address=address)
        # A healthy site's www answers too, so that a wrong spelling would go through.
        if kind.reason == "ok":
            web.site(f"www.{domain}", {"/": home}, address=address)
    https = web.ports[443]
    firewall(
        "sites",
        f"ip daddr 127.{REFUSES_HTTPS}.0.0/16 tcp dport {https} reject with tcp reset",
        f"ip daddr 127.{DROPS_HTTPS}.0.0/16 tcp dport {https} drop",
        f"ip daddr 127.{REFUSES_ALL}.0.0/16 meta l4proto tcp reject with tcp reset",
        f"ip daddr 127.{DROPS_ALL}.0.0/16 drop",
    )
    return expected


def firewall(name, *rules, priority=0):
    """Replaces a table of rules for incoming packets."""
    chain = f"chain rules {{ type filter hook input priority {priority}\n" + "".join(f"{rule}\n" for rule in rules)
    script = f"table inet {name}\ndelete table inet {name}\ntable inet {name} {{\n{chain}}}\n}}\n"
    subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True)

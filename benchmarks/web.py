"""The web that the benchmarks crawl: nginx and dnsmasq, in a network namespace that has only loopback."""

import gzip
import shutil
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trustme
from domains import FILTERED, PARKING, PARKING_URL, Domain, Kind

DOCS = Path("/usr/share/doc/python3.11/html")
HOSTS = 1000
SLOW_PORT, SHELL_PORT = 81, 82
_DOMAINS_PER_CERTIFICATE = 50

_NGINX = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
user root; daemon off; pid {folder}/nginx.pid; error_log {folder}/nginx.log; worker_rlimit_nofile 19000;
events {{ worker_connections 18000; }}
http {{
    types {{ text/html html; text/plain txt; text/css css; text/javascript js; image/png png; image/svg+xml svg; }}
    default_type application/octet-stream; charset utf-8; gzip_static on; access_log off; keepalive_requests 100000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    log_format times '$host $msec $request_time $uri';
    root {folder}/docs; ssl_protocols TLSv1.2 TLSv1.3;
    server_names_hash_max_size 1048576; server_names_hash_bucket_size 256;
    map_hash_max_size 1048576; map_hash_bucket_size 256;
    server {{
        listen 80 default_server backlog=8192; listen 443 ssl default_server backlog=8192; ssl_reject_handshake on;
    }}
    server {{
        listen {slow} backlog=8192; access_log {folder}/slow.log times buffer=64k flush=1s;
        location / {{ echo_sleep 0.1; echo_exec /at-once$uri; }}
        location /hang/ {{ echo_sleep 600; }}
        location /at-once/ {{ alias {folder}/docs/; }}
    }}
    server {{
        listen {shell};
        location /app/ {{ default_type text/html; return 200 '<div id="app"></div><script src="/app.js"></script>'; }}
    }}
    include {folder}/domains.conf;
}}
"""
#: The domains that share a certificate. Maps give each host its `$kind`, `$page` and the seconds that it takes.
_DOMAINS = """
server {{
    listen 80; listen 443 ssl; server_name {names};
    ssl_certificate {certificate}; ssl_certificate_key {certificate};
    location = /robots.txt {{ echo_sleep $robots_seconds; echo_exec @answer; }}
    location / {{ echo_sleep $page_seconds; echo_exec @answer; }}
    location @answer {{
        if ($kind = moves_to_www) {{ return 301 https://www.$host$request_uri; }}
        if ($kind = parked) {{ return 302 {parking}; }}
        rewrite ^/robots.txt$ /rules.txt break;
        rewrite ^ $page break;
    }}
}}
"""
_FIREWALL = f"table ip web {{ chain arriving {{ type filter hook input priority 0; ip daddr {FILTERED} drop; }}; }}"
_DNSMASQ = ["dnsmasq", "--no-daemon", "--conf-file=", "--no-resolv", "--no-hosts", "--local=/test/", "--local-ttl=300"]
_FOR_EVER = 3600
_APP = """fetch(location.pathname.slice(4)).then(answer => answer.text()).then(html => {
    app.innerHTML = new DOMParser().parseFromString(html, "text/html").querySelector(".body").innerHTML })"""


@dataclass
class Web:
    folder: Path
    pages: list[str]  #: a hundred paths, of pages of ordinary size
    authority: trustme.CA = field(default_factory=trustme.CA)
    servers: ExitStack = field(default_factory=ExitStack)

    def host(self, number: int) -> str:
        return f"127.{1 + number // 250}.{1 + number % 250}.1"

    def urls(self, count: int, port: int = 80) -> list[str]:
        """The hosts in turn, as a peer likes them best."""
        suffix = "" if port == 80 else f":{port}"
        rounds = ((n % HOSTS, n // HOSTS) for n in range(count))
        return [f"http://{self.host(h)}{suffix}{self.page(h + r)}{f'?{r}' if r >= 100 else ''}" for h, r in rounds]

    def page(self, number: int) -> str:
        return self.pages[number % len(self.pages)]

    def start(self, domains: Sequence[Domain] = ()) -> None:
        """Starts the servers afresh. Besides the numbered hosts, they serve these domains."""
        self.servers.close()
        named = [PARKING, *(domain for domain in domains if domain.address)]
        (hosts := self.folder / "hosts").write_text("".join(f"{d.address} {' '.join(d.hosts)}\n" for d in named))
        (self.folder / "domains.conf").write_text("".join([*self._maps(named), *self._server_blocks(named)]))
        for command in (["nginx", "-c", self.folder / "nginx.conf"], [*_DNSMASQ, f"--addn-hosts={hosts}"]):
            server = self.servers.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            self.servers.callback(server.terminate)
        self._wait_until_served()

    def _maps(self, domains: list[Domain]) -> Iterator[str]:
        hanging = (Kind.HANGS_AT_ROBOTS, Kind.HANGS_AT_PAGE)
        values = {  # a leading dot covers `www.` too
            "kind": {d.name if d.kind == Kind.MOVES_TO_WWW else f".{d.name}": d.kind for d in domains},
            "page": {f".{d.name}": self.page(number) for number, d in enumerate(domains)},
            "robots_seconds": {f".{d.name}": _FOR_EVER if d.kind == hanging[0] else d.seconds for d in domains},
            "page_seconds": {f".{d.name}": _FOR_EVER if d.kind in hanging else d.seconds for d in domains},
        }
        for variable, by_host in values.items():
            lines = "".join(f"{host} {value};\n" for host, value in by_host.items())
            yield f"map $host ${variable} {{ hostnames;\n{lines}}}\n"

    def _server_blocks(self, domains: list[Domain]) -> Iterator[str]:
        for first in range(0, len(domains), _DOMAINS_PER_CERTIFICATE):
            names = [host for domain in domains[first : first + _DOMAINS_PER_CERTIFICATE] for host in domain.hosts]
            certificate = self.folder / f"certificate-{first}.pem"
            self.authority.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(certificate)
            yield _DOMAINS.format(names=" ".join(names), certificate=certificate, parking=PARKING_URL)

    def _wait_until_served(self) -> None:
        context = ssl.create_default_context(cafile=self.folder / "ca.pem")
        for _ in range(600):
            with suppress(OSError), socket.create_connection((PARKING.name, 443)) as connection:
                return context.wrap_socket(connection, server_hostname=PARKING.name).close()
            time.sleep(0.2)
        raise SystemExit(f"nginx or dnsmasq did not start.\n{(self.folder / 'nginx.log').read_text()}")


@contextmanager
def serve(folder: Path) -> Iterator[Web]:
    if {name for _, name in socket.if_nameindex()} - {"lo", "sit0", "tunl0", "ip6tnl0"}:
        raise SystemExit("Use `make bench`: the benchmarks run only where there is no network but loopback.")
    web = Web(folder, _copy_docs(folder / "docs"))
    web.authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    (folder / "nginx.conf").write_text(_NGINX.format(folder=folder, slow=SLOW_PORT, shell=SHELL_PORT))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["nft", _FIREWALL], check=True)
    subprocess.run(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"], check=True)
    with web.servers:
        yield web


def _copy_docs(target: Path) -> list[str]:
    shutil.copytree(DOCS, target, ignore_dangling_symlinks=True)
    (target / "app.js").write_text(_APP)
    (target / "rules.txt").write_text("User-agent: *\nDisallow: /admin/\nDisallow: /search\nDisallow: /*?session=\n")
    files = sorted(target.rglob("*.html"))
    for file in files:
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    ordinary = [file for file in files if file.parent.name == "library" and 30_000 < file.stat().st_size < 130_000]
    return [f"/{file.relative_to(target)}" for file in ordinary[:100]]

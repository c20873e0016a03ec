"""Downloads a list that is given by its URL.

The list's server is the user's own choice, like the proxy and the webhook, and may be on their own network. So its name
is for the system to resolve, whatever resolvers the crawl measures with.
"""

import socket
import ssl
import time
from pathlib import Path
from urllib.parse import unquote

import certifi
import httpx

from crawl_pipeline.errors import BadInput
from crawl_pipeline.net.exchange import FetchError
from crawl_pipeline.net.guard import public_only
from crawl_pipeline.net.tls import trust
from crawl_pipeline.policy.urls import InvalidUrl, Url, parse
from crawl_pipeline.seeds.files import MAX_BYTES, Unreadable
from crawl_pipeline.study.network import Network

MAX_REDIRECTS = 10
MAX_SILENCE = 60.0
MAX_SECONDS = 3600.0


def download(url: str, target: Path, network: Network, user_agent: str) -> None:
    """Saves the list at `target`, which appears whole or not at all."""
    try:
        source = parse(url)
    except InvalidUrl as error:
        raise BadInput(f"The seed list's URL cannot be used: {error}.") from None
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    try:
        with _client(network, user_agent) as client:
            _save(client, source, partial, network)
        partial.replace(target)
    except (Unreadable, httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        # The query may hold a token, so it is left out like the credentials.
        raise BadInput(f"Cannot download the seed list {source.origin}{source.path}: {_cause(error)}.") from None
    finally:
        partial.unlink(missing_ok=True)


def _client(network: Network, user_agent: str) -> httpx.Client:
    tls = ssl.create_default_context(cafile=certifi.where())
    if network.ca_bundle:
        trust(tls, network.ca_bundle)
    proxy = None
    if network.proxy:
        address = httpx.URL(network.proxy.get_secret_value())
        proxy = httpx.Proxy(address, ssl_context=tls if address.scheme == "https" else None)
    headers = {"User-Agent": user_agent, "Accept-Encoding": "gzip"}
    return httpx.Client(headers=headers, verify=tls, proxy=proxy, timeout=MAX_SILENCE, trust_env=False)


def _save(client: httpx.Client, source: Url, target: Path, network: Network) -> None:
    deadline = time.monotonic() + MAX_SECONDS
    user, _, password = source.userinfo.partition(":")
    auth = (unquote(user), unquote(password)) if source.userinfo else None
    url = source
    # Redirects are followed here because httpx would read each one's body into memory, however large.
    for _hop in range(MAX_REDIRECTS + 1):
        with client.stream("GET", url.href, auth=auth if url.origin == source.origin else None) as response:
            if not response.has_redirect_location:
                return _save_body(response, target, deadline)
        try:
            url = parse(response.headers["location"], url.href)
        except InvalidUrl as error:
            raise Unreadable(f"it redirects to a bad URL ({error})") from None
        # The user chose the first host, which may well be on their own network. The server chose this one.
        if url.host != source.host and not network.allow_private and _is_private(url.host, bool(network.proxy)):
            raise Unreadable(f"it redirects to {url.host}, which is not public. `network.allow_private` allows that")
    raise Unreadable(f"it redirects more than {MAX_REDIRECTS} times")


def _save_body(response: httpx.Response, target: Path, deadline: float) -> None:
    if response.status_code != 200:
        raise Unreadable(f"the server answered with status {response.status_code}")
    too_large = Unreadable(f"it is larger than the limit of {MAX_BYTES // 10**9} GB")
    if int(response.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large
    with target.open("wb") as file:
        # A gzip Content-Encoding is left on: reading the list unpacks it, and guards against bombs.
        for chunk in response.iter_raw():
            file.write(chunk)
            if file.tell() > MAX_BYTES:
                raise too_large
            if time.monotonic() > deadline:
                raise Unreadable("it took more than an hour. Download it yourself and give its path")


def _is_private(host: str, through_proxy: bool) -> bool:
    try:
        # Behind a proxy, names are the proxy's to resolve.
        found = socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST if through_proxy else 0)
        addresses = tuple(str(address[0]) for *_, address in found)
        return public_only(addresses) != addresses
    except socket.gaierror:
        return False
    except FetchError:
        return True


def _cause(error: Exception) -> str:
    if isinstance(error, httpx.TimeoutException):
        return f"the server was silent for {MAX_SILENCE:g} seconds"
    if isinstance(error, httpx.RemoteProtocolError):
        return "the answer was cut short, or was not valid HTTP"
    if _is_failed_lookup(error):
        return "the system's resolver did not find its host or proxy. `network.resolvers` serves only the crawl"
    return "".join(filter(str.isprintable, str(error)))[:300] or type(error).__name__


def _is_failed_lookup(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, socket.gaierror) or _is_failed_lookup(error.__context__))

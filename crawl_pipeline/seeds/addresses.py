"""From an address as typed to its canonical URL, host and site."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from crawl_pipeline.policy.sites import is_address, site_of, suffix_endings
from crawl_pipeline.policy.urls import MAX_URL_LENGTH, InvalidUrl, Url, canonical, without_credentials


class Address(NamedTuple):
    """An address as typed, and what it means. An invalid one has no `url`, and `detail` says why."""

    input: str
    url: str | None
    host: str | None
    site: str | None
    bare: bool
    userinfo: str | None = None
    detail: str | None = None


_SCHEMA = pl.Schema({name: pl.Boolean if name == "bare" else pl.String for name in Address._fields})

# "example.org:8080" has a port, not a scheme.
_SCHEME = re.compile(r"https?:|[a-z][a-z0-9+.-]*:(?![0-9]+(?:[/?#]|$))", re.IGNORECASE)
# feed://a.test/ stands for http, and feed:https://a.test/ for what follows it. Podcasts have schemes of their own.
_FEED_SCHEME = re.compile(r"(?:feed(s)?|itpc|pcast):(?:(?://)?(?=https?:)|(//)|(?![0-9]+(?:[/?#]|$)))", re.IGNORECASE)
_DNS_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_PLAIN_HOST = rf"^(?:(?:[a-z0-9_-]+\.)+[a-z][a-z0-9-]*|(?:{_OCTET}\.){{3}}{_OCTET})$"
_PLAIN_PORT = r"^(?:[1-9][0-9]{3}|[1-5][0-9]{4}|6[0-4][0-9]{3})$"
_PLAIN_PATH = r"^[A-Za-z0-9._~!$&()*+,;=:/?-]*$"


def read_address(text: str, strip_params: Sequence[str] = ()) -> Address:
    """Reads one address. This is the rule: `with_addresses` gives the same results, faster."""
    prefix = ""
    if feed := _FEED_SCHEME.match(text):
        prefix, text = feed[0], text[feed.end() :]
    shown = (prefix + without_credentials(text))[:MAX_URL_LENGTH]
    if feed and feed[2]:
        text = f"{'https' if feed[1] else 'http'}://{text}"
    bare = not _SCHEME.match(text)
    try:
        url = _bare_url(text, strip_params) if bare else canonical(text, strip_params=strip_params)
        if not is_address(url.host) and not (len(url.host) <= 253 and _DNS_NAME.fullmatch(url.host)):
            raise InvalidUrl("the host is not a domain name")
    except InvalidUrl as error:
        return Address(shown, None, None, None, bare, detail=str(error))
    return Address(shown, url.href, url.host, site_of(url.host), bare, url.userinfo or None)


def _bare_url(text: str, strip_params: Sequence[str]) -> Url:
    """Reads an address that has no scheme. Words, numbers and e-mail addresses are not taken for hosts."""
    if not text:
        raise InvalidUrl("the address is empty")
    text = text.removeprefix("//")
    if text.startswith(("/", "\\")):
        raise InvalidUrl("a path without a host")
    url = canonical(f"https://{text}", strip_params=strip_params)
    if url.userinfo:
        raise InvalidUrl("an e-mail address, or credentials without a scheme")
    if ":" not in url.host:
        number = is_address(url.host) and not text.startswith(url.host)
        if number or ("." not in url.host and url.host != "localhost"):
            raise InvalidUrl("not a domain name or a URL")
    return url


def with_addresses(batch: pl.DataFrame, strip_params: Sequence[str]) -> pl.DataFrame:
    """Replaces the column `input` with the fields of `Address`."""
    plain = _read_plain(batch["input"], bool(strip_params))
    rest = plain.filter(pl.col("url").is_null())
    addresses = [read_address(text, strip_params) for text in rest["input"].to_list()]
    others = pl.DataFrame(addresses, _SCHEMA, orient="row").with_columns(rest["at"])
    read = pl.concat([plain.filter(pl.col("url").is_not_null()), others], how="diagonal").sort("at")
    return batch.drop("input").hstack(read.select(_SCHEMA.names()))


def without_doubtful(batch: pl.DataFrame) -> pl.DataFrame:
    """Makes the entries invalid whose cells may hold several addresses, rather than fetch one that nobody meant."""
    doubtful, why = pl.col("is_doubtful"), "it may be several addresses: give each a row, or percent-encode this URL"
    return batch.with_columns(
        pl.when(~doubtful).then(pl.col("url", "host", "site", "userinfo")).name.keep(),
        input=pl.when(doubtful).then(pl.col("input").str.replace_all(r"://[^/?#\s]*@", "://")).otherwise("input"),
        detail=pl.when(doubtful).then(pl.lit(why)).otherwise("detail"),
    ).drop("is_doubtful")


def _read_plain(texts: pl.Series, has_params_to_strip: bool) -> pl.DataFrame:
    """Reads the addresses that need only a scheme, a slash and lower case, as most do. `url` is null for the rest."""
    text, scheme, host, port, path = map(pl.col, ("input", "scheme", "host", "port", "path"))
    is_plain = (
        (text.str.len_bytes() == text.str.len_chars())
        & (text.str.len_bytes() < MAX_URL_LENGTH // 2)
        & host.str.contains(_PLAIN_HOST)
        & (host.str.len_bytes() <= 63)
        & ~host.str.contains("xn--", literal=True)
        & (port.is_null() | port.str.contains(_PLAIN_PORT))
        & path.str.contains(_PLAIN_PATH)
        & ~path.str.contains(r"/\.|\?" if has_params_to_strip else r"/\.")
    )
    url = pl.concat_str(scheme.fill_null("https://"), host, (":" + port).fill_null(""), path)
    plain = (
        texts.to_frame("input")
        .with_row_index("at")
        .with_columns(scheme=text.str.extract(r"^(?i-u:https?)://", 0).str.to_lowercase())
        .with_columns(rest=text.str.slice(scheme.str.len_bytes().fill_null(0)).str.splitn("/", 2))
        .with_columns(pl.col("rest").struct.rename_fields(["authority", "path"]).struct.unnest())
        .with_columns(authority=pl.col("authority").str.to_lowercase().str.splitn(":", 2), path=path.fill_null(""))
        .with_columns(pl.col("authority").struct.rename_fields(["host", "port"]).struct.unnest())
        .with_columns(path="/" + path)
        .select(
            "at", "input", url=pl.when(is_plain).then(url), host=pl.when(is_plain).then(host), bare=scheme.is_null()
        )
    )
    return plain.with_columns(site=_sites(plain["host"]))


def _sites(hosts: pl.Series) -> pl.Series:
    """Returns the last two labels, unless the Public Suffix List has a rule that ends in them."""
    labels = hosts.str.split(".")
    ending, last = labels.list.tail(2).list.join("."), labels.list.last()
    endings = pl.Series(suffix_endings()).implode()
    special = (ending.is_in(endings) | ("*." + last).is_in(endings) | last.str.contains("^[0-9]")).arg_true()
    return ending.scatter(
        special, pl.Series([site_of(host) for host in hosts.gather(special).to_list()], dtype=pl.String)
    )

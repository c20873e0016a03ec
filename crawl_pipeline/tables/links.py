"""The columns of `links` that release 1.0 did not write, which follow from the others."""

import polars as pl

from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import split


def lacks_sites(links: pl.LazyFrame) -> bool:
    return "target_site" not in links.collect_schema()


def with_sites(links: pl.LazyFrame) -> pl.DataFrame:
    """Collects one part of `links`, with its `target_site` and `third_party`."""
    rows = links.collect()
    if not lacks_sites(links):
        return rows
    target_site = _sites(rows["target"])
    return rows.with_columns(target_site=target_site, third_party=target_site != _sites(rows["source"]))


def _sites(urls: pl.Series) -> pl.Series:
    origins = urls.str.extract("^[^/]*//[^/]*", 0)
    sites = {origin: site_of(split(origin).host) for origin in origins.unique()}
    return origins.replace_strict(sites, return_dtype=pl.String)

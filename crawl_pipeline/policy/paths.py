"""Where one of a study's `paths` is asked for a seed."""

from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import Url, canonical


def target_of(path: str) -> str:
    """Returns a path as it stands in a canonical URL."""
    return canonical(f"http://host{path}").target


def site_origin(began: Url, ended: Url) -> str:
    """Returns the origin of the registered domain on which a seed ended.

    If the seed ended or began on that very host, its scheme and port are known to work there.
    """
    site = site_of(ended.host)
    return next((url.origin for url in (ended, began) if url.host == site), f"{ended.scheme}://{site}")

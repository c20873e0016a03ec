"""The current corpus: each page as it was last seen, unless it has since gone, moved or asked to be left out."""

from collections.abc import Sequence

import polars as pl
from polars import col

from crawl_pipeline.crawl.opt_outs import OptOuts
from crawl_pipeline.errors import BadInput
from crawl_pipeline.outcomes import GONE, Reason
from crawl_pipeline.policy.urls import split
from crawl_pipeline.study import StudySettings
from crawl_pipeline.tables.schemas.content import PAGES
from crawl_pipeline.tables.wave_files import WaveFiles

LATEST = "latest"

_LED_ELSEWHERE = (col("reason") == Reason.OK.value) & (col("final_url") != col("url")) & col("challenge").is_null()
_IS_AN_ALIAS = col("reason").is_in([Reason.DUPLICATE.value, Reason.OUT_OF_SCOPE.value]) & (col("attempts") > 0)
_HAS_MOVED = _LED_ELSEWHERE | _IS_AN_ALIAS
_PAGE = col("url").str.replace(r"^https?://(?:www\.)?", "")  # which its other spellings share


def latest(study: StudySettings, waves: Sequence[WaveFiles]) -> pl.LazyFrame:
    """Scans the rows of `pages` that are current, with their `wave`. `waves` are oldest first."""
    if not any(files.has("pages") for files in waves):
        raise BadInput(f"No finished wave of {study.name} has the `pages` table, which `latest` needs. See `extract`.")
    current = current_pages(study, waves)
    frames = [
        files.scan("pages")
        .match_to_schema(PAGES.schema, missing_columns="insert")
        .filter(col("url_id").is_in(current.filter(wave=files.wave)["url_id"].implode()))
        .select(pl.lit(files.wave).alias("wave"), pl.all())
        for files in waves
        if files.has("pages")
    ]
    return pl.concat(frames, how="diagonal_relaxed")


def current_pages(study: StudySettings, waves: Sequence[WaveFiles]) -> pl.DataFrame:
    """Finds the `wave` and `url_id` of each current page. Memory follows the number of URLs, not their text."""
    corpus = pl.DataFrame(schema={"wave": pl.String, "url_id": pl.Int64, "url": pl.String, "asked": pl.String})
    for files in waves:
        outcomes = files.scan("outcomes")
        gone = outcomes.filter(col("reason").is_in(GONE)).select("url", "final_url").collect()
        moved = outcomes.filter(_HAS_MOVED).select("url").collect().to_series()
        answered = outcomes.filter(col("reason").is_in([Reason.OK.value, *GONE])).select(page=_PAGE)
        twins = outcomes.filter(col("kind") != "seed", reason=Reason.DUPLICATE.value).select("url", page=_PAGE)
        moved.append(twins.join(answered, on="page", how="semi").collect()["url"])
        hidden = outcomes.filter("noindex").select("final_url").collect().to_series()
        opted_out = outcomes.filter(reason=Reason.OPTED_OUT.value).select("url").collect().to_series()
        if files.has("pages"):
            seen = _pages(files)
            corpus = pl.concat([corpus.join(seen, on="url", how="anti"), seen.filter(~col("noindex")).drop("noindex")])
        earlier = col("wave") != files.wave
        corpus = corpus.remove(
            col("url").is_in(hidden.implode())
            | earlier & col("url").is_in(pl.concat([gone["url"], gone["final_url"], moved, opted_out]).implode())
            # A seed that is opted out is not followed to the page that it used to lead to.
            | earlier & col("asked").is_in(opted_out.implode())
        )
    if study.politeness.opt_out:
        covers = OptOuts(study.politeness.opt_out).covers
        allowed = [not any(covers(split(url)) for url in {*urls}) for urls in corpus.select("url", "asked").iter_rows()]
        corpus = corpus.filter(pl.Series(allowed, dtype=pl.Boolean))
    return corpus.select("wave", "url_id")


def _pages(files: WaveFiles) -> pl.DataFrame:
    asked = files.scan("outcomes").select("url_id", asked="url")
    pages = files.scan("pages").select("url_id", "url", "fetched_at", "noindex").join(asked, on="url_id")
    newest = pages.sort("fetched_at", "url_id").unique("url", keep="last")
    columns = pl.lit(files.wave).alias("wave"), "url_id", "url", "asked", col("noindex").fill_null(False)
    return newest.select(columns).collect()

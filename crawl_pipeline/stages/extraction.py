"""Adding `pages` and `links` to a finished wave, by the stages that would have made them."""

from collections.abc import Callable

from crawl_pipeline.stages.amending import lacks_pages, shard_count, tidy_amendment
from crawl_pipeline.stages.context import Context
from crawl_pipeline.stages.pages import pages_of_finished
from crawl_pipeline.stages.tables import tables_of_finished
from crawl_pipeline.storage.wave.records import Manifest


def extract_finished(context: Context, manifest: Manifest, say: Callable[[str], None]) -> None:
    """Does nothing if the wave has them. Shards that an earlier call finished are not read again."""
    if not lacks_pages(manifest):
        say(f"Wave {manifest.wave} already has its pages and links, and stays as it is.")
        tidy_amendment(context, manifest.wave)
        return
    for shard in range(shards := shard_count(manifest)):
        say(f"Reading shard {shard} ({shard + 1} of {shards}).")
        pages_of_finished(context, manifest, shard)
    tables_of_finished(context, manifest)

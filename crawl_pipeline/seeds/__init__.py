"""Seed lists as people have them: fetched, read into entries, and split into shards."""

from crawl_pipeline.seeds.downloading import download
from crawl_pipeline.seeds.entries import SeedList, read_list
from crawl_pipeline.seeds.sharding import ShardFile, split_into_shards

__all__ = ["SeedList", "ShardFile", "download", "read_list", "split_into_shards"]

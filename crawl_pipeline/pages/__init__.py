"""From a wave's WARC files to its `pages`, `links` and `items`, without the network."""

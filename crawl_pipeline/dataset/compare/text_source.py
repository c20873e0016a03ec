"""Where a comparison takes main text from, so that both waves' texts are always the work of one extractor."""

from typing import NamedTuple

from crawl_pipeline.storage.wave.records import Manifest
from crawl_pipeline.study.settings import TextMethod


class TextSource(NamedTuple):
    #: Whether the texts in `pages` can be used. They lack a site's repeated blocks, so both waves' must be.
    from_pages: bool
    #: How a text is found in a body from the archive.
    method: TextMethod

    @classmethod
    def of(cls, before: Manifest, after: Manifest) -> "TextSource":
        extractors = {*before.extractors, *after.extractors}
        return cls(before.has_pages and after.has_pages and len(extractors) <= 1, after.text_method)

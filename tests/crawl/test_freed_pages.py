"""A parsed page is large and has few Python objects, so the cycle collector would come far too late for it."""

import gc
import weakref

from crawl_pipeline.crawl import visit
from crawl_pipeline.demo.answers import page
from tests.trial import first_pass, seed_list


def test_a_parsed_page_is_freed_without_the_cycle_collector(web, study, monkeypatch):
    web.site("a.test", {"/": page("Home", "/a", "/b", "/c"), **{f"/{name}": page(name) for name in "abc"}})
    context, parse, parsed = study(["https://a.test/"], mode="site").context(), visit.parse_html, []

    def noting(*given):
        parsed.append(weakref.ref(document := parse(*given)))
        return document

    monkeypatch.setattr(visit, "parse_html", noting)
    seed_list(context, "w1")
    gc.disable()
    try:
        first_pass(context, "w1", 0)
        assert [document() for document in parsed] == [None] * 4
    finally:
        gc.enable()

"""Reading a wave's documents as a person does, and following its counts as the viewer does."""

from urllib.parse import parse_qsl

from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.report.selection import describe, select_urls


def page_of(wave):
    return LexborHTMLParser(wave.read("report.html").decode())


def words(wave):
    return " ".join(page_of(wave).body.text().split())


def methods(wave):
    return " ".join(wave.read("methods.md").decode().split())


def cards(wave):
    """The headline figures: by title, the large figure and the words under it."""
    found = {}
    for card in page_of(wave).css(".figures div"):
        figure = card.css_first("b").text()
        found[card.css_first("dt").text()] = figure, card.css_first("dd").text().removeprefix(figure)
    return found


def table(wave, caption):
    """The table whose caption starts so: by each row's first cell, its cells by heading."""
    (found,) = (each for each in page_of(wave).css("table") if each.css_first("caption").text().startswith(caption))
    headings = [cell.text() for cell in found.css("th")]
    rows = ([" ".join(cell.text().split()) for cell in row.css("td")] for row in found.css("tbody tr"))
    return {cells[0]: dict(zip(headings[1:], cells[1:], strict=True)) for cells in rows}


def followed_counts(page, files):
    """Checks that each marked count is the number of URLs that its query selects, and returns the queries."""
    marks = {(mark.attributes["data-urls"] or "", mark.text()) for mark in page.css("a[data-urls]")}
    queries = [(dict(parse_qsl(query)), int(text.replace(",", ""))) for query, text in sorted(marks)]
    assert [(query, select_urls(files, query).select("url_id").collect().height) for query, _ in queries] == queries
    assert all(describe(query) for query, _ in queries)
    return [query for query, _ in queries]

"""A page's text, as resiliparse reads it: its main content, or all that a reader sees."""

import re
from typing import Any

from resiliparse.extract.html2text import extract_plain_text

from crawl_pipeline.parse.blocks import MAX_CHARACTERS, NEW_LINE, flowing_blocks, preformatted_blocks
from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.markup_limits import MAX_DEPTH

# resiliparse weighs each element by reading all that is under it, so its work is the page's size times its depth.
# This much of it, counted in bytes, takes about a second.
_MAX_WORK, _WORK_PER_TAG = 250_000_000, 75
# Its parser reads a whole <select> again for each option. In a <datalist>, which has no text either, it does not.
_SELECT = re.compile(rb"<(/?)select(?=[\s/>])", re.I)

# Selectors of what a reader never sees as text, of what surrounds the content, and of what readers have added.
_HIDDEN = "[hidden],[style*='display:none'],[style*='display: none']"
_EMBEDDED = "svg,template,textarea,iframe,object"
_TEASERS = "[class*=most-read],[class*=most-popular],[class*=most-viewed]"
_FURNITURE = (
    "nav,footer,dialog,button,menu,body>header,aside:not([class*=note]),[role=navigation],[role=banner],[role=search],"
    "[role=contentinfo],[role=complementary],[role=dialog],.nav,.navbar,.menu,.sidebar,.footer,.related,.breadcrumb,"
    "#nav,#menu,#sidebar,#header,#footer,#cookie-banner,.cookie-banner"
)
# A <section id="comments"> may be the chapter of a manual, and a <span class="comment"> a line of code.
_COMMENTS = ":is(div,ol,ul,li,article):is(#comments,.comment,.comment-list,.commentlist),.comments,.comments-area"

_PREFORMATTED = re.compile(r"<pre>([^<]*+(?:<(?!/pre>)[^<]*+)*+)(?:</pre>)?")
_BREAK = re.compile(r"<br>\n?")
_TAG = re.compile(r"<[^<>]*>")


def fast_blocks(document: Document, *, comments: bool = False) -> list[str]:
    """Returns the main content that resiliparse finds, or what a reader sees if looking for that would take long."""
    markup = document.markup
    depth = min(MAX_DEPTH, _MAX_WORK // (len(markup) + _WORK_PER_TAG * markup.count(b"<") + 1))
    if document.tree.css_first("* > " * depth + "*"):
        return shown_blocks(markup, comments=comments)
    return _blocks(markup, main_content=True, comments=comments, skip_elements=[f":not(html,body):is({_TEASERS})"])


def shown_blocks(markup: bytes, *, furniture: bool = False, comments: bool = False) -> list[str]:
    """Returns all the text that a reader sees, with or without what surrounds the content, and the comments."""
    parts = ",".join([_EMBEDDED, *([] if furniture else [_FURNITURE, _TEASERS]), *([] if comments else [_COMMENTS])])
    # Most elements are inline, and passing over those first saves a third of the time.
    return _blocks(markup, skip_elements=[f"{_HIDDEN},:not(span,a,p,code,em,body,main):is({parts})"])


def _blocks(markup: bytes, **options: Any) -> list[str]:
    page = _SELECT.sub(rb"<\1datalist", markup).decode(errors="replace")
    # In this format a line is a block, unless it ends in <br> or stands in <pre>.
    options |= {"preserve_formatting": "minimal_html", "list_bullets": False, "alt_texts": False}
    marked = extract_plain_text(page, **options)[: 2 * MAX_CHARACTERS]
    blocks = []
    for position, part in enumerate(_PREFORMATTED.split(marked)):
        text = _TAG.sub("", _BREAK.sub(NEW_LINE, part))
        text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", '"').replace("&amp;", "&")
        if position % 2:
            blocks += preformatted_blocks(text)
        else:
            blocks += [block for line in text.split("\n") if line for block in flowing_blocks(line)]
    return blocks

"""Content that a page sends hidden, for a script to put in the place of a placeholder."""

import re
from dataclasses import replace

from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.markup_limits import within_limits

# A script moves a part by naming it and its slot, as in React's $RC("B:0","S:0") and $RS("S:1","P:1").
_MOVE = re.compile(r"""\(["']([^"'\s]{1,64})["'], ?["']([^"'\s]{1,64})["']""")
_SLOT_NAME = re.compile(r"[BP](?=:[0-9a-f]+$)")
# React puts comments around a placeholder, and they nest.
_MARK = re.compile(r'(<!--\$[?!~]?-->)?<template id="([^"<>]{1,64})"[^<>]*></template>|(<!--\$[?!~]?-->)|<!--/\$-->')

_WAITING_WORDS = re.compile(r"(?:^|\n)(?:loading|please wait)|(?:…|\.\.\.)(?:$|\n)|javascript", re.I)
_WAITING_ELEMENTS = "[aria-busy=true],[role=progressbar],[class*=spinner],[class*=skeleton],[class*=loader],#loading"
_INERT_TAG = re.compile(rb"<(/?)(?:template|noscript)(?=[\s/>])", re.I)


def with_streamed_parts(document: Document) -> Document:
    """Returns the page with each hidden part in its slot, an empty `<template>`, and without the part's placeholder."""
    slots = {slot.id for slot in document.tree.tags("template") if slot.id}
    if not slots or not document.tree.css_first("[hidden]"):
        return document
    slot_of = {_SLOT_NAME.sub("S", slot): slot for slot in sorted(slots) if _SLOT_NAME.search(slot)}
    for one, other in _MOVE.findall(document.markup.decode(errors="replace")):
        if (one in slots) != (other in slots):
            slot_of |= {other: one} if one in slots else {one: other}

    tree, parts = replace(document).tree, {}  # a tree of its own, since it is changed
    for part in reversed(tree.css("[hidden][id],table[hidden] [id]")):
        if part.id in slot_of:
            parts[slot_of[part.id]] = part.inner_html or ""
            part.decompose(recursive=False)
    return _of_markup(document, _filled(tree.html or "", parts)) if parts else document


def _filled(markup: str, parts: dict[str, str]) -> str:
    """Fills the slots, and those in the parts. Each part is used once, so the result is no longer than the page."""
    out = []
    stack = [(markup, 0, 0)]  # each with where to go on, and how many placeholders are open there
    while stack:
        markup, position, depth = stack.pop()
        for mark in _MARK.finditer(markup, position):
            has_placeholder, slot, opens = mark.groups()
            if depth:
                depth += 1 if has_placeholder or opens else 0 if slot else -1
                position = position if depth else mark.end()
            elif slot in parts:
                out.append(markup[position : mark.start()])
                stack += [(markup, mark.end(), 1 if has_placeholder else 0), (parts.pop(slot), 0, 0)]
                break
        else:
            out.append(markup[position:])
    return "".join(out)


def is_waiting(document: Document, shown: list[str]) -> bool:
    """Says whether the little text that a page shows stands in for its content."""
    return not shown or bool(_WAITING_WORDS.search("\n".join(shown)) or document.tree.css_first(_WAITING_ELEMENTS))


def revealed(document: Document) -> Document:
    """Returns the page with all that it hides shown, its templates and what it has for readers without scripts too."""
    tree = replace(document, markup=within_limits(_INERT_TAG.sub(rb"<\1div", document.markup))[0]).tree
    for node in tree.css("[hidden],[style],[aria-hidden]"):
        for name in {"hidden", "style", "aria-hidden"} & node.attributes.keys():
            del node.attrs[name]
    for main in tree.css("main,[role=main]"):  # It holds the placeholder, and the content may lie elsewhere.
        main.unwrap()
    return _of_markup(document, tree.html or "")


def _of_markup(document: Document, markup: str) -> Document:
    return replace(document, markup=within_limits(markup.encode())[0])

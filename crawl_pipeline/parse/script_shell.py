"""Whether a page is a shell that its scripts fill, and so needs a browser."""

import re

from selectolax.lexbor import LexborNode

from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.outline import SCRIPT_TYPES

_MOUNTS = (
    "#app,#root,#__next,#__nuxt,#___gatsby,#svelte,#q-app,#react-root,app-root,[ng-view],[ui-view],[data-reactroot]"
)
#: What a page may consist of, in place of text.
_CONTENT = "a[href],img,canvas,video,audio,iframe,embed,object,input,textarea,select,button"
_NOT_SHOWN = ("script", "style", "noscript")
_ASKS_FOR_SCRIPTS = re.compile(r"(?:enable|turn on|requires?|needs?) javascript|javascript (?:is req|must be)", re.I)
_LITTLE_TEXT = 200
_SOME_TEXT = 1000


def script_shell(document: Document) -> str | None:
    """Returns why the page seems to need a browser, or None."""
    tree = document.tree
    if tree.body is None or (text := _shown_text(tree.body)) is None or not _has_scripts(document):
        return None
    for mount in tree.css(_MOUNTS)[:10]:
        inside = _shown_text(mount)
        if inside is not None and _is_placeholder(inside) and mount.css_first("a[href],img") is None:
            return "an empty element for an application to fill"
    if len(text) >= _LITTLE_TEXT:
        return None
    if _ASKS_FOR_SCRIPTS.search(text) or any("javascript" in n.text().lower() for n in tree.tags("noscript")[:10]):
        return "little text, and a notice that asks for JavaScript"
    if _is_placeholder(text) and tree.body.css_first("a[href]") is None:
        return "scripts, and no text or links"
    return None


def is_still_empty(sent: Document, shown: Document) -> bool:
    """Says whether a page's scripts have left it a shell. A short page is none, nor is a picture, a game or a form."""
    body = shown.tree.body
    if body is None or (text := _shown_text(body)) is None or not _has_scripts(sent):
        return False
    if mounts := shown.tree.css(_MOUNTS)[:10]:
        return all(map(_is_blank, mounts))
    return _is_blank(body) or (len(text) < _LITTLE_TEXT and _ASKS_FOR_SCRIPTS.search(text) is not None)


def _has_scripts(document: Document) -> bool:
    types = (script.attributes.get("type") or "" for script in document.tree.tags("script"))
    return any(kind.strip().lower() in SCRIPT_TYPES for kind in types)


def _is_blank(node: LexborNode) -> bool:
    text = _shown_text(node)
    if text is None or not _is_placeholder(text):
        return False
    return bool(text) or all(map(_is_hidden, node.css(_CONTENT)))  # beside "Loading", a picture is a spinner


def _is_hidden(node: LexborNode) -> bool:
    """Says whether an element is of the kind that trackers add, which no visitor sees."""
    said = node.attributes
    style = (said.get("style") or "").replace(" ", "")
    is_fallback = node.parent is not None and node.parent.tag == "noscript"
    return is_fallback or "hidden" in said or "display:none" in style or said.get("width") in ("0", "1")


def _shown_text(root: LexborNode) -> str | None:
    """Returns the visible text under a node, or None as soon as there is too much for a shell."""
    text = ""
    stack = [root.iter(include_text=True)]
    while stack:
        node = next(stack[-1], None)
        if node is None:
            stack.pop()
        elif node.is_text_node:
            if words := (node.text_content or "").strip():
                text += words + " "
                if len(text) > _SOME_TEXT:
                    return None
        elif node.tag not in _NOT_SHOWN:
            stack.append(node.iter(include_text=True))
    return text


def _is_placeholder(text: str) -> bool:
    return not text or (len(text) < 40 and text.lower().startswith(("loading", "please wait")))

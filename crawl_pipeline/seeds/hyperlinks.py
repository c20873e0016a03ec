"""Where the cells of a sheet lead: its cell links and HYPERLINK formulas, which openpyxl skips when it streams."""

import posixpath
import re
from collections.abc import Callable, Iterator
from xml.parsers import expat
from zipfile import ZipFile

from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from crawl_pipeline.seeds.files import MAX_COLUMNS, Unreadable
from crawl_pipeline.seeds.several import starts_with_address

MAX_LINKED_CELLS = 2_000_000

#: A row and a column, each counted from 1.
Place = tuple[int, int]

_BLOCK = 2**20
_MAX_FORMULA = 8192  # as in Excel
_WEB = re.compile(r"(?:https?|feed):", re.I)
_CELL = re.compile(r"[A-Z]{1,3}[0-9]{1,7}", re.I)
_JOINS = ("CONCATENATE(", "CONCAT(", "_XLFN.CONCAT(")
_LEFT_OUT_WHEN_SHOWN = re.compile(r"^(?:https?://)?(?:www\.)?|(?:/|…|\.\.\.)$", re.I)


def mentions(archive: ZipFile, sheet: str, word: bytes) -> bool:
    """Looks quickly for a word, in lower case, in a sheet's XML. Most sheets have no links, and are then read once."""
    with archive.open(sheet) as stream:
        tail = b""
        while block := stream.read(_BLOCK):
            if word in (tail + block).lower():
                return True
            tail = block[-len(word) :]
    return False


def cell_links(archive: ZipFile, sheet: str) -> dict[Place, str]:
    folder, name = posixpath.split(sheet)
    relationships = f"{folder}/_rels/{name}.rels"
    if relationships not in archive.namelist():
        return {}
    targets = {each.get("Id"): each.get("Target", "") for each in _elements(archive, relationships, "Relationship")}
    links: dict[Place, str] = {}
    cells = 0
    for link in _elements(archive, sheet, "hyperlink") if any(map(_WEB.match, targets.values())) else ():
        if _WEB.match(target := targets.get(link.get("id"), "")):
            left, top, right, bottom = range_boundaries(link["ref"])  # Filling down gives a range one link.
            rows, columns = range(top or 1, (bottom or 0) + 1), range(left or 1, min(right or 0, MAX_COLUMNS) + 1)
            if (cells := cells + max(len(rows), 1) * max(len(columns), 1)) > MAX_LINKED_CELLS:
                raise Unreadable(f"it has more than the limit of {MAX_LINKED_CELLS:,} linked cells. Save it as CSV")
            links |= {(row, column): target for row in rows for column in columns}
    return links


def formula_link(formula: str, text_at: Callable[[Place], str | None]) -> str | None:
    """Returns where a HYPERLINK formula leads, if that is made of quoted text and cells. Nothing else is worked out."""
    try:
        tokens = [token for token in Tokenizer(formula[:_MAX_FORMULA]).items if token.type != Token.WSPACE]
    except (TokenizerError, IndexError):
        return None
    starts = [at for at, token in enumerate(tokens) if token.value.upper() == "HYPERLINK("]
    if len(starts) != 1:  # Of several, a condition chooses.
        return None
    link, depth = "", 0
    for token in tokens[starts[0] + 1 :]:
        closes = token.subtype == Token.CLOSE
        if depth == 0 and (closes or token.type == Token.SEP):
            return link.strip()
        if closes or token.value.upper() in (*_JOINS, "("):
            depth += -1 if closes else 1
        elif token.type == Token.OPERAND and (text := _operand(token, text_at)) is not None:
            link = (link + text)[: 2 * _MAX_FORMULA]
        elif token.type != Token.SEP and token.value != "&":
            return None
    return None


def meant(text: str, link: str) -> str | None:
    """Returns the address of a linked cell. Returns None if its text is an address, and the link leads elsewhere."""
    if not starts_with_address(text := text.strip()):
        return link
    shown, target = (_LEFT_OUT_WHEN_SHOWN.sub("", each).lower() for each in (text, link))
    if shown == target and not text.endswith(("…", "...")):
        return text  # The program made the link from it, and guessed its scheme.
    is_shortened = text.endswith(("…", "...")) or target[len(shown) : len(shown) + 1] in ("/", "?", "#")
    return link if target.startswith(shown) and is_shortened else None


def _operand(token: Token, text_at: Callable[[Place], str | None]) -> str | None:
    value: str = token.value
    if token.subtype == Token.TEXT:
        return value[1:-1].replace('""', '"')
    if _CELL.fullmatch(cell := value.replace("$", "")):
        return text_at(coordinate_to_tuple(cell))
    return value if value.isdigit() else None


def _elements(archive: ZipFile, member: str, name: str) -> Iterator[dict[str, str]]:
    """Yields the attributes of each element of a name. Names are without their prefixes."""
    found: list[dict[str, str]] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == name:
            found.append({key.rpartition(":")[2]: value for key, value in attributes.items()})

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with archive.open(member) as stream:
        while block := stream.read(_BLOCK):
            parser.Parse(block)
            yield from found
            found.clear()

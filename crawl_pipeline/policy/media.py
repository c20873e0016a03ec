"""Content types: their media type and charset, and the kind of file that a type or a URL stands for."""

# ruff: noqa: SIM905  (a list of words reads better than a column of strings)

import re
from functools import lru_cache

from crawl_pipeline.policy.urls import Url

_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE)

# Left out on purpose: endings that pages have as often as files do (.pl, .py, .md, .txt, .xml, .com, .org).
_EXTENSIONS = {
    "pdf": "pdf",
    "document": "doc docx docm dot dotx odt odp odg rtf ppt pptx pps ppsx epub mobi djvu ps xps",
    "image": "jpg jpeg jpe jfif png gif webp avif svg svgz bmp ico tif tiff heic heif jxl jp2 psd eps",
    "audio": "mp3 wav ogg oga opus flac aac m4a wma aif aiff mid midi",
    "video": "mp4 m4v mov avi wmv mkv webm flv mpg mpeg ogv 3gp m3u8 swf",
    "archive": "zip gz tgz bz2 tbz2 xz txz zst 7z rar tar iso dmg jar war whl deb rpm cab warc wacz",
    "data": "csv tsv json jsonl ndjson geojson xls xlsx xlsm ods parquet sqlite sql h5 hdf5 kml kmz gpx ics vcf sav",
    "code": "js mjs css wasm ipynb",
    "font": "woff woff2 ttf otf eot",
    "other": "exe msi apk bin dll torrent",
}
_BY_EXTENSION = {extension: kind for kind, extensions in _EXTENSIONS.items() for extension in extensions.split()}

# The nearest of these folders says what a name that ends like a file's stands for.
_FOLDERS_OF_PAGES = frozenset(
    "wiki blob blame tree log commits browse viewvc tag tags tagged topic topics category package".split()
)
_FOLDERS_OF_FILES = frozenset(
    """assets static files file uploads upload attachments download downloads media _media images image img thumb raw
    plain archive snapshot releases dist build js css scripts lib vendor pub""".split()
)
_SCRIPT = re.compile(r"\Aindex\.(?:php|cgi)\Z")  # what follows it in a path is the name of a page

_PAGE_TYPES = frozenset(
    """text/html application/xhtml+xml text/plain text/xml application/xml application/rss+xml
    application/atom+xml application/rdf+xml application/feed+json unknown/unknown
    application/unknown */*""".split()
)
# The first kind with one of its words in the subtype, so "epub+zip" is a document and "gzip" an archive.
_SUBTYPE_WORDS = (
    ("pdf", ("pdf",)),
    ("data", ("spreadsheet", "excel", "csv", "tab-separated", "json", "parquet", "sql", "calendar", "vcard", "kml")),
    ("document", ("msword", "officedocument", "opendocument", "powerpoint", "rtf", "epub", "postscript", "markdown")),
    ("font", ("font",)),
    ("archive", ("zip", "x-tar", "rar", "compress", "x-xz", "zstd", "java-archive", "iso9660", "diskimage", "warc")),
    ("video", ("mpegurl", "dash+xml", "flash")),
    ("code", ("javascript", "ecmascript", "css", "wasm", "python", "x-sh")),
    ("audio", ("ogg",)),
)


@lru_cache(maxsize=256)
def media_type(content_type: str | None) -> str | None:
    """Returns the type alone: `text/html` for `Text/HTML; charset=utf-8`."""
    return (content_type or "").partition(";")[0].partition(",")[0].strip().lower()[:200] or None


@lru_cache(maxsize=256)
def charset(content_type: str | None) -> str | None:
    found = _CHARSET.search(content_type or "")
    return found[1].upper() if found else None


def kind_of_url(url: Url) -> str | None:
    """Tells the kind from the ending of the path. Returns None for a page, and where only the response can tell."""
    _, dot, extension = url.path.rpartition("/")[2].partition(";")[0].rpartition(".")
    return _BY_EXTENSION.get(extension.lower()) if dot else None


def may_be_a_page(url: Url) -> bool:
    """Says whether a URL that ends like a file may be a page about it, or about something that has such a name."""
    *folders, name = url.path.lower().split("/")
    if ":" in name or "%3a" in name:  # File:Harbour.jpg
        return True
    for folder in reversed(folders):
        if folder in _FOLDERS_OF_FILES or folder in _FOLDERS_OF_PAGES or _SCRIPT.search(folder):
            return folder not in _FOLDERS_OF_FILES
    return name.endswith(".js") and name.count(".") == 1  # Node.js, but not app.min.js


def kind_of_type(content_type: str | None) -> str | None:
    """Returns None for a page (HTML, plain text, XML and feeds), and for a missing or meaningless type."""
    family, _, subtype = (media_type(content_type) or "").partition("/")
    if not subtype or f"{family}/{subtype}" in _PAGE_TYPES:
        return None
    if family in ("image", "audio", "video", "font"):
        return family
    return next((kind for kind, words in _SUBTYPE_WORDS if any(word in subtype for word in words)), "other")

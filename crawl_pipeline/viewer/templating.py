"""The templates' environment. It escapes whatever they print, and shows control characters for what they are."""

import re
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, FileSystemLoader, PrefixLoader, StrictUndefined
from markupsafe import Markup

from crawl_pipeline.dataset.compare.results import CAUSES
from crawl_pipeline.dataset.lookup.trace import cause_of
from crawl_pipeline.monitor.amounts import about_number, about_size, about_time
from crawl_pipeline.report import writeup
from crawl_pipeline.report.writeup import formatting
from crawl_pipeline.storage.wave.layout import is_pilot

# Controls other than tabs and line ends, what reverses the direction of the text around it, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _printable(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNPRINTABLE.sub(lambda mark: mark[0].encode("unicode_escape").decode(), value)
    return "" if value is None else value


def _folder_beside(file: str) -> FileSystemLoader:
    return FileSystemLoader(Path(file).with_name("templates"))


TEMPLATES = Environment(
    loader=ChoiceLoader([_folder_beside(__file__), PrefixLoader({"report": _folder_beside(writeup.__file__)})]),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals["CAUSES"] = CAUSES
TEMPLATES.filters |= {
    each.__name__: each
    for each in (
        *(formatting.number, formatting.counted, formatting.percent, formatting.duration, formatting.size),
        *(formatting.moment, formatting.interval, about_number, about_size, about_time, cause_of, is_pilot),
    )
}

"""Filling in the templates. A part that fails is left out and named, so that the wave is published all the same."""

import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from crawl_pipeline.errors import CrawlPipelineError
from crawl_pipeline.outcomes import NETWORK_FAILURES, state_of
from crawl_pipeline.report.attrition import LATEX_TABLE, METHODS, REPORT, attrition_rows, left_open, remarks, time_lost
from crawl_pipeline.report.counts import BESIDES_SEEDS, WITHIN_LIMITS
from crawl_pipeline.report.figures.bias import HOURS_PER_BLOCK, SIGNIFICANT
from crawl_pipeline.report.figures.reach import meaning_of
from crawl_pipeline.report.figures.statistics import Proportion
from crawl_pipeline.report.figures.wave import WaveFigures
from crawl_pipeline.report.figures.work import values_of
from crawl_pipeline.report.writeup import formatting
from crawl_pipeline.report.writeup.charts import CHARTS, Chart
from crawl_pipeline.tables.seed_paths import KNOWN

_ESCAPES = {".html": formatting.html, ".svg": formatting.html, ".md": formatting.markdown, ".tex": formatting.latex}
_FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(formatting.number, formatting.counted, formatting.percent, formatting.interval, formatting.p_value),
        *(formatting.duration, formatting.size, formatting.moment, meaning_of, state_of, formatting.markdown_code),
        *(formatting.amount, formatting.noun, formatting.some_of, formatting.time_of, formatting.query_string),
    )
}
_GLOBALS = {
    "Proportion": Proportion,
    "BESIDES_SEEDS": BESIDES_SEEDS,
    "HOURS_PER_BLOCK": HOURS_PER_BLOCK,
    "KNOWN_RESULTS": ",".join(KNOWN),
    "NETWORK_FAILURES": NETWORK_FAILURES,
    "SIGNIFICANT": SIGNIFICANT,
    "WITHIN_LIMITS": WITHIN_LIMITS,
}

log = logging.getLogger(__name__)


class Documents:
    """Makes a wave's files for people."""

    def __init__(self, figures: WaveFigures) -> None:
        self._figures = figures
        #: By path in the wave's folder.
        self.files: dict[str, str] = {}
        #: The parts that could not be made.
        self.left_out: list[str] = []
        attrition, manifest = figures.attrition, figures.manifest
        self._context = {
            "figures": figures,
            "attrition": attrition,
            "manifest": manifest,
            "settings": manifest.settings,
            "gaps": attrition.interruptions,
            "reach": Proportion(attrition.reached, attrition.seeds),
            "values_of": partial(values_of, figures),
            "attrition_rows": partial(attrition_rows, attrition),
            "remarks": partial(remarks, attrition),
            "left_open": partial(left_open, attrition),
            "time_lost": partial(time_lost, attrition),
            "wave_or_pilot": "pilot" if attrition.is_pilot else "wave",
            "part": self._part,
            "chart": self._chart,
        }
        for name in (REPORT, METHODS, LATEX_TABLE):
            self.files[name] = str(self._part(name)).strip() + "\n"

    def _part(self, name: str) -> Markup:
        return self._guarded(name, lambda: render(name, **self._context))

    def _chart(self, kind: str, *numbers: int) -> Markup:
        name = "-".join([kind, *map(str, numbers)])

        def draw() -> Markup:
            if (chart := CHARTS[kind](self._figures, *numbers)) is None:
                return Markup()
            self.files[f"charts/{name}.svg"] = f"{render('chart.svg', chart=chart, name=name, alone=True)}\n"
            return drawn(chart, name)

        return self._guarded(f"charts/{name}.svg", draw)

    def _guarded(self, name: str, make: Callable[[], Markup]) -> Markup:
        try:
            return make()
        except (CrawlPipelineError, OSError):
            raise  # the store's trouble will pass, while a published report is final
        except (Exception, pl.exceptions.PanicException) as error:
            log.warning("The report lacks %s, which could not be made. Please report this bug.", name, exc_info=True)
            self.left_out.append(name)
            notice = f"Left out: {name} could not be made ({type(error).__name__}). The wave's data are whole."
            return Markup(f"{_ESCAPES[Path(name).suffix](notice)}\n")


def drawn(chart: Chart, name: str) -> Markup:
    """Draws a chart as part of a page, on which its `name` must be unique."""
    return render("chart.svg", chart=chart, name=name, alone=False)


def render(name: str, /, **context: Any) -> Markup:
    return Markup(_environment(Path(name).suffix).get_template(name).render(context))


@cache
def _environment(suffix: str) -> Environment:
    """Makes templates escape what they print for their language, unless another template or an escape made it."""
    escape = _ESCAPES[suffix]
    # Braces are everywhere in LaTeX.
    marks: dict[str, Any] = {"variable_start_string": "<<", "variable_end_string": ">>"} if suffix == ".tex" else {}
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,  # marks the output of macros as made
        finalize=lambda value: value if isinstance(value, Markup) else escape(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        **marks,
    )
    environment.filters |= _FILTERS
    environment.globals |= _GLOBALS | {"LANGUAGE": suffix}
    return environment

"""Numbers and times as people read them."""

from datetime import UTC, datetime

from crawl_pipeline.report.figures.statistics import Proportion

_TIME_UNITS = (("days", 86400, 3), ("h", 3600, 2), ("min", 60, 2))  # each is used from that many of it
_SIZE_UNITS = (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3))


def number(value: float) -> str:
    """Whole from 100 on, and to three significant digits below."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):.9f}".rstrip("0").rstrip(".")


def compact(value: float) -> str:
    """For an axis."""
    unit, size = next((each for each in (("G", 10**9), ("M", 10**6), ("k", 10**3)) if value >= each[1]), ("", 1))
    return f"{number(value / size)}{unit}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def percent(share: float) -> str:
    """Rounding never turns a few into none, or nearly all into all."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def interval(proportion: Proportion) -> str:
    low, high = proportion.interval
    return f"{low * 100:.1f}\N{EN DASH}{high:.1%}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def duration(seconds: float) -> str:
    for unit, size, least in _TIME_UNITS:
        if seconds >= size * least:
            return f"{number(seconds / size)} {unit}"
    return f"{number(round(seconds, 3) + 0)} s"


def size(count: float) -> str:
    unit, factor = next((each for each in _SIZE_UNITS if count >= each[1]), ("B", 1))
    return f"{number(count / factor)} {unit}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"

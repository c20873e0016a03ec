"""Which charts a wave gets. Each function gives None if the wave has nothing to show in it.

A chart is data for `templates/chart.svg`. Positions across are fractions of the width and everything else is in
pixels, so it fits any page while its text keeps its size.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from crawl_pipeline.outcomes import Reason, State, state_of
from crawl_pipeline.report.counts import Phrase, UrlCount, in_plain_text, of_seeds
from crawl_pipeline.report.figures.bias import HOURS_PER_BLOCK
from crawl_pipeline.report.figures.reach import FAMILIES
from crawl_pipeline.report.figures.statistics import Proportion
from crawl_pipeline.report.figures.wave import WaveFigures
from crawl_pipeline.report.figures.work import AttemptsOverTime
from crawl_pipeline.report.shares import Share
from crawl_pipeline.report.writeup.formatting import compact, duration, interval, moment, number, percent

# From Okabe and Ito's palette for colour-blind readers. Each stands out from both a white and a dark page.
BLUE, ORANGE, SKY, GREEN, PINK, RED, GREY = "#2b83c4", "#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#8b949e"

_MOST_BARS = 10
_AXIS_CHARACTERS = 38  # what fits under a chart on a phone
_LONGEST_LABEL = 20
_FAMILY_COLOURS = (GREEN, ORANGE, PINK, SKY, RED, GREY)


class Tick(NamedTuple):
    at: float  #: as a fraction of the axis
    label: str


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[Tick]

    def place(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def round_axis(low: float, high: float, label: Callable[[float], str]) -> Axis:
    """Covers the range in about four round steps."""
    rough = ((high - low) or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    first = math.floor(low / step + 1e-9)
    steps = max(math.ceil(high / step - 1e-9) - first, 1)
    ticks = [Tick(count / steps, label((first + count) * step)) for count in range(steps + 1)]
    return Axis(first * step, (first + steps) * step, ticks)


@dataclass
class Chart:
    kind: ClassVar[str]
    title: str
    description: str  #: for readers who cannot see it


class Bar(NamedTuple):
    label: str
    length: float  #: as a fraction
    value: Phrase
    colour: str = BLUE


@dataclass
class Bars(Chart):
    kind = "bars"
    bars: Sequence[Bar]
    of_whole: bool = True  #: whether the full width means 100%


class Series(NamedTuple):
    name: str
    colour: str
    values: Sequence[float]


@dataclass
class Columns(Chart):
    """Stacked columns, side by side, with some stretches shaded."""

    kind = "columns"
    series: Sequence[Series]
    across: Sequence[Tick]
    up: Axis
    shaded: Sequence[tuple[float, float]] = field(default_factory=list)


class Point(NamedTuple):
    at: float
    value: float
    low: float
    high: float
    label: str
    hollow: bool = False


@dataclass
class Points(Chart):
    """Estimates with their intervals."""

    kind = "points"
    points: Sequence[Point]
    across: Sequence[Tick]
    up: Axis
    joined: bool = False
    slanted: bool = False  #: its labels, since they would not fit side by side


def funnel(figures: WaveFigures) -> Chart | None:
    left = figures.funnel
    steps = {
        "Listed": of_seeds(left.listed),
        "Valid and distinct": of_seeds(left.valid, valid=True),
        "Attempted": of_seeds(left.attempted, attempted=True),
        "Answered, with any status": of_seeds(left.answered, answered=True),
        "Reached": of_seeds(left.reached, reached=True),
    }
    if left.unchallenged < left.reached:
        steps["Reached, and no bot challenge"] = of_seeds(left.unchallenged, reached=True, challenged=False)
    return _bars("Seeds left at each step", steps, left.listed)


def reasons(figures: WaveFigures) -> Chart | None:
    cancelled = figures.attrition.retries_cancelled
    ended = Counter(figures.attrition.by_reason) - Counter(cancelled)
    for_good = {"retry_cancelled": False} if cancelled else {}
    lost = {reason: of_seeds(n, reason=reason, **for_good) for reason, n in ended.items() if reason != Reason.OK}
    failures = {reason for reason in lost if state_of(reason) == State.FAILED}
    if cancelled:
        lost["retry cancelled"] = of_seeds(sum(cancelled.values()), retry_cancelled=True)
    lost = dict(sorted(lost.items(), key=lambda item: -item[1].count))
    if chart := _bars("Seeds not reached, by reason", lost, figures.attrition.seeds):
        longest, chart.of_whole = chart.bars[0].length, False
        chart.bars = [
            bar._replace(length=bar.length / longest, colour=RED if bar.label in failures else GREY)
            for bar in chart.bars
        ]
    return chart


def passes(figures: WaveFigures) -> Chart | None:
    bars = []
    for nth, tried in figures.retries.passes.items():
        reached, of = of_seeds(tried.part, reached_in=nth), of_seeds(tried.whole, min_attempts=nth)
        bars.append(Bar(f"Pass {nth}", tried.share, [reached, " of ", of, f" · {percent(tried.share)}"]))
    return Bars("Seeds reached, of those tried in each pass", _in_words(bars), bars) if len(bars) > 1 else None


def ranks(figures: WaveFigures) -> Chart | None:
    return by_rank("Share reached, in each bucket of ranks", [(bucket.last, bucket.reach) for bucket in figures.ranks])


def path_ranks(figures: WaveFigures, nth: int) -> Chart | None:
    name, path = list(figures.attrition.adoption.items())[nth - 1]
    known = [(bucket.last, bucket.adoption) for bucket in path.present.by_rank if bucket.adoption.denominator]
    return by_rank(f"Share with {name}, in each bucket of ranks", known)


def throughput(figures: WaveFigures) -> Chart | None:
    if not (time := figures.timeline):
        return None
    unit, seconds = ("minute", 60) if time.seconds > 600 else ("second", 1)
    scale = seconds / time.slot_seconds
    series = [
        Series("reached", BLUE, [slot.reached * scale for slot in time.slots]),
        Series("not reached", RED, [slot.failed.total() * scale for slot in time.slots]),
    ]
    peak = max(slot.attempts for slot in time.slots) * scale
    words = f"From {moment(time.start)} to {moment(time.end)} UTC, at most {number(peak)} a {unit}."
    up = round_axis(0, peak, compact)
    return Columns(f"Attempts per {unit}", words, series, _clock(time), up, _gaps(figures, time))


def failures(figures: WaveFigures) -> Chart | None:
    if not (time := figures.timeline) or not any(slot.failed for slot in time.slots):
        return None
    totals = {family: sum(slot.failed[family] for slot in time.slots) for family in FAMILIES}
    series = [
        Series(family, colour, [slot.failed[family] / (slot.attempts or 1) for slot in time.slots])
        for family, colour in zip(FAMILIES, _FAMILY_COLOURS, strict=True)
        if totals[family]
    ]
    up = round_axis(0, max(slot.failed.total() / (slot.attempts or 1) for slot in time.slots), _axis_percent)
    words = "In all: " + ", ".join(f"{family} {count:,}" for family, count in totals.items() if count) + "."
    return Columns("Share of attempts that failed, by cause", words, series, _clock(time), up, _gaps(figures, time))


def hours(figures: WaveFigures) -> Chart | None:
    blocks = [block for block in figures.bias.blocks if block.first_attempts.whole]
    estimates = [(f"{b.hour:02}\N{EN DASH}{b.hour + HOURS_PER_BLOCK:02}", b.first_attempts) for b in blocks]
    return _points("First attempts that succeeded, by hour (UTC)", estimates)


def limits(figures: WaveFigures) -> Chart | None:
    counts = figures.scopes.stopped_by if figures.scopes and figures.manifest.settings["mode"] != "list" else {}
    return _bars("Scopes, by what ended them", counts, sum(counts.values()))


def files(figures: WaveFigures) -> Chart | None:
    linked = [each for each in figures.file_kinds if each.role == "file"]
    counts = {each.kind: UrlCount(each.found, {"kind": "file", "label": each.kind}) for each in linked}
    return _bars("Linked files, by kind", counts, sum(each.found for each in linked))


def trend(figures: WaveFigures) -> Chart | None:
    return by_wave("Share of seeds reached, by wave", [(w.wave, w.reach, w.caveats) for w in figures.trend.waves])


def path_trend(figures: WaveFigures, nth: int) -> Chart | None:
    name, waves = list(figures.path_trends.items())[nth - 1]
    return by_wave(f"Share with {name}, by wave", [wave for wave in waves if wave.adoption.denominator])


#: Those of a path also take its place in `paths`, from 1.
CHARTS: dict[str, Callable[..., Chart | None]] = {
    chart.__name__: chart
    for chart in (
        *(funnel, reasons, passes, ranks, throughput, failures, hours, limits, files, trend),
        *(path_ranks, path_trend),
    )
}


def by_rank(title: str, buckets: Sequence[tuple[int, Proportion | Share]]) -> Points | None:
    """Plots an estimate for each bucket, which is given by its last rank."""
    label = compact if len({compact(last) for last, _ in buckets}) == len(buckets) else number
    return _points(title, [(f"≤{label(last)}", estimate) for last, estimate in buckets])


def by_wave(title: str, waves: Sequence[tuple[str, Proportion | Share, list[str]]]) -> Points | None:
    """Plots an estimate for each wave. One with caveats is hollow."""
    if chart := _points(title, [(name, estimate) for name, estimate, _ in waves]):
        placed = list(zip(chart.points, waves, strict=True))
        chart.slanted = len(chart.across) < len(waves)
        chart.across = [Tick(point.at, _shortened(name)) for point, (name, _, _) in placed]
        chart.points = [point._replace(hollow=bool(caveats)) for point, (_, _, caveats) in placed]
        chart.joined = True
    return chart


def _bars(title: str, counts: Mapping[str, int | UrlCount], whole: int) -> Bars | None:
    bars = []
    for label, count in list(counts.items())[:_MOST_BARS]:
        share, shown = (count.count / whole, count) if isinstance(count, UrlCount) else (count / whole, f"{count:,}")
        bars.append(Bar(label, share, [shown, f" · {percent(share)}"]))
    title += f" (the {_MOST_BARS} most common)" if len(counts) > _MOST_BARS else ""
    return Bars(title, _in_words(bars), bars) if bars else None


def _in_words(bars: Sequence[Bar]) -> str:
    return "; ".join(f"{bar.label}: {in_plain_text(bar.value)}" for bar in bars)


def _points(title: str, estimates: Sequence[tuple[str, Proportion | Share]]) -> Points | None:
    if len(estimates) < 2:
        return None
    places = [(nth + 0.5) / len(estimates) for nth in range(len(estimates))]
    points = [
        Point(at, each.share or 0, *each.interval, f"{label}: {percent(each.share or 0)} ({interval(each)})")
        for at, (label, each) in zip(places, estimates, strict=True)
    ]
    ticks = [Tick(at, label) for at, (label, _) in zip(places, estimates, strict=True)]
    room = max(_AXIS_CHARACTERS // (max(len(tick.label) for tick in ticks) + 1), 1)
    labelled = ticks[:: -math.ceil(len(ticks) / room)]
    up = round_axis(min(point.low for point in points), max(point.high for point in points), _axis_percent)
    return Points(title, "With 95% intervals. The table beside this chart has the figures.", points, labelled, up)


def _shortened(name: str) -> str:
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def _axis_percent(share: float) -> str:
    return f"{share * 100:.6g}%"


def _clock(time: AttemptsOverTime) -> list[Tick]:
    if time.seconds < 10:
        return [Tick(at, duration(time.seconds * at)) for at in (0, 0.5, 1)]
    clock = "%H:%M:%S" if time.seconds < 600 else "%H:%M" if time.seconds < 86400 else "%m-%d %H:%M"
    places = (0, 1 / 3, 2 / 3, 1) if clock == "%H:%M" else (0, 0.5, 1)
    return [Tick(at, format(time.start + (time.end - time.start) * at, clock)) for at in places]


def _gaps(figures: WaveFigures, time: AttemptsOverTime) -> list[tuple[float, float]]:
    """Places the gaps in thousandths of the width. Neighbours merge, so any number of them makes few shapes."""
    spans: list[tuple[float, float]] = []
    for gap in figures.attrition.interruptions:
        start, end = (round((edge - time.start) / (time.end - time.start), 3) for edge in (gap.start, gap.end))
        if end <= 0 or start >= 1 or not gap.resumed:
            continue
        if spans and start <= spans[-1][1] + 0.003:
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((max(start, 0), min(max(end, start + 0.003), 1)))
    return spans

"""How often a page changes, and how stale our copy of it has become. Changes are taken to be a Poisson process."""

import math
from collections.abc import Sequence

_DAY = 86_400

#: Changes a second, for each `changefreq` that a sitemap may give. "never" is taken as once in ten years.
CHANGE_RATES = {
    "always": 1 / 600,
    "hourly": 1 / 3600,
    "daily": 1 / _DAY,
    "weekly": 1 / (7 * _DAY),
    "monthly": 1 / (30 * _DAY),
    "yearly": 1 / (365 * _DAY),
    "never": 1 / (3650 * _DAY),
}
DEFAULT_RATE = CHANGE_RATES["weekly"]


def prior_rate(changefreq: str | None) -> float:
    return CHANGE_RATES.get(changefreq or "", DEFAULT_RATE)


def change_rate(intervals: Sequence[tuple[float, bool]], prior: float = DEFAULT_RATE) -> float:
    """Changes a second, from the seconds between visits and whether each visit found a change.

    A visit cannot tell one change from several, so this maximises the likelihood of what was seen instead of counting.
    The prior, which must be above zero, enters as one more visit, half changed and half not. That keeps the estimate
    finite and above zero for a page that always or never changed, and makes it the prior for one without history.
    """
    visits = [(length, changed) for length, changed in intervals if 0 < length < math.inf]
    changes = [length for length, changed in visits if changed]
    imagined = math.log(2) / prior
    if changes:  # A sitemap's "yearly" must not outweigh a month of daily changes.
        imagined = min(imagined, sum(length for length, _ in visits) / len(visits))
    quiet = imagined / 2 + sum(length for length, changed in visits if not changed)

    def slope(rate: float) -> float:
        return _pull(rate, imagined) / 2 + sum(_pull(rate, length) for length in changes) - quiet

    # 1/rate - t/2 < t/(e^(rate t) - 1) < 1/rate, which brackets the root of the slope.
    low = (len(changes) + 0.5) / (quiet + sum(changes) / 2 + imagined / 4)
    high = (len(changes) + 0.5) / quiet
    while high > low * (1 + 1e-6):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if slope(middle) > 0 else (low, middle)
    return (low + high) / 2


def expected_age(rate: float, t: float) -> float:
    """Returns how long a copy made `t` ago has been out of date, on average: t - (1 - e^(-rate t)) / rate."""
    if rate <= 0 or t <= 0:
        return 0.0
    x = rate * t
    if x < 1e-3:  # The subtraction would cancel nearly every digit, so use its series.
        return t * x * (1 / 2 - x / 6 + x * x / 24 - x**3 / 120)
    return t + math.expm1(-x) / rate


def _pull(rate: float, length: float) -> float:
    """Returns what an interval with a change adds to the slope of the log-likelihood."""
    x = rate * length
    if x > 700:
        return 0.0
    return length / math.expm1(x) if x > 0 else 1 / rate

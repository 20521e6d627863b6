"""How many rows to expect of a day, from the weeks before it.

Counts are compared as logarithms, so half is as far off as double. Each estimate leaves out its
extremes, so that one bad day does not make the next ones look wrong.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import copysign, exp, fsum, log, sqrt
from statistics import fmean, median

WEEK = 7
_FEWEST_WEEKS = 3  # to outvote one odd day
_FEWEST_PAIRS = 5
_SELDOM_REPEATED = 10  # rows: chance does not give so many three days running
# These three were chosen with lakehouse_tests/benchmarks/volume.py.
_LEVEL_DAYS = 5
_SPREADS = 5
_WIDEST = 1.98  # however noisy a table is, half or double the usual rows is not ordinary


@dataclass(frozen=True)
class Forecast:
    """The usual number of rows, and the factor by which an ordinary day may differ from it."""

    usual: float
    factor: float = 1
    is_exact: bool = False  # it does not vary, so even a small count is not chance

    def ordinary_share(self, rows: int) -> float:
        """Return the share of `usual` that chance explains, on the side that `rows` is on."""
        deviation = 0 if self.is_exact else 1 / sqrt(self.usual)  # of a Poisson count
        if rows > self.usual:  # where such a count has its long tail
            return round(max(self.factor - 1, 3 * deviation), 2)
        return round(max(1 - 1 / self.factor, 2 * deviation), 2)


def forecast(earlier: Mapping[int, int], rows: int) -> Forecast:
    """Return what to expect of a day. `earlier` has the rows of open days, by how many days ago.

    Until there are three weeks, a weekday's habit cannot be told from one odd day. So `rows`, the
    day's own count, picks the nearest of the earlier such weekdays and the general level.
    """
    logs = {ago: log(count) for ago, count in sorted(earlier.items())}
    growth, spread = _growth_and_spread(logs)
    today = {ago: value + growth * ago / WEEK for ago, value in logs.items()}
    offsets = _weekday_offsets(today)
    habits = {weekday: _trimmed_mean(values) for weekday, values in offsets.items()}
    level = _trimmed_mean(today[ago] - habits[ago % WEEK] for ago in list(today)[:_LEVEL_DAYS])
    choices = [habits[0]] if len(offsets[0]) >= _FEWEST_WEEKS else [0, *offsets[0]]
    offset = min(choices, key=lambda each: abs(level + each - log(rows or 1)))
    usual, factor = max(1, round(exp(level + offset))), min(_WIDEST, exp(_SPREADS * spread))
    is_steady = not spread and len(logs) >= 2 * WEEK and usual > 1
    is_repeated = usual >= _SELDOM_REPEATED and set(earlier.values()) == {usual}
    return Forecast(usual, factor, is_exact=is_steady or is_repeated)


def _growth_and_spread(logs: Mapping[int, float]) -> tuple[float, float]:
    """Return the growth in a week, and how far days stray from that."""
    changes = [logs[ago] - logs[ago + WEEK] for ago in logs if ago + WEEK in logs]
    if len(changes) < _FEWEST_PAIRS:
        middle = median(logs.values())
        return 0, _trimmed_mean(abs(value - middle) for value in logs.values())
    growth = median(changes)
    sizes = sorted(abs(change - growth) for change in changes)
    spread = fmean(sizes[: -max(2, len(sizes) // 10)])  # an odd day is in two pairs
    return copysign(max(0, abs(growth) - spread / 2), growth), spread  # noise is no trend


def _weekday_offsets(logs: Mapping[int, float]) -> dict[int, list[float]]:
    """Return how far each day is from the middle of its week, by weekday. Today's weekday is 0."""
    weeks, offsets = defaultdict(list), defaultdict(list)
    for ago, value in logs.items():
        weeks[(ago - 1) // WEEK].append(value)
    middles = {week: _trimmed_mean(values) for week, values in weeks.items()}
    for ago, value in logs.items():
        offsets[ago % WEEK].append(value - middles[(ago - 1) // WEEK])
    return offsets


def _trimmed_mean(values: Iterable[float]) -> float:
    """Return the mean without the highest and the lowest, if that leaves any."""
    ordered = sorted(values)
    kept = ordered[1:-1] or ordered
    return fsum(kept) / len(kept)

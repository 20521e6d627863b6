"""Limits on the times in a row, and how one value's limits give another's.

A set of limits describes the rows that matter: those in which each limited value is within its
limits or is null. Any subset of the limits describes more rows, so dropping one is always safe.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from lakehouse.tables.spans import Moves, Side, follow

SIDES: tuple[Side, Side] = ("first", "last")
DATE, WALL, INSTANT = "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"
TIMES = (DATE, WALL, INSTANT)
SAMPLE = datetime(2021, 8, 18, 13, 20, tzinfo=UTC)  # in the middle of every unit
_MAX_STEPS = 2_000  # `a < b AND b < a` would tighten for ever


@dataclass(eq=False)
class Value:
    """A column, or an expression on one."""

    text: str
    type: str  # as DuckDB names it. A label such as a year has the name of its unit
    origin: int  # numbers the column that it comes from, in the order of the plan
    is_required: bool = False  # never null, until an outer join
    rules: list["Rule"] = field(default_factory=list)  # from it, and true wherever it is used
    derived: dict[object, "Value"] = field(default_factory=dict)  # so that each exists once
    part_of: "tuple[str, Value] | None" = None  # it is the `month`, say, of a wall-clock time


class Rule(NamedTuple):
    """If `source` has a limit on one side, `target` has that limit after some moves.

    A rule may exist only if `target` is null wherever `source` is.
    """

    source: Value
    target: Value
    side: Side
    moves: Moves = ()
    clause: str = ""  # the comparison that it comes from


class Limit(NamedTuple):
    """One end of a value's range, as moves from that end of the partition being built."""

    moves: Moves
    sample: datetime  # where it lies for a sample partition, to choose the tighter of two
    clause: str = ""

    def is_tighter(self, other: "Limit | None", side: Side) -> bool:
        if other is None:
            return True
        return self.sample > other.sample if side == "first" else self.sample < other.sample


Limits = dict[tuple[Value, Side], Limit]


def both_sides(source: Value, target: Value, moves: Moves = ()) -> list[Rule]:
    return [Rule(source, target, side, moves) for side in SIDES]


def implied(limits: Limits, rules: Iterable[Rule], zone: ZoneInfo) -> Limits:
    """Return some limits with all that follow from them. Each value keeps its tightest."""
    by_source = defaultdict(list)
    for rule in rules:
        by_source[rule.source].append(rule)
    found, waiting = dict(limits), list(limits)
    for _, (value, side) in zip(range(_MAX_STEPS), waiting, strict=False):
        for rule in (*value.rules, *by_source[value]):
            limit = _moved(found[value, side], rule, zone) if rule.side == side else None
            if limit and limit.is_tighter(found.get((rule.target, side)), side):
                found[rule.target, side] = limit
                waiting.append((rule.target, side))
    return found


def ties(
    values: Sequence[Value | None], rules: list[Rule], zone: ZoneInfo
) -> Iterator[tuple[int, int, Side, Moves]]:
    """Yield each rule between two of some times, with their positions in place of them."""
    times = {n: value for n, value in enumerate(values) if value and value.type in TIMES}
    if len(times) < 2:
        return
    wall = SAMPLE.replace(tzinfo=None)
    samples = {INSTANT: SAMPLE, WALL: wall, DATE: wall.replace(hour=0, minute=0)}
    for source, value in times.items():
        start = {(value, side): Limit((), samples[value.type]) for side in SIDES}
        found = implied(start, rules, zone)
        for target, side in ((n, side) for n in times if n != source for side in SIDES):
            if limit := found.get((times[target], side)):
                yield source, target, side, limit.moves


_follow = lru_cache(maxsize=4096)(follow)  # every query moves the same sample in the same few ways


def _moved(limit: Limit, rule: Rule, zone: ZoneInfo) -> Limit | None:
    moves = rule.moves
    try:
        sample = _follow(limit.sample, moves, rule.side, zone) or limit.sample
        if rule.target.type == DATE and sample.time() != sample.time().min:
            moves += (("snap", "day"),)
            sample = _follow(sample, moves[-1:], rule.side, zone) or sample
    except (OverflowError, ValueError):
        return None
    return Limit(limit.moves + moves, sample, rule.clause or limit.clause)

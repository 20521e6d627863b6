"""Limits on the times in a row, and how one value's limits give another's.

A set of limits describes the rows that matter: those in which each limited value is within its
limits or is null. Any subset of the limits describes more rows, so dropping one is always safe.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from lakehouse.tables.spans import Moves, Side, follow

SIDES: tuple[Side, Side] = ("first", "last")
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


def both_sides(source: Value, target: Value, moves: Moves = (), clause: str = "") -> list[Rule]:
    return [Rule(source, target, side, moves, clause) for side in SIDES]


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


def _moved(limit: Limit, rule: Rule, zone: ZoneInfo) -> Limit | None:
    moves = rule.moves
    try:
        sample = follow(limit.sample, moves, rule.side, zone) or limit.sample
        if rule.target.type == "DATE" and sample.time() != sample.time().min:
            moves += (("snap", "day"),)
            sample = follow(sample, moves[-1:], rule.side, zone) or sample
    except (OverflowError, ValueError):
        return None
    return Limit(limit.moves + moves, sample, rule.clause or limit.clause)

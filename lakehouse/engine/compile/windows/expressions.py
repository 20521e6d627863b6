"""Reading the expressions of DuckDB's bound plan as values, and its conditions as rules."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import count, product
from typing import Any

from lakehouse.engine.compile.windows import times
from lakehouse.engine.compile.windows.limits import DATE, INSTANT, TIMES, WALL, Rule, Value
from lakehouse.engine.compile.windows.times import CLOCK_CHANGE, Interval
from lakehouse.tables.spans import DAY, TICKS, Moves

Node = dict[str, Any]  # as `json_serialize_plan` writes it
Columns = Sequence[Value]
Cases = list[list[Rule]]  # a row meets a condition only if all the rules of some case hold

_MAX_CASES = 8
_WHOLE_NUMBERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
_COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOT_DISTINCT_FROM": "=",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_MIRRORED = str.maketrans("<>", "><")
_UNITS = {**TICKS, "week": 7 * DAY}


class UnprovableError(Exception):
    """The plan has something that this analysis does not know, so every input is read whole."""


class Expressions:
    """The values of one query."""

    def __init__(self, *, keeps_hours_apart: bool) -> None:
        self._keeps_hours_apart, self._origins = keeps_hours_apart, count()
        self.coalesced: dict[tuple[Value, Value], Value] = {}  # the keys of outer joins

    def next_origin(self) -> int:
        return next(self._origins)

    def column(self, text: str, type: str, *, is_required: bool = False) -> Value:
        """Return a new value, of which nothing is known."""
        return Value(text, type, self.next_origin(), is_required)

    def value(self, node: Node, columns: Columns) -> Value:
        """Return an expression's value, tied to a column if it is a known function of one."""
        kind = node.get("return_type", {}).get("id", "")
        if node["type"] == "BOUND_REF":
            found = columns[node["index"]]
            if found.type != kind and {found.type, kind} & {*TIMES}:
                raise UnprovableError("DuckDB's plan is not laid out as expected")
            return found
        known = self._known(node, columns, kind)
        is_sound = known and (known.type == kind or not {known.type, kind} & {*TIMES})
        return known if known and is_sound else self.column(text_of(node, columns), kind)

    def cases(self, node: Node, columns: Columns) -> Cases:
        """Return what is true of the rows that meet a condition."""
        kind, children = node["type"], node.get("children", [])
        if kind == "CONJUNCTION_AND":
            return all_of([self.cases(child, columns) for child in children])
        if kind == "CONJUNCTION_OR":
            return _any_of([self.cases(child, columns) for child in children])
        if kind == "COMPARE_IN":
            return _any_of([self._compare(children[0], "=", c, columns) for c in children[1:]])
        if kind == "COMPARE_BETWEEN":
            ends = zip((">=", "<="), children[1:], strict=True)
            return all_of([self._compare(children[0], sign, end, columns) for sign, end in ends])
        if kind in _COMPARISONS:
            return self._compare(children[0], _COMPARISONS[kind], children[1], columns)
        return [[]]

    def join_rules(self, condition: Node, left: Columns, right: Columns) -> list[Rule]:
        """Return the rules of a comparison that has one side from each of a join's inputs."""
        if (sign := _COMPARISONS.get(condition["comparison"])) is None:
            return []
        sides = (condition["left"], left), (condition["right"], right)
        clause = f" {sign} ".join(text_of(*side) for side in sides)
        return _rules(self.value(*sides[0]), sign, self.value(*sides[1]), clause)

    def _known(self, node: Node, columns: Columns, kind: str) -> Value | None:
        children = node.get("children", [])
        if node["type"] == "OPERATOR_COALESCE":
            found: Value | None = self.value(children[0], columns)
            for child in children[1:]:
                found = found and self.coalesced.get((found, self.value(child, columns)))
            return found
        if node["type"] == "OPERATOR_CAST":
            return times.cast(self.value(children[0], columns), kind)
        if node["type"] != "BOUND_FUNCTION" or not 0 < len(children) <= 3:
            return None
        constants = map(constant, children)
        arguments = [
            self.value(c, columns) if k is None else k
            for c, k in zip(children, constants, strict=True)
        ]
        return times.call(name_of(node), arguments, keeps_hours_apart=self._keeps_hours_apart)

    def _compare(self, left: Node, sign: str, right: Node, columns: Columns) -> Cases:
        left, right = (_without("normalized_interval", each) for each in (left, right))
        clause = f"{text_of(left, columns)} {sign} {text_of(right, columns)}"
        if _amount(left) is not None:
            left, sign, right = right, sign.translate(_MIRRORED), left
        if (amount := _amount(right)) is None:
            return [_rules(self.value(left, columns), sign, self.value(right, columns), clause)]
        limits = [(sign, amount)]
        if name_of(left) == "abs" and "<" in sign:
            left, limits = left["children"][0], [*limits, (sign.translate(_MIRRORED), -amount)]
        rules = []
        for each, size in limits:  # a - b < n is a < b + n
            if pair := self._difference(left, size, columns):
                rules += _rules(pair[0], each, pair[1], clause)
        return [rules]

    def _difference(
        self, node: Node, amount: int | Interval, columns: Columns
    ) -> tuple[Value, Value] | None:
        """Return `a` and `b + amount`, if an expression is the difference `a - b` of two times."""
        if (found := _subtraction(node)) is None:
            return None
        a, b, unit = self.value(found[0], columns), self.value(found[1], columns), found[2]
        if a.type != b.type or a.type not in TIMES:
            return None
        if isinstance(amount, Interval):  # a day of it is 23 to 25 hours between instants
            ticks = (amount.months * 30 + amount.days) * DAY + amount.micros
            is_exact = a.type != INSTANT or abs(ticks) < DAY - CLOCK_CHANGE
            return _about(a, b, ticks, 0 if is_exact else CLOCK_CHANGE)
        if unit == "day" and (a.type == DATE or name_of(node) in ("date_diff", "datediff")):
            days = times.cast(a, DATE), times.shift(times.cast(b, DATE) or b, amount)
            if a.type == INSTANT and days[1]:
                days = days[0], times.near(days[1], ("miscount", abs(amount) + 2))
            return (days[0], days[1]) if days[0] and days[1] else None
        size = _UNITS[unit]  # a count of whole units, or of their edges, is out by under one
        return _about(a, b, amount * size, size + (CLOCK_CHANGE if a.type == INSTANT else 0))


def _subtraction(node: Node) -> tuple[Node, Node, str] | None:
    """Return what an expression takes from what, and the unit that a number would count in."""
    name, children = name_of(node), node.get("children", [])
    if name in ("date_diff", "datediff", "date_sub", "datesub"):
        unit = str(constant(children[0])).lower().removesuffix("s")
        return (children[2], children[1], unit) if unit in _UNITS else None
    if name == "epoch" and name_of(children[0]) == "-" and len(children[0]["children"]) == 2:
        a, b = children[0]["children"]
        return a, b, "second"
    if name != "-" or len(children) != 2:
        return None
    if all(name_of(child) == "epoch" for child in children):
        return children[0]["children"][0], children[1]["children"][0], "second"
    return children[0], children[1], "day"


def _about(a: Value, b: Value, ticks: int, slack: int) -> tuple[Value, Value] | None:
    """Return `a`, and a time within some slack of so many ticks after `b`."""
    start = times.cast(a, WALL) if a.type == DATE else a
    if not (start and (moved := times.shift(b, Interval(micros=ticks)))):
        return None
    return start, times.near(moved, ("widen", slack)) if slack else moved


def _amount(node: Node) -> int | Interval | None:
    """Return a constant that a difference of times can be compared with."""
    is_widened = node["type"] == "OPERATOR_CAST" and node["return_type"]["id"] == "DOUBLE"
    found = constant(node["children"][0] if is_widened else node)
    return found if isinstance(found, int | Interval) else None


def _without(function: str, node: Node) -> Node:
    return node["children"][0] if name_of(node) == function else node


def _rules(left: Value, sign: str, right: Value, clause: str) -> list[Rule]:
    """Return the rules of a comparison. Labels such as years are only known to be equal or not."""
    if left.type != right.type or (left.type not in TIMES and sign != "="):
        return []
    moves: Moves = (("exclude", 0),) if sign in ("<", ">") else ()
    pairs = []  # each is a lower value and a higher one. Equal values are both
    if not sign.startswith(">"):
        pairs.append((left, right))
    if not sign.startswith("<"):
        pairs.append((right, left))
    return [
        rule
        for low, high in pairs
        for rule in (
            Rule(low, high, "first", moves, clause),
            Rule(high, low, "last", moves, clause),
        )
    ]


def all_of(conditions: list[Cases]) -> Cases:
    """Combine conditions that all hold. One that would make too many cases is left out."""
    found: Cases = [[]]
    for cases in conditions:
        if len(found) * len(cases) <= _MAX_CASES:
            found = [[*a, *b] for a, b in product(found, cases)]
    return found


def _any_of(conditions: list[Cases]) -> Cases:
    found = [case for cases in conditions for case in cases]
    return found if all(found) and len(found) <= _MAX_CASES else [[]]


def constant(node: Node) -> int | str | Interval | date | None:
    """Return an expression's value, if it is a constant whole number, text or interval.

    Any constant time gives `date.min`, since only the fact that it is constant is used.
    """
    if node["type"] == "OPERATOR_CAST" and node["return_type"]["id"] in _WHOLE_NUMBERS:
        inner = constant(node["children"][0])
        return inner if isinstance(inner, int) else None
    if node["type"] != "VALUE_CONSTANT" or node["value"].get("is_null"):
        return None
    kind, value = node["value"]["type"]["id"], node["value"].get("value")
    if kind == "INTERVAL":
        return Interval(**value)
    if kind in TIMES:
        return date.min
    return value if kind == "VARCHAR" or kind in _WHOLE_NUMBERS else None


def name_of(node: Node) -> str:
    """Return the name of the function that an expression calls, if it calls one."""
    return str(node.get("qname", {}).get("path", [""])[-1])


def text_of(node: Node, columns: Columns) -> str:
    """Write an expression roughly as it was typed, for people."""
    if node["type"] == "BOUND_REF":
        return columns[node["index"]].text
    if isinstance(value := constant(node), Interval):
        amounts = (value.months, "months"), (value.days, "days"), (value.micros / 3.6e9, "hours")
        return f"INTERVAL '{' '.join(f'{n:g} {unit}' for n, unit in amounts if n)}'"
    if isinstance(value, int | str):
        return repr(value)
    name, parts = name_of(node), [text_of(child, columns) for child in node.get("children", [])]
    if node["type"] == "OPERATOR_CAST":
        return parts[0]
    if node.get("is_operator") and len(parts) == 2:
        return f" {name} ".join(parts)
    name = name or re.sub("^OPERATOR_|^WINDOW_|_EXPR$", "", node["type"]).lower()
    return "..." if node["type"] == "VALUE_CONSTANT" else f"{name}({', '.join(parts)})"

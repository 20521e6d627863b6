"""Which other rows a window function can see from the row that it is computed for."""

from dataclasses import dataclass

from lakehouse.engine.compile.windows import times
from lakehouse.engine.compile.windows.expressions import (
    Columns,
    Expressions,
    Node,
    constant,
    text_of,
)
from lakehouse.engine.compile.windows.limits import SIDES, TIMES, Limits, Value
from lakehouse.tables.spans import Side

_USES_ITS_FRAME = (
    "WINDOW_AGGREGATE",
    "WINDOW_FIRST_VALUE",
    "WINDOW_LAST_VALUE",
    "WINDOW_NTH_VALUE",
)
_LOOKS_BACK = ("WINDOW_ROW_NUMBER", "WINDOW_RANK", "WINDOW_RANK_DENSE")


@dataclass(frozen=True)
class Frame:
    """The rows that share a row's `keys`, and whose `order` lies between two of its values."""

    keys: list[Value]
    order: Value | None
    ends: dict[Side, Value]
    text: str

    def needs(self, limits: Limits) -> Limits:
        """Return limits on the rows that the rows within some limits can see."""
        found = {(v, side): limit for (v, side), limit in limits.items() if v in self.keys}
        for side, end in self.ends.items():
            limit = limits.get((end, side))
            if self.order and limit and limit.is_tighter(found.get((self.order, side)), side):
                found[self.order, side] = limit
        return found


def frame_of(node: Node, columns: Columns, values: Expressions) -> Frame:
    """Read a window function's PARTITION BY, ORDER BY and frame."""
    keys, orders = node.get("partitions", []), node.get("orders", [])
    clauses = {"PARTITION BY": keys, "ORDER BY": [each["expression"] for each in orders]}
    over = [
        f"{name} {', '.join(text_of(e, columns) for e in each)}"
        for name, each in clauses.items()
        if each
    ]
    call = text_of({**node, "children": node.get("children", [])[:1]}, columns)
    text = f"{call} OVER ({' '.join(over)})"
    order = values.value(orders[0]["expression"], columns) if orders else None
    ends = {}
    if order and order.type in TIMES and not node.get("arg_orders"):
        sides = SIDES if orders[0]["type"] == "ASCENDING" else SIDES[::-1]
        found = (_end(node, end, order, columns, values) for end in ("start", "end"))
        ends = {side: v for side, v in zip(sides, found, strict=True) if v and v.type == order.type}
    return Frame(key_values(keys, columns, values), order, ends, text)


def key_values(keys: list[Node], columns: Columns, values: Expressions) -> list[Value]:
    """Return the values that are equal within a group. A year and a month together give a month."""
    found = [values.value(key, columns) for key in keys]
    return [*found, *times.periods_named(found)]


def _end(node: Node, end: str, order: Value, columns: Columns, values: Expressions) -> Value | None:
    """Return a value of the current row that bounds the rows it sees, at one end of the order."""
    kind, children = node["type"], node.get("children", [])
    if kind in ("WINDOW_LAG", "WINDOW_LEAD"):
        is_usual = len(children) > 1 and _is_count(children[1])
        return order if is_usual and end == ("end" if kind == "WINDOW_LAG" else "start") else None
    if kind not in _USES_ITS_FRAME:
        return order if kind in _LOOKS_BACK and end == "end" else None
    boundary, offset = node[end], node.get(f"{end}_expr")
    if boundary in ("EXPR_PRECEDING_RANGE", "EXPR_FOLLOWING_RANGE"):
        return values.value(node[f"{end}_expr"], columns)  # DuckDB gives the value, not the offset
    points_inward = ("PRECEDING" if end == "end" else "FOLLOWING") in boundary
    is_inside = boundary.startswith("CURRENT_ROW") or (
        points_inward and offset and _is_count(offset)
    )
    return order if is_inside else None


def _is_count(node: Node) -> bool:
    return isinstance(number := constant(node), int) and number >= 0

"""Making SQL give the same rows in whatever order DuckDB happens to meet its input.

Where SQL leaves the choice open, as among ties, an ORDER BY is added that picks one of the valid
results. It edits DuckDB's own syntax tree, so that no other parser's reading can change the query.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Any

import msgspec

from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.windows.expressions import Node, name_of
from lakehouse.quoting import literal
from lakehouse.storage.io.connection import Connection

_COLLECTING = {
    *("first", "last", "any_value", "arbitrary", "list", "array_agg", "mode"),
    *("string_agg", "group_concat", "listagg", "approx_quantile", "approx_top_k"),
    *("arg_max", "arg_max_null", "arg_max_nulls_last", "argmax", "max_by"),
    *("arg_min", "arg_min_null", "arg_min_nulls_last", "argmin", "min_by"),
}
_EXACT_ON_FLOATS = {
    *("min", "max", "count", "approx_count_distinct", "histogram", "regr_count"),
    *("median", "mad", "quantile", "quantile_cont", "quantile_disc"),
}
_BY_POSITION = {"row_number", "ntile", "lag", "lead", "fill"}
_PICKING = {"first_value", "last_value", "nth_value"}
_QUERIES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE")
_ALL_COLUMNS = {"class": "STAR", "type": "STAR", "columns": True}


@dataclass
class RowOrder:
    """The clauses of a query whose result depends on the order of rows."""

    sql: str  # with `settled` put in order
    settled: list[str] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)


def settle_row_order(
    sql: str, plan: Node | None, columns: Set[str], db: Connection, *, reads_source: bool
) -> RowOrder:
    """Order what can be ordered in a query. `columns` names all its inputs' columns."""
    ((text,),) = db.rows(f"SELECT json_serialize_sql({literal(sql)}, skip_null := true)")
    if (tree := msgspec.json.decode(text))["error"]:
        return RowOrder(sql)
    editor = _Editor(tree, plan, columns, reads_source)
    if editor.settled:
        ((sql,),) = db.rows(
            f"SELECT json_deserialize_sql({literal(msgspec.json.encode(tree).decode())})"
        )
    return RowOrder(sql, *(list(dict.fromkeys(c)) for c in (editor.settled, editor.unsettled)))


class _Editor:
    """Adds orderings to a syntax tree, and lists what it did and what it had to leave."""

    def __init__(self, tree: Node, plan: Node | None, columns: Set[str], reads_source: bool):
        nodes, self._reads_source = list(_walk(tree)), reads_source
        self.settled: list[str] = []
        self.unsettled: list[str] = []
        self._floats = _float_aggregates(plan)
        self._columns = {*columns, *(n.get("alias", "").lower() for n in nodes if "class" in n)}
        queries = [node for node in nodes if node.get("type") in _QUERIES]
        # DuckDB often keeps the order of a list or a sorted subquery, and authors rely on that.
        self._has_own_order = any(_modifier(query, "ORDER") for query in queries[1:]) or any(
            n.get("function_name") == "unnest" or n.get("type") == "TABLE_FUNCTION" for n in nodes
        )
        in_macros = self._floats - {node.get("function_name") for node in nodes}
        self.unsettled += [
            f"a function that takes the {name} of floats" for name in sorted(in_macros)
        ]
        for query in queries:
            self._edit(query)

    def _edit(self, query: Node) -> None:
        own = list(_walk(list(query.values()), stop=_QUERIES))
        calls = [node for node in own if node.get("class") == "FUNCTION"]
        windows = [node for node in own if node.get("class") == "WINDOW"]
        # One order for them all, so that list(a) lines up with list(b).
        shared = [a for call in calls if _is_collecting(call) for a in _arguments(call)]
        for call in calls:
            self._order_aggregate(call, _line_order() if self._reads_source else shared)
        key = self._row_key(query) if windows else []
        for window in windows:
            self._order_window(window, key)
        self._order_result(query)
        if any(node.get("ref_type") == "ASOF" and "known_from" not in str(node) for node in own):
            self.unsettled.append("ties in an ASOF join")

    def _order_aggregate(self, call: Node, shared: list[Node]) -> None:
        name, orders = call["function_name"], call["order_bys"].setdefault("orders", [])
        if _is_collecting(call):
            key = _arguments(call)[:1] if call["distinct"] else shared
            self._extend(orders, None if self._has_own_order and not orders else key, f"{name}()")
        elif name in self._floats:
            self._extend(orders, _arguments(call), f"{name}() of floats")

    def _order_window(self, window: Node, key: list[Node] | None) -> None:
        name, orders = window["function_name"], window["orders"]
        is_whole = "UNBOUNDED" in window["start"] and "UNBOUNDED" in window["end"]
        counts_rows = any(window[end].endswith("ROWS") for end in ("start", "end"))
        is_whole = is_whole or not (orders or counts_rows)
        key = None if self._has_own_order and not (orders or self._reads_source) else key
        if name in _BY_POSITION or (counts_rows and window["exclude_clause"] == "NO_OTHER"):
            self._extend(window["arg_orders"] or orders, key, f"ties in {name}()")
        elif name in _PICKING or (name in _COLLECTING and is_whole and not window["distinct"]):
            # A longer ORDER BY would change which rows are peers, and so the frame.
            window["arg_orders"] = window["arg_orders"] or [*orders]
            self._extend(window["arg_orders"], key, f"ties in {name}()")
        elif name in _COLLECTING or counts_rows:
            self.unsettled.append(f"ties in {name}()")
        if name in self._floats:  # sorting each row's frame would take quadratic time
            key = _arguments(window) if is_whole else None
            self._extend(window["arg_orders"], key, f"{name}() of floats over a window")

    def _order_result(self, query: Node) -> None:
        limit, distinct = _modifier(query, "LIMIT"), _modifier(query, "DISTINCT")
        if not (limit or distinct.get("distinct_on_targets")):
            return
        clause = "ties in LIMIT" if limit else "ties in DISTINCT ON"
        if not (order := _modifier(query, "ORDER")):
            if self._has_own_order:
                self.unsettled.append(clause)
                return
            order = {"type": "ORDER_MODIFIER", "orders": []}
            query["modifiers"].insert(bool(distinct), order)
        if not any(each["expression"].get("columns") for each in order["orders"]):  # ORDER BY ALL
            items = query.get("select_list", [_ALL_COLUMNS])
            key = (
                [_ALL_COLUMNS]
                if _has(items, "STAR")
                else [_position(n + 1) for n in range(len(items))]
            )
            self._extend(order["orders"], key, clause)

    def _extend(self, orders: list[Node], key: list[Node] | None, clause: str) -> None:
        """Add a key to an ORDER BY. None stands for a key that cannot be had."""
        had = [_shape(each["expression"]) for each in orders]
        if self._reads_source and _shape(_column("_line")) in had:
            return
        if key is None:
            self.unsettled.append(clause)
        for expression in key or ():
            if _shape(expression) not in had:
                had.append(_shape(expression))
                orders.append(
                    {"type": "ASCENDING", "null_order": "NULLS LAST", "expression": expression}
                )
                self.settled.append(clause)

    def _row_key(self, select: Node) -> list[Node] | None:
        """Return expressions on which two of a SELECT's rows tie only if either would do."""
        items = select.get("select_list", [])
        if self._reads_source:
            return _line_order()
        if groups := select.get("group_expressions"):
            return [items[int(g["literal"]["text"]) - 1] if "literal" in g else g for g in groups]
        if select.get("aggregate_handling") == "FORCE_AGGREGATES":  # GROUP BY ALL
            return [item for item in items if not _has(item, "WINDOW", "STAR")]
        clauses = [*items, select.get("qualify", {}), select["modifiers"]]
        if _has(clauses, "STAR", "SUBQUERY", "LAMBDA"):
            names = list(_row_names(select["from_table"]))
            return list(map(_column, names)) if self._columns.isdisjoint(names) else None
        key, aliases = [], set()
        for clause in clauses:
            used = (node for node in _walk(clause) if node.get("class") == "COLUMN_REF")
            key += [node for node in used if node["column_names"][0].lower() not in aliases]
            aliases |= {clause["alias"].lower()} if clause in items else set()
        return key


def _float_aggregates(plan: Node | None) -> set[str]:
    """Return the names of the aggregates that round as they take in floats."""
    calls = (n for n in _walk(plan) if n.get("type") in ("BOUND_AGGREGATE", "WINDOW_AGGREGATE"))
    return {
        name_of(call)
        for call in calls
        if any(
            c.get("return_type", {}).get("id") in ("DOUBLE", "FLOAT")
            for c in call.get("children", [])
        )
    }.difference(_COLLECTING, _EXACT_ON_FLOATS)


def _row_names(table: Node) -> Iterator[str]:
    """Yield the names that stand for the whole row of each table in a FROM."""
    if table["type"] != "JOIN":
        yield (table["alias"] or table.get("table_name", "unnamed_subquery")).lower()
        return
    yield from _row_names(table["left"])
    yield from () if table["join_type"] in ("SEMI", "ANTI") else _row_names(table["right"])


def _walk(node: Any, stop: tuple[str, ...] = ()) -> Iterator[Node]:
    if isinstance(node, list):
        for each in node:
            yield from _walk(each, stop)
    elif isinstance(node, dict) and node.get("type") not in stop:
        yield node
        yield from _walk([v for v in node.values() if isinstance(v, dict | list)], stop)


def _shape(node: Any) -> Any:
    """Return an expression without its name or its place in the text, for comparing."""
    if isinstance(node, dict):
        return {k: _shape(v) for k, v in node.items() if not k.startswith(("query_loc", "alias"))}
    return list(map(_shape, node)) if isinstance(node, list) else node


def _has(node: Any, *classes: str) -> bool:
    return any(each.get("class") in classes for each in _walk(node, stop=_QUERIES))


def _modifier(query: Node, kind: str) -> Node:
    return next((each for each in query["modifiers"] if each["type"].startswith(kind)), {})


def _is_collecting(call: Node) -> bool:
    return call["function_name"] in _COLLECTING


def _arguments(call: Node) -> list[Node]:
    found = (each["expression"] for each in call["arguments"])
    return [each for each in found if _has(each, "COLUMN_REF", "STAR")]


def _line_order() -> list[Node]:
    return list(map(_column, ROW))


def _column(name: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": [name]}


def _position(number: int) -> Node:
    literal = {"kind": "INTEGER", "text": str(number)}
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": literal}

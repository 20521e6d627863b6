"""Making SQL give the same rows in whatever order DuckDB happens to meet its input.

Where SQL leaves the choice open, as among ties, an ORDER BY is added that picks one of the valid
results. It edits DuckDB's own syntax tree, so that no other parser's reading can change the query.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Any

import msgspec

from lakehouse.engine.compile.duckdb_trees import to_sql, to_tree, walk
from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.windows.expressions import Node, name_of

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
_COLLECTING_MACROS = {"json_group_array", "json_group_object", "json_group_structure"}
_RANKING = {"rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist"}
_BY_POSITION = {"row_number", "ntile", "lag", "lead", "fill"}
_PICKING = {"first_value", "last_value", "nth_value"}
_CLAUSES = {"rows", "limit", "fetch", "offset", "distinct", "asof", "positional"}
_TELLING = _CLAUSES | _COLLECTING | _COLLECTING_MACROS | _BY_POSITION | _PICKING
_MAY_MATTER = re.compile(rf"\b({'|'.join(sorted(_TELLING))})\b", re.IGNORECASE)
_FLOATS = re.compile(b'"DOUBLE"|"FLOAT"')
_QUERIES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE")
_ALL_COLUMNS = {"class": "STAR", "type": "STAR", "columns": True}


@dataclass
class RowOrder:
    """The clauses of a query whose result depends on the order of rows."""

    sql: str  # with `settled` put in order
    settled: list[str] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)


def settle_row_order(
    sql: str, plan: Node | None, columns: Set[str], db: EmptyTables, *, reads_source: bool
) -> RowOrder:
    """Order what can be ordered in a query. `columns` names all its inputs' columns."""
    has_floats = _FLOATS.search(msgspec.json.encode(plan))
    if not (has_floats or _MAY_MATTER.search(sql)):  # as in most
        return RowOrder(sql)
    if (tree := to_tree(sql, db))["error"]:
        return RowOrder(sql)
    editor = _Editor(tree, plan if has_floats else None, columns, reads_source)
    if editor.settled:
        sql = to_sql(tree, db)
    return RowOrder(sql, list(dict.fromkeys(editor.settled)), list(dict.fromkeys(editor.unsettled)))


class _Editor:
    """Adds orderings to a syntax tree, and lists what it did and what it had to leave."""

    def __init__(self, tree: Node, plan: Node | None, columns: Set[str], reads_source: bool):
        nodes = list(walk(tree))
        self._reads_source = reads_source
        self.settled: list[str] = []
        self.unsettled: list[str] = []
        self._floats = _float_aggregates(plan)
        self._columns = {*columns, *(n.get("alias", "").lower() for n in nodes if "class" in n)}
        queries = [node for node in nodes if node.get("type") in _QUERIES]
        has_inner_order = any(_modifier(query, "ORDER") for query in queries[1:])
        self._has_own_order = has_inner_order or any(map(_gives_an_order, nodes))
        in_macros = self._floats - {node.get("function_name") for node in nodes}
        self.unsettled += [
            f"a function that takes the {name} of floats" for name in sorted(in_macros)
        ]
        for query in queries:
            self._edit(query)

    def _edit(self, query: Node) -> None:
        own = list(walk(list(query.values()), stop=_QUERIES))
        calls = [node for node in own if node.get("class") == "FUNCTION"]
        windows = [node for node in own if node.get("class") == "WINDOW"]
        # One order for them all, so that list(a) lines up with list(b).
        arguments = [a for call in calls if _is_collecting(call) for a in _arguments(call)]
        # COLUMNS() in an ORDER BY would sort each column by itself.
        shared = self._whole_row(query) if _has(arguments, "STAR") else arguments
        for call in calls:
            self._order_aggregate(call, _line_order() if self._reads_source else shared)
        key = self._row_key(query) if windows else []
        for window in windows:
            self._order_window(window, key)
        self._order_result(query)
        if any(node.get("ref_type") == "ASOF" and "known_from" not in str(node) for node in own):
            self.unsettled.append("ties in an ASOF join")
        if any(node.get("ref_type") == "POSITIONAL" for node in own):
            self.unsettled.append("a POSITIONAL join")

    def _order_aggregate(self, call: Node, shared: list[Node] | None) -> None:
        name, orders = call["function_name"], call["order_bys"].setdefault("orders", [])
        if name in _COLLECTING_MACROS or (_is_collecting(call) and not call["arguments"]):
            self.unsettled.append(f"{name}()")  # a macro takes no ORDER BY; x.first() hides its x
        elif _is_collecting(call):
            key = _arguments(call)[:1] if call["distinct"] else shared
            self._extend(orders, None if self._has_own_order and not orders else key, f"{name}()")
        elif name in self._floats:
            self._extend(orders, _arguments(call), f"{name}() of floats")

    def _order_window(self, window: Node, key: list[Node] | None) -> None:
        name, orders, inner = window["function_name"], window["orders"], window["arg_orders"]
        ends, clause = (window["start"], window["end"]), f"ties in {name}()"
        uses_frame = bool(inner) or name not in _RANKING | _BY_POSITION
        counts_rows = uses_frame and any(end.endswith("ROWS") for end in ends)
        is_whole = all("UNBOUNDED" in end for end in ends) or not (orders or counts_rows)
        key = None if self._has_own_order and not (orders or inner or self._reads_source) else key
        if counts_rows or (name in _BY_POSITION and not inner):
            # A longer ORDER BY changes which rows are peers, and a range takes only one column.
            has_peers = uses_frame and window["exclude_clause"] in ("GROUP", "TIES")
            has_range = name == "fill" or any(end.endswith("ING_RANGE") for end in ends)
            self._extend(orders, None if has_peers or has_range else key, clause)
        is_open = inner or (uses_frame and not counts_rows)  # the order within its frame
        if is_open and name in _BY_POSITION | _PICKING | _COLLECTING:
            if window["distinct"] or (name in _COLLECTING and not (inner or is_whole)):
                self.unsettled.append(clause)
            else:  # the function's own ORDER BY leaves the frame as it is
                inner += orders
                self._extend(inner, key, clause)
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
            query["modifiers"].insert(1 if distinct else 0, order)
        if not any(_is_all(each["expression"]) for each in order["orders"]):
            self._extend(order["orders"], _result_key(query, bool(order["orders"])), clause)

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
            return self._whole_row(select)
        key, aliases = [], set()
        for clause in clauses:
            used = (node for node in walk(clause) if node.get("class") == "COLUMN_REF")
            key += [node for node in used if node["column_names"][0].lower() not in aliases]
            if clause in items:
                aliases.add(clause["alias"].lower())
        return key

    def _whole_row(self, select: Node) -> list[Node] | None:
        names = list(_row_names(select["from_table"]))
        return list(map(_column, names)) if self._columns.isdisjoint(names) else None


def _gives_an_order(node: Node) -> bool:
    """Return whether a node makes rows in an order that DuckDB often keeps and authors rely on."""
    return (
        node.get("function_name") == "unnest"
        or node.get("type") in ("TABLE_FUNCTION", "EXPRESSION_LIST", "RECURSIVE_CTE_NODE")
        or (node.get("setop_type", "").startswith("UNION") and node["setop_all"])
    )


def _result_key(query: Node, is_ordered: bool) -> list[Node] | None:
    """Return a query's columns, as they can be added to its ORDER BY."""
    first = query
    while first.get("setop_type") in ("UNION", "EXCEPT", "INTERSECT"):
        first = first["children"][0]
    if not _has(items := first.get("select_list", [_ALL_COLUMNS]), "STAR"):
        return [_position(n + 1) for n in range(len(items))]
    return None if is_ordered and "select_list" not in query else [_ALL_COLUMNS]


def _is_all(expression: Node) -> bool:
    """Return whether an ORDER BY's expression is ALL."""
    narrowed = any(expression.get(part) for part in ("expr", "relation_name", "exclude_list"))
    return bool(expression.get("columns")) and not narrowed


def _float_aggregates(plan: Node | None) -> set[str]:
    """Return the names of the aggregates that round as they take in floats."""
    calls = (n for n in walk(plan) if n.get("type") in ("BOUND_AGGREGATE", "WINDOW_AGGREGATE"))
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
    if table["join_type"] not in ("SEMI", "ANTI"):
        yield from _row_names(table["right"])


def _shape(node: Any) -> Any:
    """Return an expression without its name or its place in the text, for comparing."""
    if isinstance(node, dict):
        return {k: _shape(v) for k, v in node.items() if not k.startswith(("query_loc", "alias"))}
    return list(map(_shape, node)) if isinstance(node, list) else node


def _has(node: Any, *classes: str) -> bool:
    return any(each.get("class") in classes for each in walk(node, stop=_QUERIES))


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

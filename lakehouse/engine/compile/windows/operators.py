"""Pushing limits down the operators of DuckDB's bound plan, as far as its scans.

Each operator keeps one promise. If its inputs have at least the rows that it asks of them, it has
exactly the rows within its own limits that it would have had with all of them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo

from lakehouse.engine.compile.windows.expressions import (
    Cases,
    Expressions,
    Node,
    UnprovableError,
    all_of,
    name_of,
    text_of,
)
from lakehouse.engine.compile.windows.frames import frame_of, key_values
from lakehouse.engine.compile.windows.limits import (
    SIDES,
    Limits,
    Rule,
    Value,
    both_sides,
    implied,
    ties,
)

Causes = tuple[str, ...]  # the clauses that widened a window, from the top of the plan down
Scan = Callable[[str, Expressions], "Relation"]

_MAX_WORK = 5_000  # operators read and pushed through. A CTE is read again at each use
_ONE_OF_ITS_ARGUMENTS = ("min", "max", "first", "last", "any_value", "arg_min", "arg_max")
_KEEPS_LEFT = ("LEFT", "SINGLE", "SEMI", "ANTI", "MARK")
# Causes that several joins give.
_JOIN = "a join or subquery that does not limit its time"
_OPTIONAL_SIDE = "a time from the optional side of a join"


@dataclass(frozen=True)
class Relation:
    """An operator's output."""

    columns: list[Value]
    ask: Callable[[Limits, Causes], None]  # for the rows within some limits
    rules: list[Rule] = field(default_factory=list)  # true of each of its rows
    origins: range = range(0)  # of its values, and of all below it
    padded: tuple[range, ...] = ()  # origins that an outer join may have made null

    def may_be_null(self, value: Value) -> bool:
        return not value.is_required or any(value.origin in each for each in self.padded)


class PlanReader:
    """Reads a plan into relations. `scan` gives the relation of a table, with all its columns."""

    def __init__(self, values: Expressions, scan: Scan, zone: ZoneInfo) -> None:
        self._values, self._scan, self._zone, self._work = values, scan, zone, 0
        self._ctes: dict[int, Node] = {}
        self._readers: Mapping[str, Callable[[Node], Relation]] = {
            "GET": self._get,
            "PROJECTION": self._projection,
            "FILTER": self._filter,
            "AGGREGATE_AND_GROUP_BY": self._aggregate,
            "WINDOW": self._window,
            "DISTINCT": self._distinct,
            "LIMIT": self._limit,
            "UNNEST": self._unnest,
            "ORDER_BY": self._child,
            "MATERIALIZED_CTE": self._with,
            "CTE_REF": self._cte,
            **dict.fromkeys(["UNION", "EXCEPT", "INTERSECT"], self._set_operation),
            **dict.fromkeys(
                ["CROSS_PRODUCT", "COMPARISON_JOIN", "ANY_JOIN", "ASOF_JOIN"], self._join
            ),
            **dict.fromkeys(
                ["RECURSIVE_CTE", "EXPRESSION_GET", "EMPTY_RESULT", "DUMMY_SCAN"], self._opaque
            ),
        }

    def read(self, node: Node) -> Relation:
        """Return an operator's relation. Raises UnprovableError for one that is not known."""
        kind, first = node["type"].removeprefix("LOGICAL_"), self._values.next_origin()
        if kind not in self._readers:
            raise UnprovableError(f"its {kind.replace('_', ' ')} is not analysed")
        self._count_work()
        found = self._readers[kind](node)
        columns = _projected(found.columns, node.get("projection_map") or node.get("projections"))
        return replace(found, columns=columns, origins=range(first, self._values.next_origin()))

    def _ask(
        self, of: Relation, had: Limits, limits: Limits, causes: Causes, cause: str = ""
    ) -> None:
        """Ask a relation for rows. `cause` is noted if a side that `had` a limit has none now."""
        self._count_work()
        own = {key: limit for key, limit in limits.items() if key[0].origin in of.origins}
        is_lost = {side for _, side in had} - {side for _, side in own}
        of.ask(own, (*causes, cause) if cause and is_lost else causes)

    def _implied(self, limits: Limits, *rules: Iterable[Rule]) -> Limits:
        return implied(limits, (rule for each in rules for rule in each), self._zone)

    def _count_work(self) -> None:
        self._work += 1
        if self._work > _MAX_WORK:
            raise UnprovableError("it is too large to analyse")

    def _child(self, node: Node) -> Relation:
        return self.read(node["children"][0])

    def _unknown(self, nodes: Iterable[Node], child: Relation) -> list[Value]:
        return [
            self._values.column(text_of(n, child.columns), n["return_type"]["id"]) for n in nodes
        ]

    def _get(self, node: Node) -> Relation:
        if name_of(node) == "seq_scan":
            table = self._scan("{schema}.{table}".format(**node["function_data"]), self._values)
        else:
            table = self._opaque(node)
        # An index past the table's columns stands in for none, as in count(*).
        indexes = (column["index"] for column in node.get("column_indexes", []))
        columns = [
            table.columns[n] if n < len(table.columns) else self._values.column("", "")
            for n in indexes
        ]

        for position in node.get("projected_input", []):  # a lateral call's correlated columns
            expression = node["children"][0]["expressions"][position]
            columns.append(
                self._values.column(expression.get("alias", ""), expression["return_type"]["id"])
            )
        return replace(table, columns=columns)

    def _opaque(self, node: Node) -> Relation:
        """Read an operator that may use any row of its inputs for any of its own."""
        children = [self.read(child) for child in node.get("children", [])]
        lists = ("returned_types", "internal_types", "chunk_types", "expr_types", "return_types")
        types = next((node[name] for name in lists if name in node), [{"id": ""}])
        cause = "a recursive CTE" if node["type"] == "LOGICAL_RECURSIVE_CTE" else "a table function"

        def ask(limits: Limits, causes: Causes) -> None:
            for child in children:
                self._ask(child, limits, {}, causes, cause)

        names = node.get("names") or node.get("bound_columns") or ["..."] * len(types)
        names = ["the outer row's value" if n.startswith("__duckdb") else n for n in names]
        return Relation(
            [self._values.column(n, t["id"]) for n, t in zip(names, types, strict=True)], ask
        )

    def _with(self, node: Node) -> Relation:
        # DuckDB runs a correlated subquery once for each distinct outer value, which it lists in a
        # CTE. That list always has the values of the rows that matter, so it asks for no others.
        if not node.get("ctename", "").startswith("__duckdb_delim_dedup"):
            self._ctes[node["table_index"]] = node["children"][0]
        return self.read(node["children"][1])

    def _cte(self, node: Node) -> Relation:
        definition = self._ctes.get(node["cte_index"])  # None for that list, and in a recursion
        return self.read(definition) if definition else self._opaque(node)

    def _projection(self, node: Node) -> Relation:
        child = self._child(node)
        columns = [self._values.value(each, child.columns) for each in node["expressions"]]

        def ask(limits: Limits, causes: Causes) -> None:
            lost = next((v.text for v in columns for side in SIDES if (v, side) in limits), "")
            self._ask(child, limits, self._implied(limits), causes, f"the time {lost}")

        return replace(child, columns=columns, ask=ask)

    def _filter(self, node: Node) -> Relation:
        conditions, below = node.get("expressions", []), node["children"][0]
        kept = [each["index"] for each in conditions if each["type"] == "BOUND_REF"]
        child = self.read(_requiring(below, kept))
        cases = all_of([self._values.cases(each, child.columns) for each in conditions])

        def ask(limits: Limits, causes: Causes) -> None:
            for case in cases:
                self._ask(child, limits, self._implied(limits, child.rules, case), causes)

        return replace(child, ask=ask, rules=[*child.rules, *_common(cases)])

    def _aggregate(self, node: Node) -> Relation:
        child, groups = self._child(node), node.get("groups", [])
        sets = node.get("grouping_sets") or [range(len(groups))]
        always = [n for n in range(len(groups)) if all(n in each for each in sets)]
        columns = [
            self._values.value(group, child.columns)
            if n in always
            else self._unknown([group], child)[0]
            for n, group in enumerate(groups)
        ]
        keys = key_values([groups[n] for n in always], child.columns, self._values)
        picks = []  # from a result to the argument that it is, in some row of the group
        for call in node.get("expressions", []):
            columns += self._unknown([call], child)
            if name_of(call) not in _ONE_OF_ITS_ARGUMENTS:
                continue
            result, argument = columns[-1], self._values.value(call["children"][0], child.columns)
            if argument.type == result.type:  # a limit on all the arguments is one on the result
                argument.rules += both_sides(argument, result)
                takes_every_row = len(call["children"]) == 1 and "filter" not in call
                if always and takes_every_row and not child.may_be_null(argument):
                    result.is_required = True
                    picks.append((result, argument))
        columns += [
            self._values.column("grouping()", "BIGINT") for _ in node.get("grouping_functions", [])
        ]
        by = ", ".join(text_of(groups[n], child.columns) for n in always)
        cause = f"GROUP BY {by}" if by else "an aggregate over all rows"
        return self._by_keys(child, columns, keys, cause, picks)

    def _distinct(self, node: Node) -> Relation:
        child, targets = self._child(node), node["distinct_targets"]
        cause = f"DISTINCT ON ({', '.join(text_of(each, child.columns) for each in targets)})"
        keys = key_values(targets, child.columns, self._values)
        return self._by_keys(child, child.columns, keys, cause)

    def _limit(self, node: Node) -> Relation:
        child = self._child(node)
        return self._by_keys(child, child.columns, [], "LIMIT")

    def _by_keys(
        self,
        child: Relation,
        columns: list[Value],
        keys: list[Value],
        cause: str,
        picks: Iterable[tuple[Value, Value]] = (),
    ) -> Relation:
        """Return a relation whose every row rests on all the rows that share its keys.

        `picks` pairs a column with a value that it equals in one of those rows. That row's keys
        are those of all the others.
        """

        def ask(limits: Limits, causes: Causes) -> None:
            found = self._implied(limits, child.rules)
            kept = {(value, side): found[value, side] for value, side in found if value in keys}
            for result, value in picks:
                one = {
                    (value, side): found[result, side] for side in SIDES if (result, side) in found
                }
                for (key, side), limit in self._implied(one, child.rules).items():
                    if key in keys and limit.is_tighter(kept.get((key, side)), side):
                        kept[key, side] = limit
            self._ask(child, limits, self._implied(kept, child.rules), causes, cause)

        return replace(child, columns=columns, ask=ask)

    def _window(self, node: Node) -> Relation:
        child = self._child(node)
        frames = [frame_of(each, child.columns, self._values) for each in node["expressions"]]
        # A null sorts beyond every time, so it sees all rows and may be seen by all.
        frames = [
            replace(f, ends={}) if f.order and child.may_be_null(f.order) else f for f in frames
        ]

        def ask(limits: Limits, causes: Causes) -> None:
            own = self._implied(limits, child.rules)
            self._ask(child, own, own, causes)
            asked = [own]
            for frame in frames:
                if (seen := self._implied(frame.needs(own), child.rules)) not in asked:
                    asked.append(seen)
                    is_wider = any(own[key].is_tighter(seen.get(key), key[1]) for key in own)
                    self._ask(child, seen, seen, (*causes, frame.text) if is_wider else causes)

        return replace(
            child, columns=child.columns + self._unknown(node["expressions"], child), ask=ask
        )

    def _unnest(self, node: Node) -> Relation:
        child = self._child(node)
        return replace(child, columns=child.columns + self._unknown(node["expressions"], child))

    def _set_operation(self, node: Node) -> Relation:
        """Read a UNION, EXCEPT or INTERSECT. Only equal rows affect each other there."""
        children = [self.read(child) for child in node["children"]]
        columns = []
        for each in zip(*(child.columns for child in children), strict=True):
            is_required = not any(c.may_be_null(v) for c, v in zip(children, each, strict=True))
            kind = each[0].type if len({value.type for value in each}) == 1 else ""
            columns.append(self._values.column(each[0].text, kind, is_required=is_required))

        def ask(limits: Limits, causes: Causes) -> None:
            found = self._implied(limits)
            for child in children:
                own = {
                    (theirs, side): found[ours, side]
                    for ours, theirs in zip(columns, child.columns, strict=True)
                    for side in SIDES
                    if (ours, side) in found
                }
                self._ask(child, limits, self._implied(own, child.rules), causes)

        first, *others = (list(ties(c.columns, c.rules, self._zone)) for c in children)
        rules = [
            Rule(columns[source], columns[target], side, moves)
            for source, target, side, moves in first
            if all((source, target, side, moves) in each for each in others)
        ]
        return Relation(columns, ask, rules)

    def _join(self, node: Node) -> Relation:
        left, right = map(self.read, node["children"])
        kind, cases = node.get("join_type", "INNER"), self._join_cases(node, left, right)
        columns = _projected(left.columns, node.get("left_projection_map"))
        if kind == "MARK":
            columns = [*columns, self._values.column("a subquery", "BOOLEAN")]
        elif kind not in ("SEMI", "ANTI"):
            columns = columns + _projected(right.columns, node.get("right_projection_map"))
        if kind == "INNER" and node["type"] != "LOGICAL_ASOF_JOIN":
            return self._inner_join(left, right, cases, columns)
        if kind == "FULL" and node["type"] != "LOGICAL_ASOF_JOIN":
            return self._full_join(left, right, _common(cases), columns)
        if kind == "INNER" or kind in _KEEPS_LEFT:
            return self._left_join(left, right, cases, columns)
        raise UnprovableError(f"its {kind.replace('_', ' ')} join is not analysed")

    def _join_cases(self, node: Node, left: Relation, right: Relation) -> Cases:
        conditions, both = node.get("conditions", []), left.columns + right.columns
        others = [each["left"] for each in conditions if each["comparison"] == "INVALID"]
        others += [node[name] for name in ("condition", "predicate") if name in node]
        if node["type"] == "LOGICAL_ASOF_JOIN":  # any other test may come after the match is chosen
            equal = [each for each in conditions if each["comparison"] == "COMPARE_EQUAL"]
            if len(conditions) != len(equal) + 1:
                conditions = equal
            others = []
        elif node.get("join_type") == "MARK" and self._null_mark_matters(node, left, right):
            # Any row of the subquery can turn false into null, unless it is for another outer row.
            correlated = "COMPARE_NOT_DISTINCT_FROM"
            conditions = [each for each in conditions if each["comparison"] == correlated]
            others = []
        rules = [
            r for c in conditions for r in self._values.join_rules(c, left.columns, right.columns)
        ]
        return all_of([[rules], *(self._values.cases(each, both) for each in others)])

    def _null_mark_matters(self, node: Node, left: Relation, right: Relation) -> bool:
        """Return whether IN or the like may give null, where that differs from false."""
        if len(left.columns) in node.get("required_columns", ()):
            return False
        return any(
            each["comparison"] == "INVALID"
            or side.may_be_null(self._values.value(each[name], side.columns))
            for each in node.get("conditions", [])
            for name, side in (("left", left), ("right", right))
        ) or not node.keys().isdisjoint(["condition", "predicate"])

    def _inner_join(
        self, left: Relation, right: Relation, cases: Cases, columns: list[Value]
    ) -> Relation:
        def ask(limits: Limits, causes: Causes) -> None:
            for case in cases:
                found = self._implied(limits, left.rules, right.rules, case)
                for side in (left, right):
                    self._ask(side, limits, found, causes, _JOIN)

        rules = [*left.rules, *right.rules, *_common(cases)]
        return Relation(columns, ask, rules, padded=left.padded + right.padded)

    def _left_join(
        self, left: Relation, right: Relation, cases: Cases, columns: list[Value]
    ) -> Relation:
        """Return a join in which each left row stands or falls by all the right rows that match."""

        def ask(limits: Limits, causes: Causes) -> None:
            found = self._implied(limits, left.rules)
            own = {key: limit for key, limit in found.items() if key[0].origin in left.origins}
            self._ask(left, limits, own, causes, _OPTIONAL_SIDE)
            for case in cases:
                matching = self._implied(own, left.rules, right.rules, case)
                self._ask(right, limits, matching, causes, _JOIN if own else _OPTIONAL_SIDE)

        for a, b in _equal_pairs(_common(cases), left, right):
            self._values.coalesced |= {(a, b): a, (b, a): a}
        onward = [
            r
            for r in _common(cases)
            if r.source.origin in left.origins and r.target.origin in right.origins
        ]
        padded = (*left.padded, right.origins)
        return Relation(columns, ask, [*left.rules, *right.rules, *onward], padded=padded)

    def _full_join(
        self, left: Relation, right: Relation, rules: list[Rule], columns: list[Value]
    ) -> Relation:
        """Return a join whose rows are limited only by the COALESCE of two keys it equates."""
        keys = []
        for a, b in _equal_pairs(rules, left, right):
            is_required = not (left.may_be_null(a) or right.may_be_null(b))
            key = self._values.column(a.text, a.type, is_required=is_required)
            keys.append(key)
            key.rules += both_sides(key, a) + both_sides(key, b)
            self._values.coalesced |= {(a, b): key, (b, a): key}

        def ask(limits: Limits, causes: Causes) -> None:
            found = self._implied(limits)
            kept = {(value, side): found[value, side] for value, side in found if value in keys}
            for side in (left, right):
                self._ask(side, limits, self._implied(kept, side.rules), causes, "a FULL JOIN")

        return Relation(
            columns, ask, [*left.rules, *right.rules], padded=(left.origins, right.origins)
        )


def _requiring(node: Node, columns: list[int]) -> Node:
    """Tell the MARK joins under a filter which columns must be true, so that null is as false."""
    if node.get("join_type") != "MARK" or node.get("left_projection_map"):
        return node
    left, right = node["children"]
    return {**node, "required_columns": columns, "children": [_requiring(left, columns), right]}


def _projected(columns: list[Value], positions: list[int] | None) -> list[Value]:
    return [columns[position] for position in positions] if positions else columns


def _common(cases: Cases) -> list[Rule]:
    """Return the rules that hold whichever case a row meets."""
    return [rule for rule in cases[0] if all(rule in case for case in cases[1:])]


def _equal_pairs(rules: list[Rule], left: Relation, right: Relation) -> list[tuple[Value, Value]]:
    """Return each left value and right value that some rules make equal."""
    sides = {(rule.source, rule.target, rule.side) for rule in rules if not rule.moves}
    return [
        (rule.source, rule.target)
        for rule in rules
        if rule.source.origin in left.origins and rule.target.origin in right.origins
        if rule.side == "first" and all((rule.source, rule.target, side) in sides for side in SIDES)
    ]

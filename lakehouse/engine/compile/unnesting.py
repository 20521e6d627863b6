"""Giving a row to a delivered group that has no items left, so that it replaces its earlier rows.

The groups come from the same query without its lists: each unnest is taken out, and then whatever
DuckDB can no longer bind. So a filter on the delivered row stays, and one on its items does not.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lakehouse.engine.compile.duckdb_trees import to_sql, to_tree, walk
from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.query import EMPTIED, ROW, QueryError
from lakehouse.engine.compile.windows.expressions import Node
from lakehouse.quoting import identifier

Names = Callable[[str], list[str]]  # a query's columns, or none if it cannot run
Ctes = Mapping[str, Node]  # by name

_STAR_LISTS = ("exclude_list", "qualified_exclude_list", "rename_list", "replace_list")


def allow_for_lists(sql: str, group: Sequence[str], db: EmptyTables, names: Names) -> str | None:
    """Return a query that also marks its emptied groups, or None if it unnests no list.

    Raises QueryError if its groups cannot be told apart from their items.
    """
    tree = _parsed(sql, db)
    pruner = _Pruner(db, names, {"bronze"})
    lists = [each for each in pruner.unnests(tree) if _is_over_a_list(each, tree, db, names)]
    if not lists:
        return None
    if not group:
        return sql
    gone: list[Node] = []  # the unnests that are taken out
    groups = ""  # the query without those
    for each in lists:
        without = _text(replace(pruner, gone=[*gone, each]).query(tree), db)
        if not (left := {name.lower() for name in names(without)}) >= {*ROW}:
            raise QueryError("an empty list could not remove its group, so it needs a plain unnest")
        if left >= {name.lower() for name in group}:  # or else the groups are items themselves
            gone, groups = [*gone, each], without
    return _with_emptied_groups(sql, groups, group) if groups else sql


def _with_emptied_groups(sql: str, groups: str, group: Sequence[str]) -> str:
    columns = list(map(identifier, group))
    listed = ", ".join([*ROW, *columns])
    return f"""
        WITH _unnested AS MATERIALIZED ({sql}\n)
        SELECT *, false AS {EMPTIED} FROM _unnested
        UNION ALL BY NAME (
            SELECT DISTINCT ON ({listed}) *, true AS {EMPTIED}
            FROM ({groups}) ANTI JOIN _unnested USING ({listed})
            WHERE {" AND ".join(f"{column} IS NOT NULL" for column in columns)}
            ORDER BY ALL
        )
    """


def _is_over_a_list(call: Node, tree: Node, db: EmptyTables, names: Names) -> bool:
    """Return False for the unnest of a struct, which only spreads it over columns."""
    if call["type"] != "FUNCTION":
        return True
    # `flatten([x])` binds only if x is a list. It stands in for the argument for one try.
    argument = call["arguments"][0]
    (flattened,) = _parsed("SELECT flatten([0])", db)["select_list"]
    flattened["arguments"][0]["expression"]["arguments"] = [argument]
    call["arguments"][0] = argument | {"expression": flattened}
    tried = _text(tree, db)
    call["arguments"][0] = argument
    return bool(names(tried))


@dataclass(frozen=True)
class _Pruner:
    """Copies DuckDB's syntax tree without some unnests, and without what depends on them."""

    db: EmptyTables
    names: Names
    carriers: set[str]  # the layer and the CTEs that have a source's rows
    gone: Sequence[Node] = ()
    whole: Ctes = field(default_factory=dict)  # the CTEs in scope, as they were written
    pruned: Ctes = field(default_factory=dict)

    def unnests(self, node: Node) -> Iterator[Node]:
        """Yield what may make several rows of a source's, in a query or its FROM clause."""
        for name, cte in _ctes(node).items():
            if self._carries(cte):
                self.carriers.add(f".{name}")
                yield from self.unnests(cte["query_node"])
        if self._carries(node):
            below = [node.get(part) for part in ("from_table", "left", "right")]
            below += [node.get("subquery", {}).get("node"), *node.get("children", [])]
            for each in filter(None, below):
                yield from self.unnests(each)
            yield from filter(_is_unnest, walk(node.get("select_list"), stop=("SUBQUERY",)))
        elif node["type"] == "JOIN":
            yield from (*self.unnests(node["left"]), *self.unnests(node["right"]))
        else:
            types = {"TABLE_FUNCTION" if _is_unnest(n) else n.get("type") for n in walk(node)}
            if types >= {"TABLE_FUNCTION", "COLUMN_REF"} and "BASE_TABLE" not in types:
                yield node

    def query(self, node: Node) -> Node:
        inner, own = self, {}
        for name, cte in _ctes(node).items():
            own[name] = cte
            if self._carries(cte):
                query, aliases = inner._renamed(cte["query_node"], cte["aliases"])
                own[name] = cte | {"query_node": query, "aliases": aliases}
            inner = replace(inner, whole={**inner.whole, name: cte}, pruned={**inner.pruned, **own})
        bare = _under({**node, "modifiers": []}, {})
        return _under(inner._union(bare) if "children" in node else inner._select(bare), own)

    def _renamed(self, node: Node, aliases: Sequence[str]) -> tuple[Node, list[str]]:
        """Return a query, and the aliases of the columns that are left of it."""
        if not aliases:
            return self.query(node), []
        left = self._columns(pruned := self.query(node), self.pruned)
        named = zip(aliases, self._columns(node, self.whole), strict=False)
        return pruned, [alias for alias, name in named if name in left]

    def _union(self, node: Node) -> Node:
        """Keep the columns that no branch loses."""
        own = [self._columns(child, self.whole) for child in node["children"]]
        given = own if node["setop_type"] == "UNION_BY_NAME" else [own[0]] * len(own)
        branches = list(map(self._renamed, node["children"], given))
        lost = {n for had, (_, has) in zip(given, branches, strict=True) for n in {*had} - {*has}}
        selects = (
            f"SELECT {_listed([n for n in has if n not in lost] or ['_'])} "
            f"FROM ({_text(query, self.db)}) AS _({_listed(has or ['_'])})"
            for query, has in branches
        )
        return _parsed(" UNION ALL BY NAME ".join(selects), self.db)

    def _select(self, node: Node) -> Node:
        kept = _parsed("SELECT 1 AS _kept", self.db)
        kept["from_table"] = self._from(node["from_table"])
        one = kept["select_list"]  # so that there is a column, whatever is left out

        def binds(**clauses: object) -> bool:
            return bool(self._columns(kept | clauses, self.pruned))

        for item in node["select_list"]:
            if item["type"] == "STAR":
                item = _pruned_star(item, lambda s: self._stays(s) and binds(select_list=[s, *one]))
            if self._stays(item) and binds(select_list=[*kept["select_list"], item]):
                kept["select_list"] = [*kept["select_list"], item]
        for clause in ("where_clause", "qualify"):
            for condition in _conjuncts(node.get(clause)):
                both = [*_conjuncts(kept.get(clause)), condition]
                joined = {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "children": both}
                if binds(**{clause: joined}):
                    kept[clause] = joined
        return kept | {"select_list": kept["select_list"][1:] or one}

    def _from(self, node: Node) -> Node:
        if node["type"] == "SUBQUERY":
            query, aliases = self._renamed(node["subquery"]["node"], node["column_name_alias"])
            return node | {"subquery": {"node": query}, "column_name_alias": aliases}
        if node["type"] != "JOIN":
            return node
        side, other = ("left", "right") if self._carries(node["left"]) else ("right", "left")
        joined = node | {side: self._from(node[side])}
        tried = _parsed("SELECT 1", self.db) | {"from_table": joined}
        still_joins = self._stays(node[other]) and self._columns(tried, self.pruned)
        return joined if still_joins else joined[side]

    def _carries(self, node: Node) -> bool:
        tables = (each for each in walk(node) if each.get("type") == "BASE_TABLE")
        return any(
            (t["schema_name"] or f".{t['table_name']}").lower() in self.carriers for t in tables
        )

    def _stays(self, node: Node) -> bool:
        return not any(each is gone for each in walk(node) for gone in self.gone)

    def _columns(self, node: Node, ctes: Ctes) -> list[str]:
        return self.names(_text(_under(node, {**ctes, **_ctes(node)}), self.db))


def _pruned_star(star: Node, binds: Callable[[Node], bool]) -> Node:
    """Return a `*` that excludes, renames and replaces only what it still can."""
    kept: Node = star | {name: [] for name in _STAR_LISTS}
    for name in _STAR_LISTS:
        for entry in star[name]:
            if binds(more := kept | {name: [*kept[name], entry]}):
                kept = more
            elif name == "replace_list":
                less = kept | {"exclude_list": [*kept["exclude_list"], entry["key"]]}
                kept = less if binds(less) else kept
    return kept


def _is_unnest(node: Node) -> bool:
    return node.get("function_name") in ("unnest", "unlist") and bool(node["arguments"])


def _conjuncts(node: Node | None) -> list[Node]:
    if node and node["type"] == "CONJUNCTION_AND":
        return [each for child in node["children"] for each in _conjuncts(child)]
    return [node] if node else []


def _ctes(node: Node) -> dict[str, Node]:
    return {each["key"].lower(): each["value"] for each in node.get("cte_map", {}).get("map", [])}


def _under(node: Node, ctes: Ctes) -> Node:
    return node | {"cte_map": {"map": [{"key": name, "value": cte} for name, cte in ctes.items()]}}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(identifier, names))


def _parsed(sql: str, db: EmptyTables) -> Node:
    if (tree := to_tree(sql, db))["error"]:
        raise QueryError(tree["error_message"])
    node: Node = tree["statements"][0]["node"]
    return node


def _text(node: Node, db: EmptyTables) -> str:
    return to_sql({"error": False, "statements": [{"node": node}]}, db)

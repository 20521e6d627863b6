"""Column lineage of one query, found by following its syntax tree back to its tables.

sqlglot only parses. Its own lineage leaves out joins and filters, and misreads UNION BY NAME.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from sqlglot import exp

from lakehouse.engine.compile.lineage.expressions import aggregates, origin_of
from lakehouse.engine.compile.lineage.names import Ctes, Names
from lakehouse.engine.compile.lineage.origin import (
    UNKNOWN,
    Origin,
    Output,
    Relation,
    Role,
    either,
    merged,
)
from lakehouse.engine.compile.sql_checks import GENERATORS, function_name


@dataclass
class Derivation:
    """Derives the origins of a query's columns. `tables` looks up a table by its name."""

    tables: Callable[[str], Relation]

    # What else was seen on the way, for matching a result's rows with its inputs' rows.
    reads: Counter[str] = field(default_factory=Counter)
    groupings: list[Origin] = field(default_factory=list)
    is_entangled: bool = False  # a row may depend on rows that have nothing in common with it

    def query(self, node: exp.Expr, ctes: Ctes, outer: Names | None = None) -> Relation:
        """Return a query's result. `outer` is the scope of the query around it, if any."""
        ctes = self._with(node, ctes, outer)
        if isinstance(node, exp.Select):
            return self._select(node, ctes, outer)
        if isinstance(node, exp.SetOperation):
            return self._limited(node, self._set_operation(node, ctes, outer), ctes)
        if isinstance(node, exp.Subquery) and not node.args.get("pivots"):
            return self._limited(node, self.query(node.this, ctes, outer), ctes)
        if isinstance(node, exp.Values) and not node.find(exp.Column, exp.Query):
            width = len(node.expressions[0].expressions) or 1
            return Relation(tuple((f"col{n}", Origin()) for n in range(width)))
        self.is_entangled = True
        return Relation.opaque()

    def _with(self, node: exp.Expr, ctes: Ctes, outer: Names | None) -> Ctes:
        """Return `ctes` with those that a query defines. A recursive one runs to a fixed point."""
        clause, ctes = node.args.get("with_"), dict(ctes)
        for cte in clause.expressions if clause else ():
            name, body = cte.alias.lower(), cte.this.unnest()
            uses = [t for t in node.find_all(exp.Table) if t.name.lower() == name and not t.db]
            self.is_entangled |= len(uses) > 1
            if clause and clause.args.get("recursive") and isinstance(body, exp.Union):
                found, last = _renamed(self.query(body.left, ctes, outer), cte), None
                while last is None or (found.columns, found.rows) != (last.columns, last.rows):
                    last = found
                    found = _renamed(self.query(body, {**ctes, name: last}, outer), cte)
                ctes[name] = found
            else:
                ctes[name] = _renamed(self.query(cte.this, ctes, outer), cte)
        return ctes

    def _set_operation(self, node: exp.SetOperation, ctes: Ctes, outer: Names | None) -> Relation:
        left, right = (self.query(side, ctes, outer) for side in (node.left, node.right))
        rows = [left.rows, right.rows]
        if left.others or right.others:
            doubtful = [(name, merged([origin, UNKNOWN])) for name, origin in left.columns]
            return Relation.opaque(doubtful, merged(rows))
        if node.args.get("distinct") or not isinstance(node, exp.Union):
            role: Role = "group" if isinstance(node, exp.Union) else "filter"
            rows += [origin.steering(role) for _, origin in (*left.columns, *right.columns)]
        if not isinstance(node, exp.Union):
            return Relation(left.columns, merged(rows))
        if node.args.get("by_name"):
            names = {name.lower(): name for name, _ in (*left.columns, *right.columns)}.values()
            columns = [(n, either(filter(None, (left.listed(n), right.listed(n))))) for n in names]
        else:
            pairs = zip(left.columns, right.columns, strict=False)
            columns = [(name, either([one, other])) for (name, one), (_, other) in pairs]
        return Relation(tuple(columns), merged(rows))

    def _limited(self, node: exp.Expr, result: Relation, ctes: Ctes) -> Relation:
        """Apply the ORDER BY and LIMIT that follow a set operation or a subquery."""
        names = Names(ctes=ctes, sources=[("", result)])
        rows = merged([result.rows, *self._ordering(node, list(result.columns), names)])
        return replace(result, rows=rows)

    def _select(self, select: exp.Select, ctes: Ctes, outer: Names | None) -> Relation:
        windows = {window.name.lower(): window for window in select.args.get("windows") or ()}
        names = Names(outer, ctes, windows=windows)
        rows = list(self._from(select, names))
        outputs: list[Output] = []
        others: list[Callable[[str], Origin]] = []
        plain: list[Origin] = []  # what GROUP BY ALL groups by
        for node in select.expressions:
            found = self._projection(node, names, others)
            outputs += found
            if not (aggregates(node) or node.find(exp.Window)):
                plain += [origin for _, origin in found]
            if isinstance(node, exp.Alias) and found:
                names.aliases[node.alias.lower()] = found[0][1]
            if node.find(exp.Explode, exp.Unnest):
                rows += [origin.steering("join") for _, origin in found]
        for clause in ("where", "having", "qualify"):
            if condition := select.args.get(clause):
                rows.append(self.value(condition.this, names).steering("filter"))
        keys = list(self._grouping(select, outputs, plain, names))
        self.groupings += keys
        rows += [key.steering("group") for key in keys]
        rows += self._ordering(select, outputs, names)
        if len(others) > 1:  # there is no telling which of them has a column
            others = [lambda _: UNKNOWN]
        unlisted = others[0] if others else None
        clauses = ("group", "having", "qualify", "limit", "offset")
        may_have_many_rows = plain or unlisted or select.find(exp.Window, exp.Explode)
        if not may_have_many_rows and not any(map(select.args.get, clauses)):
            # A total is one row, whatever it adds up.
            return Relation(tuple((name, merged([origin, *rows])) for name, origin in outputs))
        return Relation(tuple(outputs), merged(rows), unlisted)

    def _from(self, select: exp.Expr, names: Names) -> Iterator[Origin]:
        """Add each source to `names`, and yield the origins that choose the joined rows."""
        if clause := select.args.get("from_"):
            yield from self._add_source(clause.this, names)
        for join in select.args.get("joins") or ():
            yield from self._join(join, names)
        if select.args.get("laterals"):
            names.sources.append(("", Relation.opaque()))
            yield UNKNOWN

    def _join(self, join: exp.Join, names: Names) -> Iterator[Origin]:
        left, count = replace(names, sources=list(names.sources)), len(names.sources)
        yield from self._add_source(join.this, names)
        right = Names(sources=names.sources[count:])
        shared = [column.name.lower() for column in join.args.get("using") or ()]
        if join.method == "NATURAL":
            theirs = {name.lower() for _, name, _ in right.star()}
            shared = [name.lower() for _, name, _ in left.star() if name.lower() in theirs]
            if names.unlisted():
                yield UNKNOWN
        for condition in filter(None, map(join.args.get, ("on", "match_condition"))):
            yield self.value(condition, names).steering("join")
        for name in shared:
            sides = [left.find([name]), right.find([name])]
            yield merged(sides).steering("join")
            shown = {"RIGHT": sides[1:], "FULL": sides}.get(join.side, sides[:1])
            names.joined[name] = either(shown)
        self.is_entangled |= join.method == "POSITIONAL"
        if join.kind in ("SEMI", "ANTI"):
            del names.sources[count:]

    def _add_source(self, node: exp.Expr, names: Names) -> Iterator[Origin]:
        if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table) and not node.alias:
            yield from self._add_source(node.this, names)  # joins in brackets
            return
        relation = _renamed(self._source(node, names), node)
        names.sources.append((node.alias_or_name.lower(), relation))
        if isinstance(node, exp.Table) and node.db and not node.alias:
            names.qualified[f"{node.db}.{node.name}".lower()] = relation
        yield relation.rows
        for join in node.args.get("joins") or ():
            yield from self._join(join, names)

    def _source(self, node: exp.Expr, names: Names) -> Relation:
        inner = node.this if isinstance(node, exp.Table | exp.Lateral) else node
        if node.args.get("pivots") or node.args.get("sample"):
            self.is_entangled = True
            return Relation.opaque()
        if isinstance(inner, exp.Identifier):
            name = ".".join(part.name for part in node.parts).lower()  # type: ignore[attr-defined]
            if name in names.ctes:
                return names.ctes[name]
            self.reads[name] += 1
            return self.tables(name)
        if isinstance(inner, exp.Func) and function_name(inner) in GENERATORS:
            arguments = (n for n in inner.iter_expressions() if not isinstance(n, exp.TableAlias))
            origin = merged(self.value(argument, names) for argument in arguments)
            listed = node.alias_column_names
            columns = tuple((name, origin) for name in listed)
            return Relation(columns, origin.steering("join"), None if listed else lambda _: origin)
        return self.query(inner, names.ctes, names if _sees_left(node, names) else names.outer)

    def _projection(
        self, node: exp.Expr, names: Names, others: list[Callable[[str], Origin]]
    ) -> list[Output]:
        """Return the columns of one item of a SELECT. Unlistable ones are added to `others`."""
        if isinstance(node, exp.Star) or (isinstance(node, exp.Column) and node.is_star):
            alias = node.text("table")
            if alias and not names.source(alias):  # the fields of a struct
                whole = merged([names.find([alias])])
                others.append(lambda _: whole)
                return []
            others += [r.others for r in names.unlisted(alias) if r.others]
            return list(self._star(node.this if alias else node, alias, names))
        if (many := node.find(exp.Columns)) and not many.args.get("unpack"):
            matches = names.matching(many.this)
            is_repeated = len(list(node.find_all(exp.Columns))) > 1
            if matches is None or isinstance(node, exp.Alias) or is_repeated:
                others.append(lambda _: UNKNOWN)
                return []
            rest = self.value(node.transform(lambda n: exp.null() if n == many else n), names)
            return [(name, own if node is many else merged([own, rest])) for name, own in matches]
        if isinstance(node, exp.Like | exp.ILike | exp.SimilarTo) and node.this.is_star:
            others.append(lambda _: UNKNOWN)
            return []
        return [(node.output_name or node.sql("duckdb"), self.value(node.unalias(), names))]

    def _star(self, star: exp.Expr, alias: str, names: Names) -> Iterator[Output]:
        """Yield the columns of a star, after its EXCLUDE, REPLACE and RENAME."""
        excluded = star.args.get("except_") or ()
        left_out = {(column.text("table").lower(), column.name.lower()) for column in excluded}
        replaced = {a.alias.lower(): a.this for a in star.args.get("replace") or ()}
        renamed = {a.this.name.lower(): a.alias for a in star.args.get("rename") or ()}
        columns = list(names.star(alias))
        listed = {name.lower() for _, name, _ in columns}
        columns += [("", n, names.find([n])) for n in {**replaced, **renamed} if n not in listed]
        for source, name, origin in columns:
            if left_out.isdisjoint([("", name.lower()), (source, name.lower())]):
                if name.lower() in replaced:
                    origin = self.value(replaced[name.lower()], names)
                yield renamed.get(name.lower(), name), origin

    def _grouping(
        self, select: exp.Select, outputs: list[Output], plain: list[Origin], names: Names
    ) -> Iterator[Origin]:
        """Yield the origin of each key of GROUP BY and DISTINCT."""
        if group := select.args.get("group"):
            self.is_entangled |= bool(group.find(exp.Rollup, exp.Cube, exp.GroupingSets))
            if group.args.get("all"):
                yield from plain
            for key in group.iter_expressions():
                yield _by_position(key, outputs) or self._key(key, names)
        if distinct := select.args.get("distinct"):
            if on := distinct.args.get("on"):
                self.is_entangled = True
                yield from (self._output(key, outputs, names) for key in on.expressions)
            else:
                yield from (origin for _, origin in outputs)
                if select.is_star and names.unlisted():
                    yield UNKNOWN

    def _key(self, key: exp.Expr, names: Names) -> Origin:
        """Return a GROUP BY key's origin. An alias wins if the table's columns are unknown."""
        name = key.name.lower() if isinstance(key, exp.Column) and not key.table else None
        if name in names.aliases and names.unlisted():
            return names.aliases[name]
        return self.value(key, names)

    def _ordering(self, node: exp.Expr, outputs: list[Output], names: Names) -> Iterator[Origin]:
        """Yield the origins of the ORDER BY keys, but only where the order picks rows."""
        distinct, order = node.args.get("distinct"), node.args.get("order")
        is_inner = order and isinstance(node.parent, exp.Subquery | exp.CTE)  # first() may go by it
        picks = is_inner or node.args.get("limit") or node.args.get("offset")
        if picks or (isinstance(distinct, exp.Distinct) and distinct.args.get("on")):
            self.is_entangled = True
            for key in (ordered.this for ordered in order.expressions) if order else ():
                if key.sql().upper() == "ALL":
                    yield merged(origin for _, origin in outputs).steering("sort")
                else:
                    yield self._output(key, outputs, names).steering("sort")

    def _output(self, key: exp.Expr, outputs: list[Output], names: Names) -> Origin:
        """Return a key's origin, where a result's column hides a source's of the same name."""
        is_name = isinstance(key, exp.Column) and not key.table
        named = Relation(tuple(outputs)).listed(key.name) if is_name else None
        return _by_position(key, outputs) or named or self.value(key, names)

    def value(self, node: exp.Expr, names: Names) -> Origin:
        """Return the origin of an expression."""
        self.is_entangled |= bool(node.find(exp.Window))
        return origin_of(node, names, lambda inner: self.query(inner, names.ctes, names))


def _sees_left(node: exp.Expr, names: Names) -> bool:
    """Return whether a subquery in FROM may refer to the sources before it.

    DuckDB needs no LATERAL for that. Where columns are unknown, assuming it would blur them all.
    """
    schemas = {table.db for table in node.find_all(exp.Table)}
    is_known = not names.unlisted() and schemas <= {"", "bronze", "silver", "gold"}
    return isinstance(node, exp.Lateral) or is_known


def _by_position(key: exp.Expr, outputs: list[Output]) -> Origin | None:
    """Return the origin that a key like `GROUP BY 1` refers to, or None for any other key."""
    if not key.is_int:
        return None
    return outputs[int(key.name) - 1][1] if 0 < int(key.name) <= len(outputs) else UNKNOWN


def _renamed(relation: Relation, node: exp.Expr) -> Relation:
    """Apply the column names of an alias like `AS t(a, b)`."""
    given = node.alias_column_names
    if not given:
        return relation
    if relation.others:
        return Relation.opaque([(name, UNKNOWN) for name in given], relation.rows)
    columns = [(name, origin) for name, (_, origin) in zip(given, relation.columns, strict=False)]
    return replace(relation, columns=(*columns, *relation.columns[len(given) :]))

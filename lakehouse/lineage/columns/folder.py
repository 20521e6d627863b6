"""Column lineage of a folder of plain .sql files. Nothing in them is run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from lakehouse.engine.compile.lineage.derive import Derivation
from lakehouse.engine.compile.lineage.origin import (
    UNKNOWN,
    Column,
    Origin,
    Relation,
    merged,
    stored,
)
from lakehouse.engine.compile.sql_checks import full_name
from lakehouse.errors import UsageError, one_line
from lakehouse.lineage.columns.graph import Graph
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.text import decoded, utf8


@dataclass(frozen=True)
class Definition:
    """One statement that defines or fills a table.

    If its query cannot be followed, the origin of the whole table is unknown.
    """

    names: tuple[str, ...] = ()
    query: exp.Expr | None = None
    is_insert: bool = False
    is_positional: bool = False


class SqlFolder:
    """The tables that a folder of SQL files defines, with `problems` for what was unreadable.

    CREATE and INSERT name their tables. A lone SELECT is named after its file.
    """

    def __init__(self, folder: Path, dialect: str) -> None:
        if dialect not in {each.value for each in sqlglot.Dialects}:
            problem = f"{dialect} is not a known SQL dialect. Try postgres, snowflake or bigquery."
            raise UsageError(problem, value=dialect)
        files = sorted(p for p in folder.rglob("*") if p.suffix.lower() == ".sql" and p.is_file())
        if not files:
            raise UsageError(f"{folder} has no .sql files. Name a folder that has some.")
        self.problems: list[str] = []
        self._definitions: dict[str, list[Definition]] = defaultdict(list)
        self._also_known_as: dict[str, str] = {}
        self._results: dict[str, list[Relation]] = {}
        self._reads: dict[str, tuple[str, ...]] = {}
        for path in files:
            try:
                text = decoded(b"".join(utf8(iter([path.read_bytes()]), None)))
                for statement in filter(None, sqlglot.parse(text, dialect)):
                    self._define(statement, path)
            except (SqlglotError, UnreadableError) as error:
                self.problems.append(f"{path} cannot be read: {one_line(error)[:200]}")
                self._define(None, path)

    def graph(self) -> Graph:
        """Return the lineage of every table in the folder."""
        for table in list(self._definitions):
            self._derive(table)
        columns: dict[Column, Origin] = {}
        waiting = [Column(t, name) for t in self._results for name in self._listed(t)]
        for column in waiting:  # a star hands on columns that only a later query names
            if column not in columns and column.table in self._results:
                results = self._results[column.table]
                owners = (r for r in results if r.listed(column.name) or r.others)
                columns[column] = origin = merged(r.origin(column.name) for r in owners)
                waiting += [*origin.feeds, *(source for source, _ in origin.steers)]
        return Graph(columns, self._reads)

    def _define(self, statement: exp.Expr | None, path: Path) -> None:
        """Record a statement under the table that it writes. None is an unreadable file."""
        if statement is not None and (into := statement.args.get("into")):
            self._definitions[full_name(into.this)].append(Definition(query=statement))
        elif statement is None or isinstance(statement, exp.Query):
            name = path.stem.lower()
            if name in self._definitions:
                name = f"{path.parent.name}.{name}".lower()
            self._also_known_as[f"{path.parent.name}.{path.stem}".lower()] = name
            self._definitions[name].append(Definition(query=statement or exp.Command()))
        elif isinstance(statement, exp.Command):
            self.problems.append(f"{path} has a statement that is not understood: {statement.name}")
        elif isinstance(statement, exp.DML | exp.Create | exp.Alter):
            is_table = statement.args.get("kind") in ("TABLE", "VIEW", None)
            if is_table and (target := statement.this.find(exp.Table)):
                self._definitions[full_name(target)] += _definitions(statement)

    def _derive(self, table: str) -> None:
        """Derive a table's columns from its definitions, unless that is done already."""
        if table in self._reads or table not in self._definitions:
            return
        self._reads[table] = ()  # so that a table that reads itself is not followed again
        derivation = Derivation(self._table)
        results = []
        order = None  # of the table's columns, by which an INSERT without names fills them
        definitions = sorted(self._definitions[table], key=lambda each: each.is_insert)
        for each in definitions:
            if each.query is None:
                result = Relation(tuple((name, Origin()) for name in each.names))
            else:
                names = each.names or (order if each.is_positional else ())
                result = _named(derivation.query(each.query, {}), names)
            if order is None and not result.others:
                order = tuple(name for name, _ in result.columns)
            results.append(result)
        queries = [each.query for each in definitions if each.query is not None]
        local = {table, *(cte.alias.lower() for q in queries for cte in q.find_all(exp.CTE))}
        reads = (full_name(t) for query in queries for t in query.find_all(exp.Table) if t.name)
        self._reads[table] = tuple(dict.fromkeys(self._full(n) for n in reads if n not in local))
        self._results[table] = results

    def _full(self, name: str) -> str:
        """Resolve `folder.file` to the name of the table that the file defines."""
        return name if name in self._definitions else self._also_known_as.get(name, name)

    def _table(self, name: str) -> Relation:
        name = self._full(name)
        self._derive(name)
        if name not in self._results:
            return stored(name, None)
        is_open = any(result.others for result in self._results[name])
        others = stored(name, None).others if is_open else None
        return Relation(stored(name, self._listed(name)).columns, others=others)

    def _listed(self, table: str) -> list[str]:
        results = self._results[table]
        return list(dict.fromkeys(name.lower() for r in results for name, _ in r.columns))


def _definitions(statement: exp.Expr) -> Iterator[Definition]:
    """Yield what a statement contributes to its table, and an unknown part if it may do more."""
    unknown = Definition(query=exp.Command())
    if not isinstance(statement, exp.Create | exp.Insert):
        if not isinstance(statement, exp.Alter) or not statement.find(exp.AddConstraint):
            yield unknown
        return
    listed = statement.this.expressions if isinstance(statement.this, exp.Schema) else []
    columns = [column for column in listed if isinstance(column, exp.ColumnDef | exp.Identifier)]
    query, is_insert = statement.expression, isinstance(statement, exp.Insert)
    if query is not None and statement.args.get("with_"):
        query.set("with_", statement.args["with_"])
    if columns or query is not None:
        is_positional = is_insert and not statement.args.get("by_name")
        yield Definition(tuple(c.name.lower() for c in columns), query, is_insert, is_positional)
    conflict = statement.args.get("conflict")
    is_computed = any(c.find(exp.Column) and not c.find(exp.CheckColumnConstraint) for c in columns)
    if (conflict and conflict.expressions) or is_computed or not (columns or query):
        yield unknown


def _named(result: Relation, names: Sequence[str] | None) -> Relation:
    """Rename a result's columns by position. None means that the names are unknown."""
    if names is None:
        return Relation.opaque()
    if not names:
        return result
    origins = repeat(UNKNOWN) if result.others else (origin for _, origin in result.columns)
    return Relation(tuple(zip(names, origins, strict=False)), result.rows)

"""Resolving each source's subjects, so that a link leads to the source that says whose a key is."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import polars as pl

from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.errors import DeclarationError, suggest
from lakehouse.tables.inputs import name_of
from lakehouse.tables.names import layer_of
from lakehouse.tables.source import Source
from lakehouse.tables.subjects import Link

Tables = Mapping[str, CompiledTable]


@dataclass(frozen=True)
class Subject:
    """How a source's rows are tied to one kind of person."""

    kind: str
    column: str
    link: tuple[str, str] | None = None  # the source and column that have the same keys
    is_exact: bool = False  # both are text, so two spellings are two keys


def resolve_subjects(sources: Mapping[str, Source], tables: Tables) -> dict[str, list[Subject]]:
    """Return the subjects of each source that has any, after the sources that it links to."""
    found = {
        name: [
            _resolved(source, kind, own, sources, tables) for kind, own in source.subjects.items()
        ]
        for name, source in sources.items()
        if source.subjects
    }
    links = {name: [each.link[0] for each in own if each.link] for name, own in found.items()}
    try:
        return {name: found[name] for name in TopologicalSorter(links).static_order()}
    except CycleError as error:
        path = error.args[1]
        problem = f"its subjects link back to it: {' -> '.join(path)}. Name a column in one."
        raise DeclarationError(path[0], problem).at(sources[path[0]].declared_at) from None


def _resolved(
    source: Source, kind: str, given: str | Link, sources: Mapping[str, Source], tables: Tables
) -> Subject:
    if not isinstance(given, Link):
        return Subject(kind, given)
    table, key = name_of(given.table), given.key or given.column
    if table not in tables:
        problem = f"its link names no table {table}. {suggest(table, tables)}"
    elif key not in tables[table].columns:
        problem = (
            f"its link names no column {key} of {table}. {suggest(key, tables[table].columns)}"
        )
    elif (origin := delivered_as(table, key, tables)) is None:
        problem = f"{table}.{key} is no plain copy of a source's column. Link to that source."
    elif kind not in sources[origin[0]].subjects:
        problem = f"its link leads to {origin[0]}, which has no subject {kind}. Declare it there."
    else:
        types = source.types[given.column], sources[origin[0]].types.get(origin[1])
        return Subject(kind, given.column, origin, all(own == pl.String for own in types))
    raise DeclarationError(source.name, problem, value=table).at(source.declared_at)


def delivered_as(table: str, column: str, tables: Tables) -> tuple[str, str] | None:
    """Return the source and column that a table's column is a copy of, if it is one."""
    if layer_of(table) == "bronze":
        return table, column
    from lakehouse.engine.compile.lineage.origins import copies  # slow to import

    origin = copies(tables[table], tables).get(column)
    return delivered_as(*origin, tables) if origin and origin.table != table else None


def identifying_columns(
    table: str, subjects: Mapping[str, list[Subject]], tables: Tables
) -> list[tuple[str, Subject, str]]:
    """Return each source and subject that a table has a copy of, with the table's column."""
    origins = {column: delivered_as(table, column, tables) for column in tables[table].columns}
    return [
        (source, subject, column)
        for source, own in subjects.items()
        for subject in own
        for column in origins
        if origins[column] == (source, subject.column)
    ]

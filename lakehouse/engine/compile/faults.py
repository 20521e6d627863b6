"""Compiling a whole project past its faulty tables, to report them together."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from lakehouse.engine.compile.columns import declared_columns
from lakehouse.engine.compile.compiler import compile_table
from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.tables import CompiledTable, added_columns
from lakehouse.errors import DeclarationError
from lakehouse.tables.project import Project, needs
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns


@dataclass(frozen=True, kw_only=True)
class _Outline(CompiledTable):
    """A faulty table as its schema describes it, which is enough to check those that read it."""

    @property
    def header(self) -> NoReturn:
        raise NotImplementedError

    @property
    def dictionary(self) -> NoReturn:
        raise NotImplementedError


def find_faults(
    project: Project, done: Mapping[str, CompiledTable], db: EmptyTables
) -> tuple[list[DeclarationError], list[str]]:
    """Return the error of each faulty table, and the tables that cannot be checked without them."""
    tables, faults, unchecked = dict(done), [], []
    for name, table in project.tables.items():
        if not tables.keys() >= set(needs(table)):
            unchecked.append(name)
        elif name not in tables:
            schedule = project.schedule(name)
            try:
                tables[name] = compile_table(table, tables, schedule, db)
            except DeclarationError as error:
                faults.append(error.at(table.declared_at))
                if isinstance(table, Table) and (columns := _known_columns(table, error)):
                    tables[name] = _Outline(
                        declared=table, columns=columns, schedule=schedule, terms=[], code_hash=""
                    )
    return faults, unchecked


def _known_columns(table: Table, error: DeclarationError) -> Columns | None:
    """Return a faulty table's columns, unless the fault may be in its schema."""
    with suppress(DeclarationError):
        if error.column is None and not table.history:  # `as_known` would show other columns
            return {**declared_columns(table), **added_columns(table)}
    return None

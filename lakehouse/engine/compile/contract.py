"""Refusing a contract that cannot work, when its project loads."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain

import polars as pl

from lakehouse.contracts.catalog import ALWAYS_ERRORS, CHECKS, CLAUSES
from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.query import QueryError
from lakehouse.engine.compile.sql_query import run_sql
from lakehouse.engine.compile.tables import CompiledModel, CompiledTable
from lakehouse.errors import DeclarationError, suggest
from lakehouse.quoting import identifier, qualified
from lakehouse.tables.contract import Reconcile
from lakehouse.tables.names import short_name
from lakehouse.tables.partitioning import is_coarser, nests
from lakehouse.tables.types import Columns

_SUBQUERY = re.compile(r"(?i)select|from|table|pivot|describe|summarize|show")


def check_severities(table: CompiledTable) -> None:
    """Refuse a severity that names no check, or that would let a wrong table be published."""
    for name, severity in table.contract.severity.items():
        kind = name.partition(":")[0]
        if kind not in CHECKS and name not in CLAUSES:
            problem = f"severity names no check {name}. {suggest(kind, [*CLAUSES, *CHECKS])}"
        elif ":" in name and name not in table.limits:
            known = (other for other in table.limits if ":" in other)
            problem = f"severity names no check {name}. {suggest(name, known)}"
        elif kind in ALWAYS_ERRORS and severity == "warning":
            problem = f"{name} is always an error. To allow more invalid rows, raise max_invalid."
        else:
            continue
        raise DeclarationError(table.name, f"in its contract, {problem}", value=name)


def check_contract(
    table: CompiledModel, tables: Mapping[str, CompiledTable], db: EmptyTables
) -> None:
    """Refuse a contract that names what is not there, or whose SQL cannot run."""
    for name in [*table.contract.max_nulls, *(n for term in table.terms for n in term.columns)]:
        if name not in table.columns:
            problem = f"there is no column {name}. {suggest(name, table.columns)}"
            raise DeclarationError(table.name, f"in its contract, {problem}", column=name)
    for problem in chain(_sequence(table), _references(table, tables), _sql(table, tables, db)):
        raise DeclarationError(table.name, f"in its contract, {problem}")


def _sequence(table: CompiledModel) -> Iterator[str]:
    if (column := table.contract.sequence) and not table.columns[column].is_integer():
        yield f"the sequence {column} is not an integer. Cast it."


def _references(table: CompiledModel, tables: Mapping[str, CompiledTable]) -> Iterator[str]:
    for columns, name in table.contract.dimensions.items():
        other = table if name == table.name else tables[name]
        key = other.declared.key
        if len(key) != len(columns):
            yield f"{', '.join(columns)} must match the key of {name}: {', '.join(key) or 'none'}."
        for own, theirs in zip(columns, key, strict=False):
            kinds = table.columns[own], other.columns[theirs]
            if kinds[0] != kinds[1] and not all(kind.is_numeric() for kind in kinds):
                yield f"{own} has another type than {name}.{theirs}. Cast it."


def _sql(
    table: CompiledModel, tables: Mapping[str, CompiledTable], db: EmptyTables
) -> Iterator[str]:
    contract = table.contract
    if not contract.checks and not contract.reconciliations:
        return
    empty = {table.name: table.columns}
    if not table.declared.source:
        empty |= {read.name: tables[read.name].columns_for(read) for read in table.reads}
    for name, sql in contract.checks.items():
        try:
            _on_no_rows(f"FROM ({sql.rstrip().rstrip(';')}\n)", empty, db)
        except QueryError as error:
            yield f"the check {name} cannot run: {error}. It may read {', '.join(empty)}."
    for reconcile in contract.reconciliations:
        yield from _reconcilable(table, reconcile, tables)
        for name, totals in (
            (table.name, reconcile.totals),
            (reconcile.name, reconcile.totals.values()),
        ):
            rows = f"(FROM {qualified(name)}) AS {identifier(short_name(name))}"
            sql = f"SELECT {', '.join(totals)} FROM {rows}"
            ask = partial(_gives_numbers, sql, empty, db)
            is_pure = not _SUBQUERY.search(" ".join(totals))  # which could read a file
            try:
                are_numbers = db.recall(bool, ["totals", sql], empty, ask) if is_pure else ask()
            except QueryError as error:
                yield f"the totals of {name} cannot be worked out: {error}."
            else:
                if not are_numbers:
                    yield f"each total of {name} must be a number, like sum(amount) or count(*)."


def _on_no_rows(sql: str, tables: Mapping[str, Columns], db: EmptyTables) -> pl.DataFrame:
    empty = {name: pl.DataFrame(schema=dict(columns)) for name, columns in tables.items()}
    return run_sql(sql, empty, db.connect())


def _gives_numbers(sql: str, tables: Mapping[str, Columns], db: EmptyTables) -> bool:
    found = _on_no_rows(sql, tables, db)
    return found.height == 1 and all(kind.is_numeric() for kind in found.dtypes)


def _reconcilable(
    table: CompiledModel, reconcile: Reconcile, tables: Mapping[str, CompiledTable]
) -> Iterator[str]:
    read = reconcile.read_among(table.reads)
    if read is None or read.window == "as_known":
        yield f"{reconcile.name} is not an input to reconcile with. Name one that it adds up."
    elif table.declared.source:
        yield "a source has no totals. Its rows are accounted for already: remove reconcile."
    elif read.window != "whole" and is_coarser(tables[read.name].grain, table.grain):
        yield f"{read.name} has coarser partitions, so its totals cannot be reconciled with these."
    elif read.window != "whole" and not nests(tables[read.name].grain, table.grain):
        yield (
            f"a week of {read.name} can lie in two {table.grain}s, so its totals cannot be "
            "reconciled with these. Reconcile with a daily table."
        )

"""Loading a declaration: binding its query, running it on no rows, and hashing its code."""

from collections.abc import Mapping
from zoneinfo import ZoneInfo

import duckdb
import polars as pl

from lakehouse.contracts.catalog import CHECKS
from lakehouse.contracts.rules import Rule, Rules
from lakehouse.engine.compiled import (
    PARTITION_COLUMNS,
    Compiled,
    CompiledSource,
    CompiledTable,
    offered,
)
from lakehouse.engine.output_columns import check_named_columns, declared_columns, settle_columns
from lakehouse.engine.queries.base import PARTITIONS, Query, QueryFailed
from lakehouse.engine.queries.function import FunctionQuery
from lakehouse.engine.queries.python_code import Described
from lakehouse.engine.queries.sql import SqlQuery
from lakehouse.errors import DeclarationError, suggest
from lakehouse.hashing import hash_of
from lakehouse.storage.parquet import no_rows
from lakehouse.storage.types import to_delta
from lakehouse.tables.names import as_names
from lakehouse.tables.rhythm import Rhythm
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns


def compile_source(source: Source, rhythm: Rhythm) -> CompiledSource:
    if not source.columns:
        raise DeclarationError(source.name, "give its columns, like columns={'id': int}.")
    columns = [(c.aliases, c.optional, c.nulls, c.format) for c in source.described.values()]
    notation = [source.format, source.encoding, source.separator, source.decimal, source.dates]
    where = [source.records, source.sheet]
    code = hash_of(to_delta(source.types), columns, source.nulls, notation, where, rhythm.zone.key)
    return CompiledSource(source, code, rhythm)


def compile_table(
    table: Table, upstream: Mapping[str, Compiled], rhythm: Rhythm, db: duckdb.DuckDBPyConnection
) -> CompiledTable:
    zone = rhythm.zone
    source = upstream[table.source].declared if table.source else None
    if isinstance(source, Source) and source.database and not table.is_keyed:
        raise DeclarationError(table.name, f"pulls from {source.name} overlap. Give it a key=.")
    if table.band and table.band.window == "hour":
        watched = upstream[table.reads[0].name]
        if watched.columns.get(getattr(watched.declared, "time_column", "")) != pl.Datetime:
            raise DeclarationError(
                table.name, f"{watched.name} has no time of day. Give it event_time=."
            )
    declared = declared_columns(table)
    query = _query(table, upstream, zone)
    output = _output_types(table, query, upstream, db)
    columns = settle_columns(table, declared, output)
    check_named_columns(table, columns, output)
    rules = Rules(table, columns, zone)
    shape = (
        [table.grain, table.partition_by, table.event_time, table.key, table.group],
        [table.version, table.deleted, table.history, table.lateness and _policy(table)],
        [(read.name, read.reach, read.count, read.grain) for read in table.reads],
        [to_delta(columns), [str(c.dtype) for c in table.pandera.columns.values()], rules.required],
    )
    reading = upstream[table.source].code if table.source else None
    params = Described(dict(sorted(table.params.items()))).text
    return CompiledTable(
        table,
        query,
        rules,
        columns,
        output,
        code=hash_of(query.code, reading, params, shape, _code_of(rules.for_rows, table), zone.key),
        contract=hash_of(
            _row_clauses(table, rhythm), rules.unique, _code_of(rules.for_partitions, table)
        ),
        rhythm=rhythm,
        stated_lineage=_stated_lineage(table, output, upstream),
    )


def _stated_lineage(
    table: Table, output: Columns, upstream: Mapping[str, Compiled]
) -> dict[str, list[tuple[str, str]]]:
    columns = [(r.name, name) for r in table.reads for name in offered(r, upstream[r.name])]

    def find(given: str) -> tuple[str, str]:
        found = [column for column in columns if given in (column[1], ".".join(column))]
        if len(found) != 1:
            hint = suggest(given, [".".join(column) for column in found or columns])
            raise DeclarationError(
                table.name, f"in its lineage, {given} is not one input's column. {hint}"
            )
        return found[0]

    for name in table.lineage.keys() - {"*", *output}:
        raise DeclarationError(
            table.name, f"lineage names no column {name}. {suggest(name, output)}"
        )
    return {name: list(map(find, as_names(given))) for name, given in table.lineage.items()}


def _row_clauses(table: Table, rhythm: Rhythm) -> list[object]:
    """What of a contract judges partitions. Its other clauses are measured afresh each time."""
    contract = table.contract
    clause_of = {name: check.clause for name, check in CHECKS.items()}
    return [
        [table.max_invalid, contract.wait, contract.max_nulls, contract.checks],
        [contract.volume, sorted(map(sorted, rhythm.days_off))],
        list(contract.dimensions.items()),
        [(each.name, each.totals, each.tolerance) for each in contract.reconciliations],
        [
            (name, severity)
            for name, severity in sorted(contract.severity.items())
            if clause_of.get(name.partition(":")[0], name) in ("completeness", "schema")
        ],
    ]


def _code_of(rules: list[Rule], table: Table) -> list[str]:
    described = []
    for rule in rules:
        check = rule.check
        own = Described(rule.function, owner=table.schema).text
        options = [check._check_kwargs, check.element_wise, check.ignore_na, check.raise_warning]
        described.append(hash_of(str(rule.breach), own, Described(options).text))
    return described


def _policy(table: Table) -> object:
    lateness = table.lateness
    if lateness is None or lateness.policy == "revise":
        return None
    return lateness.policy, lateness.horizon.total_seconds(), lateness.reverse


def _query(table: Table, upstream: Mapping[str, Compiled], zone: ZoneInfo) -> Query:
    if table.polars is not None:
        return FunctionQuery(table, table.polars, zone)
    inputs = {read.name: upstream[read.name].declared for read in table.reads}
    partition_columns = {name: getattr(t, "partition_by", None) for name, t in inputs.items()}
    return SqlQuery(table, str(table.sql), partition_columns)


def _output_types(
    table: Table, query: Query, upstream: Mapping[str, Compiled], db: duckdb.DuckDBPyConnection
) -> Columns:
    """Run the query on no rows."""
    inputs = {PARTITIONS: PARTITION_COLUMNS} if table.grain and not table.source else {}
    for read in table.reads:
        given = upstream[read.name]
        inputs[read.name] = offered(read, given)
        if read.reach == "as_known" and not getattr(given.declared, "history", None):
            raise DeclarationError(
                table.name, f"as_known needs a table with history. Give {read.name} history=."
            )
    try:
        return query.run({name: no_rows(c) for name, c in inputs.items()}, db).schema
    except QueryFailed as error:
        listed = "; ".join(f"{r.name} has {', '.join(inputs[r.name])}" for r in table.reads)
        raise DeclarationError(
            table.name, f"its query cannot run: {str(error).rstrip('.')}. Mend it: {listed}."
        ) from error

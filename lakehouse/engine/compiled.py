"""A table as the engine uses it: its query bound, its columns settled, its code hashed."""

from collections.abc import Mapping
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import duckdb
import polars as pl

from lakehouse.contracts.conform import fits, settle_type
from lakehouse.contracts.rules import Rule, Rules
from lakehouse.engine.queries.base import CARRIED, PARTITIONS, Query, QueryFailed
from lakehouse.engine.queries.function import FunctionQuery
from lakehouse.engine.queries.python_code import Described
from lakehouse.engine.queries.sql import SqlQuery
from lakehouse.errors import DeclarationError, suggest
from lakehouse.hashing import hash_of
from lakehouse.storage.records import TableHeader
from lakehouse.storage.types import to_delta
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.types import INSTANT, Columns, stored_type

DELIVERY_COLUMNS: Columns = {"_delivery": pl.String(), "_line": pl.Int64(), "_arrived_at": INSTANT}
HISTORY_COLUMNS: Columns = {"valid_from": INSTANT, "valid_to": INSTANT, "is_current": pl.Boolean()}
CORRECTION_COLUMNS: Columns = {"correction": pl.String(), "corrects": pl.String()}
PARTITION_COLUMNS: Columns = {"day": pl.Date(), "starts_at": INSTANT, "ends_at": INSTANT}


@dataclass(frozen=True)
class CompiledSource:
    declared: Source
    code: str

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def contract(self) -> str:
        return ""

    @property
    def columns(self) -> Columns:
        """What a query is given."""
        return {**self.declared.types, **DELIVERY_COLUMNS}


@dataclass(frozen=True)
class CompiledTable:
    declared: Table
    query: Query
    rules: Rules
    schema_columns: Columns
    output_columns: Columns  # as the query gives them
    code: str  # a hash of all that shapes its rows
    contract: str  # a hash of all that only judges them

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def columns(self) -> Columns:
        """What is published: the schema's columns, and those that the engine adds."""
        return {**self.schema_columns, **_added_columns(self.declared)}

    @property
    def timeline_columns(self) -> Columns:
        return {**self.schema_columns, "known_from": INSTANT}

    @property
    def header(self) -> TableHeader:
        table = self.declared
        return TableHeader(
            to_delta(self.columns), table.grain, table.partition_by, table.source, tuple(table.key)
        )


Compiled = CompiledSource | CompiledTable


def compile_source(source: Source, zone: ZoneInfo) -> CompiledSource:
    if not source.columns:
        raise DeclarationError(source.name, "give its columns, like columns={'id': int}.")
    columns = [(c.aliases, c.optional, c.nulls, c.format) for c in source.described.values()]
    notation = [source.format, source.encoding, source.separator, source.decimal, source.dates]
    where = [source.records, source.sheet]
    code = hash_of(to_delta(source.types), columns, source.nulls, notation, where, zone.key)
    return CompiledSource(source, code)


def compile_table(
    table: Table, upstream: Mapping[str, Compiled], zone: ZoneInfo, db: duckdb.DuckDBPyConnection
) -> CompiledTable:
    source = upstream[table.source].declared if table.source else None
    if isinstance(source, Source) and source.database and not table.is_keyed:
        raise DeclarationError(table.name, f"pulls from {source.name} overlap. Give it a key=.")
    for name, column in table.pandera.columns.items():
        stored_type(getattr(column.dtype, "type", None), table.name, name)
    query = _query(table, upstream, zone)
    output = _output_types(table, query, upstream, db)
    columns = _settle_columns(table, output)
    _check_named_columns(table, columns, output)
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
            table.max_invalid,
            table.contract.wait,
            rules.unique,
            _code_of(rules.for_partitions, table),
        ),
    )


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


def _added_columns(table: Table) -> Columns:
    return (
        HISTORY_COLUMNS if table.history else CORRECTION_COLUMNS if table.books_corrections else {}
    )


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
        if read.reach != "as_known":
            inputs[read.name] = given.columns
        elif isinstance(given, CompiledTable) and given.declared.history:
            inputs[read.name] = given.timeline_columns
        else:
            raise DeclarationError(
                table.name, f"as_known needs a table with history. Give {read.name} history=."
            )
    try:
        return query.run(
            {name: pl.DataFrame(schema=dict(c)) for name, c in inputs.items()}, db
        ).schema
    except QueryFailed as error:
        offered = "; ".join(f"{r.name} has {', '.join(inputs[r.name])}" for r in table.reads)
        raise DeclarationError(
            table.name, f"its query cannot run: {str(error).rstrip('.')}. Mend it: {offered}."
        ) from error


def _control_columns(table: Table) -> dict[str, str]:
    """Columns of the query that steer the engine and need not be in the schema, by argument."""
    named = {"version": table.version, "deleted": table.deleted}
    if table.history:
        named |= {"changed_at": table.history.changed_at, "known_at": table.history.known_at}
    return {argument: column for argument, column in named.items() if column}


def _settle_columns(table: Table, output: Columns) -> Columns:
    declared = table.pandera.columns
    expected = {*declared, *_control_columns(table).values()}
    for name in output:
        if name not in expected and not (table.source and name in DELIVERY_COLUMNS):
            raise DeclarationError(
                table.name,
                f"its query gives a column {name} that its schema lacks. Add it to the schema, or "
                f"rename or drop it. {suggest(name, declared)}",
            )
    if table.source and not all(name in output for name in CARRIED):
        raise DeclarationError(
            table.name, "its query must keep the columns _delivery and _line of its source."
        )
    columns = {}
    for name, column in declared.items():
        if name.startswith("_") or name in _added_columns(table):
            raise DeclarationError(table.name, f"the engine uses the name {name}. Choose another.")
        if name not in output:
            raise DeclarationError(
                table.name,
                f"its schema has a column {name} that its query does not give. "
                "Select it, or remove it from the schema.",
            )
        wanted = stored_type(getattr(column.dtype, "type", None), table.name, name)
        columns[name] = settle_type(wanted, output[name])
        if not fits(output[name], columns[name]):
            raise DeclarationError(
                table.name,
                f"its query gives {name} as {_plain(output[name])}, which does not fit the "
                f"schema's {_plain(wanted)}. Cast it in the query, or change the schema.",
            )
    return columns


def _check_named_columns(table: Table, columns: Columns, output: Columns) -> None:
    in_schema = [("key", name) for name in table.key] + [("group", name) for name in table.group]
    in_schema += [
        ("partition_by", table.partition_by or ""),
        ("event_time", table.event_time or ""),
    ]
    in_schema += [("reverse", name) for name in (table.lateness.reverse if table.lateness else ())]
    times = ("partition_by", "event_time", "changed_at", "known_at")
    for known, named in ((columns, in_schema), (output, list(_control_columns(table).items()))):
        for argument, name in named:
            if name and name not in known:
                fix = " For no partitions, set grain=None." if argument == "partition_by" else ""
                raise DeclarationError(
                    table.name, f"{argument} names no column {name}. {suggest(name, known)}{fix}"
                )
            kind = known.get(name)
            if kind is None:
                continue
            if argument in times and kind not in (pl.Date, pl.Datetime):
                needed = "a date or a time"
            elif argument == "partition_by" and table.grain == "hour" and kind == pl.Date:
                needed = "a time"
            elif argument == "deleted" and kind != pl.Boolean:
                needed = "a boolean"
            elif argument == "reverse" and not kind.is_numeric():
                needed = "a number"
            elif argument in ("key", "group", "version") and kind.is_nested():
                needed = "a single value"
            else:
                continue
            raise DeclarationError(
                table.name, f"{argument} needs {needed}, but {name} is {_plain(kind)}. Cast it."
            )


def _plain(kind: pl.DataType) -> str:
    if isinstance(kind, pl.Decimal):
        return f"Decimal({kind.precision}, {kind.scale})"
    return "Datetime" if kind == pl.Datetime else str(kind)

"""Compiling one declaration: binding its query, running it on no rows, and hashing its code."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.contracts.catalog import CLAUSES, is_error, model_terms, source_terms
from lakehouse.contracts.check import Term
from lakehouse.contracts.rules import Rules
from lakehouse.engine.compile.columns import check_named_columns, declared_columns, resolve_columns
from lakehouse.engine.compile.content import UnhashableError
from lakehouse.engine.compile.contract import check_contract, check_severities
from lakehouse.engine.compile.dated import compile_dated
from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.hashes import contract_hash, model_hash, source_hash
from lakehouse.engine.compile.idle_options import refuse_idle_options
from lakehouse.engine.compile.inference import completed
from lakehouse.engine.compile.personal import with_personal_columns
from lakehouse.engine.compile.polars_query import PolarsQuery
from lakehouse.engine.compile.query import Query, QueryError
from lakehouse.engine.compile.row_order import RowOrder
from lakehouse.engine.compile.sql_query import SqlQuery
from lakehouse.engine.compile.tables import (
    DELIVERY_COLUMNS,
    PARTITION_COLUMNS,
    CompiledModel,
    CompiledSource,
    CompiledTable,
    added_columns,
)
from lakehouse.engine.compile.used_columns import plans_of_checks, used_columns
from lakehouse.engine.compile.windows.analysis import Analysis, Shown, analyse
from lakehouse.engine.compile.windows.derive import ExplainedWindow, Windows, derive_windows
from lakehouse.errors import DeclarationError, suggest
from lakehouse.tables.contract import Contract
from lakehouse.tables.indicator import Indicator
from lakehouse.tables.logs import Changes
from lakehouse.tables.names import as_names
from lakehouse.tables.partitioning import period_of
from lakehouse.tables.schedule import DeliverySchedule
from lakehouse.tables.source import Source
from lakehouse.tables.spans import Span
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns
from lakehouse.tables.windows import PARTITIONS

Tables = Mapping[str, CompiledTable]


def compile_table(
    table: Table | Source, tables: Tables, schedule: DeliverySchedule, db: EmptyTables
) -> CompiledTable:
    """Compile a declaration, given the tables that it reads. Raises DeclarationError."""
    if isinstance(table, Source):
        source = _compile_source(table, schedule)
        check_severities(source)
        refuse_idle_options(source, tables)
        return source
    return with_personal_columns(_compile_queries(table, tables, schedule, db), tables, db)


def _compile_queries(
    table: Table, tables: Tables, schedule: DeliverySchedule, db: EmptyTables
) -> CompiledModel:
    if table.since:
        return compile_dated(
            table, partial(compile_table, tables=tables, schedule=schedule, db=db), tables
        )
    try:
        model = _compile_model(table, tables, schedule, db)
    except UnhashableError as error:
        raise DeclarationError(table.name, str(error), value=error.name) from error
    check_severities(model)
    check_contract(model, tables, db)
    refuse_idle_options(model, tables)
    return model


def _compile_source(source: Source, schedule: DeliverySchedule) -> CompiledSource:
    if not source.columns:
        raise DeclarationError(source.name, "give its columns, like columns={'id': int}.")
    return CompiledSource(
        declared=source,
        columns={**source.types, **DELIVERY_COLUMNS},
        schedule=schedule,
        terms=_graded(source.contract, source_terms(source, schedule)),
        code_hash=source_hash(source, schedule.zone),
        personal={name: (f"{source.name}.{name}",) for name in source.personal},
        shown=source.columns.keys() - source.personal if source.personal else None,
    )


def _compile_model(
    table: Table, tables: Tables, schedule: DeliverySchedule, db: EmptyTables
) -> CompiledModel:
    if isinstance(table, Indicator):
        table = table.of(tables[table.reads[0].name].declared)
    _check_inputs(table, tables)
    declared = declared_columns(table)
    query = _query(table, schedule.zone, db)
    output = _output_types(table, query, declared, tables)
    if (whole := completed(table, declared, output)) is not table:
        return _compile_model(whole, tables, schedule, db)
    columns = resolve_columns(table, declared, output)
    check_named_columns(table, columns, output)
    rules = Rules(table, columns, schedule.zone)
    source_code = ",".join(tables[name].code_hash for name in table.sources) or None
    windows = _windows(table, query, output, columns, tables, schedule.zone)
    if isinstance(query, SqlQuery):
        windows = _with_used_columns(windows, table, query, columns, tables, db)
    if any(_may_hide_rows(table, window, schedule.zone) for window in windows.inputs):
        return _compile_model(table.changed(grain=None, partition_by=None), tables, schedule, db)
    reads_log = any(tables[name].declared.log for name in table.sources)
    if reads_log:
        _check_row_by_row(table, query)
    code_hash = partial(model_hash, table, query, source_code, columns, rules, schedule.zone)
    spelt_out = [window.spelt_out for window in windows.inputs]
    return CompiledModel(
        declared=table,
        columns={**columns, **added_columns(table)},
        schedule=schedule,
        terms=_graded(table.contract, model_terms(table, rules, schedule)),
        code_hash=code_hash(table.reads),
        spelt_out_hash=code_hash(spelt_out) if spelt_out != list(table.reads) else "",
        row_order=query.row_order if isinstance(query, SqlQuery) else RowOrder(""),
        windows=windows,
        contract_hash=contract_hash(table, rules, schedule, spelt_out),
        query=query,
        reads_log=reads_log,
        rules=rules,
        schema_columns=columns,
        output_columns=output,
        declared_lineage=_declared_lineage(table, output, tables),
    )


def _may_hide_rows(table: Table, window: ExplainedWindow, zone: ZoneInfo) -> bool:
    """Return whether a grain that nobody asked for could lose a row outside the calendar unseen."""
    if not table.grain or window.shape.is_own_period or window.spans in (None, (Span(),)):
        return False
    # If each partition reads its own period, every input row is seen, and a stray one holds it.
    own = period_of(table.grain, datetime(2021, 6, 16, tzinfo=zone), zone)
    reads_own = any(p.start <= own.start and own.end <= p.end for p in window.periods(own, zone))
    return table.is_imported or (table.has_inferred_grain and not reads_own)


def _graded(contract: Contract, terms: Iterable[Term]) -> list[Term]:
    """Give each term its declared severity, and put them in the order of the clauses."""
    found = []
    for term in terms:
        blocks = is_error(contract, term.check.name, term.check.clause, term.check.is_error)
        found.append(term._replace(check=replace(term.check, is_error=blocks)))
    return sorted(found, key=lambda term: list(CLAUSES).index(term.check.clause))


def _check_inputs(table: Table, tables: Tables) -> None:
    if table.previous and not table.pandera.columns:
        problem = "it reads its own partition before, so give it a schema for the columns it reads."
        raise DeclarationError(table.name, problem)
    for read in table.reads:
        given, problem = tables[read.name], ""
        if table.source and given.declared.database and not table.is_keyed:
            problem = f"pulls from {read.name} overlap. Give it a key=."
        elif isinstance(given.declared.log, Changes) and not table.is_keyed:
            problem = f"{read.name} has each change of a row. Give it a key=."
        elif table.lookups and table.lateness and table.lateness.policy != "revise":
            problem = (
                f"a change to {table.lookups[0]} would change its closed partitions. Join it in a "
                "table further on, or remove lateness=."
            )
        elif table.lookups and getattr(given.declared, "keep", None) is not None:
            problem = (
                f"a change to {table.lookups[0]} has every delivery read again, and those of "
                f"{read.name} expire. Join it in a table downstream, or remove keep=."
            )
        elif read.window == "as_known" and not given.declared.history:
            problem = f"as_known needs a table with history. Give {read.name} history=."
        elif table.thresholds and table.thresholds.window == "hour":
            has_times = given.columns.get(given.declared.time_column or "") == pl.Datetime
            problem = "" if has_times else f"{read.name} has no time of day. Give it event_time=."
        if problem:
            raise DeclarationError(table.name, problem)


def _check_row_by_row(table: Table, query: Query) -> None:
    """Refuse what would make a table depend on where a log happened to be cut into deliveries."""
    problem = ""
    if table.group and not query.unnests:
        problem = "a log's deliveries are cut anywhere, so they hold no whole group. Use key=."
    elif isinstance(query, SqlQuery) and query.syntax.spans_lines:
        problem = "its SQL has a window across a log's messages. Add _line to its PARTITION BY."
    elif table.history and table.history.snapshots:
        problem = "a log has changes and no snapshots. Use lh.History()."
    if problem:
        raise DeclarationError(table.name, problem)


def _query(table: Table, zone: ZoneInfo, db: EmptyTables) -> Query:
    if table.polars is not None:
        return PolarsQuery(table, table.polars, zone)
    return SqlQuery(table, db)


def _windows(
    table: Table,
    query: Query,
    output: Columns,
    own: Columns,
    tables: Tables,
    zone: ZoneInfo,
) -> Windows:
    inputs = {read.name: tables[read.name].shown_to(read) for read in table.reads}
    grains = {read.name: tables[read.name].grain for read in table.reads}
    if not isinstance(query, SqlQuery):
        return derive_windows(table, inputs, grains, None, zone)
    if query.reads_partitions:
        inputs[PARTITIONS] = Shown(PARTITION_COLUMNS, grain=table.grain)
    if table.previous:
        inputs[table.name] = Shown(own)
    plan = query.bind(inputs)
    apart = query.syntax.keeps_hours_apart

    def analysed(shown: Mapping[str, Shown]) -> Analysis:
        return analyse(plan, shown, table, output, zone, keeps_hours_apart=apart)

    return derive_windows(table, inputs, grains, analysed, zone)


def _with_used_columns(
    windows: Windows, table: Table, query: SqlQuery, own: Columns, tables: Tables, db: EmptyTables
) -> Windows:
    shown = {read.name: Shown(tables[read.name].columns_for(read)) for read in table.reads}
    checked = {**shown, table.name: Shown({**own, **added_columns(table)})}
    used = used_columns([*query.plans, *plans_of_checks(table, checked, db)], shown)
    # Neither a source's rows nor a timeline has digests by column.
    whole = {*table.sources, *(read.name for read in table.reads if read.window == "as_known")}
    narrowed = (
        w if w.name in whole else replace(w, columns=used.get(w.name)) for w in windows.inputs
    )
    return replace(windows, inputs=tuple(narrowed))


def _output_types(table: Table, query: Query, own: Columns, tables: Tables) -> Columns:
    """Run the query on no rows, and return the columns that it gives."""
    inputs = {PARTITIONS: PARTITION_COLUMNS} if table.grain and not table.source else {}
    inputs |= {read.name: tables[read.name].columns_for(read) for read in table.reads}
    if table.previous:
        inputs[table.name] = own
    try:
        return query.output_types(inputs)
    except QueryError as error:
        listed = "; ".join(f"{r.name} has {', '.join(inputs[r.name])}" for r in table.reads)
        fix = f"Fix it: {listed}." if listed else "Fix it."
        problem = f"its query cannot run: {str(error).rstrip('.')}. {fix}"
        raise DeclarationError(table.name, problem) from error


def _declared_lineage(
    table: Table, output: Columns, tables: Tables
) -> dict[str, list[tuple[str, str]]]:
    columns = [(r.name, name) for r in table.reads for name in tables[r.name].columns_for(r)]

    def find(given: str) -> tuple[str, str]:
        found = [column for column in columns if given in (column[1], ".".join(column))]
        if len(found) != 1:
            hint = suggest(given, [".".join(column) for column in found or columns])
            problem = f"in its lineage, {given} is not one input's column. {hint}"
            raise DeclarationError(table.name, problem, column=given)
        return found[0]

    for name in table.lineage.keys() - {"*", *output}:
        problem = f"lineage names no column {name}. {suggest(name, output)}"
        raise DeclarationError(table.name, problem, column=name)
    return {name: list(map(find, as_names(given))) for name, given in table.lineage.items()}

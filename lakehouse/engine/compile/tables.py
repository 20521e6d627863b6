"""Compiled tables: a declaration with all that follows from it."""

import inspect
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Literal, Self

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.check import Check, Term
from lakehouse.contracts.compatibility import Field, Shape
from lakehouse.contracts.masking import masked_verdict, without_values
from lakehouse.contracts.rules import Rules
from lakehouse.contracts.validation import Rejections, Repeats, validate
from lakehouse.engine.compile.query import Query
from lakehouse.engine.compile.row_order import RowOrder
from lakehouse.engine.compile.windows.analysis import Shown
from lakehouse.engine.compile.windows.derive import Windows
from lakehouse.sources.chunk import PROBLEM
from lakehouse.storage.data.types import from_delta, sql_type, to_delta
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Code, Read, TableHeader
from lakehouse.tables.contract import Contract
from lakehouse.tables.inputs import Input
from lakehouse.tables.partitioning import Grain, PartitionKey
from lakehouse.tables.schedule import DeliverySchedule
from lakehouse.tables.source import Source
from lakehouse.tables.spans import Span
from lakehouse.tables.table import Table
from lakehouse.tables.types import INSTANT, Columns
from lakehouse.tables.verdict import Verdict
from lakehouse.tables.windows import Window

ARRIVAL_DAY = "_arrival_day"

DELIVERY_COLUMNS: Columns = {"_delivery": pl.String(), "_line": pl.Int64(), "_arrived_at": INSTANT}
BRONZE_COLUMNS: Columns = {**DELIVERY_COLUMNS, PROBLEM: pl.String(), ARRIVAL_DAY: pl.Date()}
HISTORY_COLUMNS: Columns = {"valid_from": INSTANT, "valid_to": INSTANT, "is_current": pl.Boolean()}
CORRECTION_COLUMNS: Columns = {"correction": pl.String(), "corrects": pl.String()}
PARTITION_COLUMNS: Columns = {"day": pl.Date(), "starts_at": INSTANT, "ends_at": INSTANT}


@dataclass(frozen=True)
class DescribedColumn:
    """A column in the data dictionary."""

    name: str
    type: str
    required: bool
    unit: str | None
    description: str | None
    rules: list[str]


@dataclass(frozen=True, kw_only=True)
class CompiledTable(ABC):
    """Any table of a project: a source, or a model."""

    declared: Source | Table
    columns: Columns  # as a query that reads it gets them
    schedule: DeliverySchedule
    terms: Sequence[Term]  # its checks, in the order of the clauses
    code_hash: str  # of all that shapes its rows
    contract_hash: str = ""  # of all that only checks them
    # Its code's hash if its derived windows were declared, so that dropping them rebuilds nothing.
    spelt_out_hash: str = ""
    windows: Windows = field(default_factory=Windows)
    personal: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # with the path to each
    shown: Set[str] | None = None  # the columns that a sample may show, if it may not show all
    dated: Sequence[tuple[date, Self]] = ()  # itself with each of its queries, if it has several

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def grain(self) -> Grain | None:
        return self.declared.grain

    @property
    def reads(self) -> Sequence[Input]:
        return self.declared.reads

    @property
    def contract(self) -> Contract:
        return self.declared.contract

    @cached_property
    def limits(self) -> dict[str, float | None]:
        """The limit of each check that it has, by the check's name."""
        return {term.check.name: term.limit for term in self.terms}

    @property
    @abstractmethod
    def header(self) -> TableHeader:
        """What a release records of its shape."""

    @property
    @abstractmethod
    def dictionary(self) -> list[DescribedColumn]:
        """Its declared columns, for people."""

    @property
    def recorded_code(self) -> Code:
        """What a release records of the code that built it."""
        return Code(self.code_hash, "source")

    @property
    def queries(self) -> list[Self]:
        """Itself with each of its queries alone, in the order of their dates."""
        return [table for _, table in self.dated] or [self]

    def as_of(self, key: PartitionKey) -> Self:
        """Return itself with only the query that applies to a partition."""
        if not self.dated:
            return self
        return next(table for day, table in reversed(self.dated) if day <= (key.day or date.min))

    @cached_property
    def code_hashes(self) -> set[str]:
        """The hashes that stand for today's code in its partitions' fingerprints."""
        return {
            own for each in self.queries for own in (each.code_hash, each.spelt_out_hash) if own
        }

    def is_its_code(self, code_hash: str) -> bool:
        """Return whether a recorded hash is of code that means the same as today's."""
        return code_hash in self.code_hashes

    def masked(self, verdict: Verdict) -> Verdict:
        """Return one of its verdicts without any personal value."""
        return verdict if self.shown is None else masked_verdict(verdict, self.shown)

    def masked_text(self, message: str) -> str:
        return message if self.shown is None else without_values(message)

    def shown_to(self, read: Input) -> Shown:
        """Return what the analysis of a query may know of this table as an input."""
        if read.window == "as_known":
            return Shown(self.columns_for(read), "known_from")
        placed_by, time = self.declared.partition_by, self.declared.time_column
        is_instant = self.columns.get(time or "") == INSTANT and time != placed_by
        return Shown(self.columns, placed_by, self.windows.links, time if is_instant else None)

    def has(self, check: Check) -> bool:
        """Return whether its contract implies a check."""
        return check.name in self.limits

    def terms_of(self, check: Check) -> list[Term]:
        """Return its terms for a check that is made on each of several columns or totals."""
        return [term for term in self.terms if term.check.name.partition(":")[0] == check.name]

    def columns_for(self, read: Input) -> Columns:
        """Return the columns that a query gets when it reads this table through a window."""
        return self.columns

    def has_other_columns(self, state: TableState) -> bool:
        """Return whether its published rows cannot stand beside rows built now."""
        return False


@dataclass(frozen=True, kw_only=True)
class CompiledSource(CompiledTable):
    """A table that takes deliveries."""

    declared: Source

    @cached_property
    def header(self) -> TableHeader:
        columns = to_delta(BRONZE_COLUMNS)  # deliveries add more
        placed_by = ARRIVAL_DAY if self.grain else None
        return TableHeader(columns, self.grain, placed_by, personal=tuple(self.personal))

    @property
    def dictionary(self) -> list[DescribedColumn]:
        described = self.declared.described
        return [
            DescribedColumn(name, sql_type(kind), not described[name].optional, None, None, [])
            for name, kind in self.declared.types.items()
        ]


@dataclass(frozen=True, kw_only=True)
class CompiledModel(CompiledTable):
    """A table that a query makes. Its `columns` are its schema's, and those the engine adds."""

    declared: Table
    query: Query
    reads_log: bool  # among its sources
    rules: Rules
    row_order: RowOrder
    schema_columns: Columns
    output_columns: Columns  # as the query gives them
    declared_lineage: Mapping[str, list[tuple[str, str]]]  # each column's, as table and column

    @property
    def lookups(self) -> list[Window]:
        """Its windows on the tables that it joins to a source's rows."""
        return [window for window in self.windows.inputs if window.name in self.declared.lookups]

    @property
    def timeline_columns(self) -> Columns:
        return {**self.schema_columns, "known_from": INSTANT}

    @property
    def notes(self) -> list[str]:
        """What its author should know of how its query is run."""
        found = [
            f"{self.name}: its SQL needs more of {window.name} than it declares, so it reads "
            f"{window.shape.description}. Drop the window, or give it assume=True."
            for window in self.windows.inputs
            if window.is_widened
        ]
        found += [
            f"{self.name}: its SQL reads all of {window.name} for each partition. If it means "
            f"only that partition's rows, join them on {self.declared.partition_by}."
            for window in self.windows.inputs
            if self.windows.previous and window.spans == (Span(),) and window.read.window == "same"
        ]
        if clauses := ", ".join(self.row_order.unsettled):
            found.append(
                f"{self.name}: a rebuild may give other values, since the order of rows decides "
                f"{clauses}. Order by a unique key, and add up decimals rather than floats."
            )
        return found

    @cached_property
    def header(self) -> TableHeader:
        table, thresholds = self.declared, self.declared.thresholds
        days_off = tuple(tuple(sorted(days)) for days in self.schedule.days_off)
        return TableHeader(
            to_delta(self.columns),
            table.grain,
            table.partition_by,
            table.source,
            tuple(table.key),
            tuple(self.rules.required),
            table.units,
            thresholds and replace(thresholds, table=table.reads[0].name, days_off=days_off),
            table.time_column,
            other_sources=table.sources[1:],
            personal=tuple(self.personal),
        )

    @property
    def dictionary(self) -> list[DescribedColumn]:
        declared, units = self.declared.pandera.columns, self.declared.units
        return [
            DescribedColumn(
                name,
                sql_type(kind),
                name in self.rules.required,
                units.get(name),
                declared[name].description if name in declared else None,
                self.rules.descriptions(name),
            )
            for name, kind in self.columns.items()
        ]

    @property
    def recorded_code(self) -> Code:
        table, text = self.declared, self.declared.sql or self.query.code
        with suppress(OSError, TypeError):
            text = textwrap.dedent(inspect.getsource(table.polars)) if table.polars else text
        params = {name: repr(value) for name, value in table.params.items()}
        reads = tuple(map(Read.of, self.windows.all))
        language: Literal["sql", "python"] = "sql" if table.sql else "python"
        code = Code(
            self.code_hash, language, text, params, params.get("seed"), reads, bool(table.history)
        )
        return replace(code, dated=tuple(each.recorded_code for _, each in self.dated))

    def columns_for(self, read: Input) -> Columns:
        return self.timeline_columns if read.window == "as_known" else self.columns

    def has_other_columns(self, state: TableState) -> bool:
        was, now = state.header.columns, self.header.columns
        adds_only_nullable = (now.keys() - was.keys()).isdisjoint(self.rules.required)
        return bool(state.published) and not (was.items() <= now.items() and adds_only_nullable)

    def validate(
        self,
        rows: pl.DataFrame,
        rejections: Mapping[PartitionKey, Rejections],
        repeated: Mapping[tuple[str, ...], Repeats] | None = None,
    ) -> dict[PartitionKey, tuple[Verdict, ...]]:
        """Check each partition in `rejections` on its own rows."""
        found = validate(self.declared, self.rules, self.limits, rows, rejections, repeated)
        if self.shown is None:
            return found
        return {key: tuple(map(self.masked, verdicts)) for key, verdicts in found.items()}


def added_columns(table: Table) -> Columns:
    """Return the columns that the engine adds to a table's schema."""
    if table.history:
        return HISTORY_COLUMNS
    return CORRECTION_COLUMNS if table.books_corrections else {}


def shape_of(header: TableHeader) -> Shape:
    """Return a table's columns in the form that compatibility is checked on."""
    required, units = header.required, header.units
    return {
        name: Field(kind, None if required is None else name in required, units.get(name))
        for name, kind in from_delta(header.columns).items()
    }

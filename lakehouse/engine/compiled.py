"""A table as the engine uses it: its query bound, its columns settled, its code hashed."""

from dataclasses import dataclass

import polars as pl

from lakehouse.contracts.rules import Rules
from lakehouse.engine.queries.base import Query
from lakehouse.storage.records import TableHeader
from lakehouse.storage.types import to_delta
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.types import INSTANT, Columns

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
        return {**self.schema_columns, **added_columns(self.declared)}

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


def added_columns(table: Table) -> Columns:
    if table.history:
        return HISTORY_COLUMNS
    return CORRECTION_COLUMNS if table.books_corrections else {}

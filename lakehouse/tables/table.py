"""A silver or gold table: its inputs, query, schema and contract."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import date
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Self, cast

import pandera.polars as pa
import polars as pl

from lakehouse.errors import DeclarationError, FileLine, one_line
from lakehouse.tables.contract import Contract
from lakehouse.tables.durations import parse_day
from lakehouse.tables.faults import caller, checks_declaration
from lakehouse.tables.inputs import Input
from lakehouse.tables.names import (
    INDICATORS,
    as_names,
    check_former_name,
    check_name,
    layer_of,
    short_name,
)
from lakehouse.tables.partitioning import GRAINS, Grain
from lakehouse.tables.schemas import grain_of, with_types
from lakehouse.tables.source import Source
from lakehouse.tables.table_test import TableTest
from lakehouse.tables.thresholds import Thresholds
from lakehouse.tables.time import History, Lateness
from lakehouse.tables.types import Columns
from lakehouse.tables.view import View

_BY_COLUMNS = cast(Grain, "auto")  # a table's grain until its query's columns are known
_DEFAULT_MAX_INVALID = 0.05
_DELIVERY_ARGUMENTS = ("group", "version", "deleted", "lateness", "history")


@dataclass(frozen=True, eq=False)
class Table:
    """A table that is built from a source or from other tables.

    Args:
        name: "silver.<name>" or "gold.<name>".
        schema: A `pandera.polars` model or schema, for some columns or all. The others have the
            types that the query gives them.
        inputs: What the query reads. By default, what its SQL names. Of a bare table, SQL gets
            what it needs and a function the same period. See `trailing`, `covering`, `to_date`,
            `whole`, `as_known` and `previous` for more.
        sql: A DuckDB SELECT that names its inputs, with no date filter.
        polars: Or a function that takes one LazyFrame for each input, in order.
        since: Later queries in the same language, each under the first day that it applies to, as
            in {"2026-04-01": NEW_SQL}. Earlier partitions keep theirs, even for a late row.
        params: Values for `$name` in SQL, or keyword arguments for the function.
        lineage: For a function: each column's input columns, and under "*" those that only
            filter, join or group. It is derived from SQL, unless it is given.
        key: The columns that identify a row. Read from a source, a key's latest row wins.
        grain: "hour", "day", "week", "month", "quarter", "year", or None for no partitions. By
            default, the one that a date or time column is named for, if any is.
        partition_by: The date or time column that places a row. By default, the grain's name.
        event_time: A finer time than `partition_by`, for the watermark.
        group: Columns whose rows are replaced as a whole, such as an invoice's number.
        version: The query's column that says which row is latest. By default, delivery order.
        deleted: The query's boolean column that marks a row as a delete of its key.
        lateness: What to do with rows for a closed partition. By default, revise it.
        history: Keep each key's changes, as a type 2 dimension. Such a table has no partitions.
        description: For Dagster, the report and the exported contract.
        tags: Words to choose it by, as in `--select tag:finance`.
        contract: What it promises. Each clause has a default.
        renamed_from: The name that it is published under. It takes over that table's data.
    """

    name: str
    _: KW_ONLY
    schema: type[pa.DataFrameModel] | pa.DataFrameSchema | None = None
    inputs: Sequence["Table | Source | View | Input | str"] = ()
    sql: str | None = None
    polars: Callable[..., pl.LazyFrame | pl.DataFrame] | None = None
    params: Mapping[str, object] = field(default_factory=dict)
    lineage: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    key: Sequence[str] = ()
    grain: Grain | None = _BY_COLUMNS
    partition_by: str | None = None
    event_time: str | None = None
    group: Sequence[str] = ()
    version: str | None = None
    deleted: str | None = None
    lateness: Lateness | None = None
    history: History | None = None
    description: str = ""
    tags: Sequence[str] = ()
    contract: Contract = field(default_factory=Contract)
    renamed_from: str | None = None
    since: Mapping[date | str, str | Callable[..., pl.LazyFrame | pl.DataFrame]] = field(
        default_factory=dict
    )
    declared_at: FileLine = field(default_factory=caller, init=False, repr=False, compare=False)
    # All its columns in order, once its query has shown that its schema leaves some types open.
    inferred: Columns = field(default_factory=dict, init=False, repr=False)
    has_inferred_grain: bool = field(default=False, init=False, repr=False)
    # With `since`, once it is linked: itself with each query alone, the first from `date.min`.
    queries: Mapping[date, "Table"] = field(default_factory=dict, init=False, repr=False)

    # What only a source can have, so that callers need not tell the two apart.
    database: ClassVar[None] = None
    log: ClassVar[None] = None
    after: ClassVar[tuple[str, ...]] = ()

    # Whether it must equal another tool's table. Then it may be in any layer, and loses no row.
    is_imported: ClassVar[bool] = False

    @property
    def nickname(self) -> str:
        """What `--select` also knows it by."""
        return short_name(self.name)

    @property
    def tests(self) -> Sequence[TableTest]:
        """The checks that see all of its partitions at once."""
        return ()

    @property
    def thresholds(self) -> Thresholds | None:
        """The range that an indicator's values should lie in. None for any other table."""
        return None

    @checks_declaration
    def __post_init__(self) -> None:
        self._normalise()

    def changed(self, **values: Any) -> Self:
        """Return a copy with other values. Unlike `replace`, it keeps where it was declared."""
        other = object.__new__(type(self))
        vars(other).update({each.name: getattr(self, each.name) for each in fields(self)} | values)
        try:
            other._normalise()
        except DeclarationError as error:
            raise error.at(self.declared_at) from None
        return other

    @property
    def awaits_grain(self) -> bool:
        """Whether only its query's columns can tell its grain."""
        return self.grain == _BY_COLUMNS

    def _normalise(self) -> None:
        """Fill in the defaults that follow from its arguments, and refuse those that conflict."""
        if not self.is_imported:
            check_name(self.name, [INDICATORS] if self.thresholds else ["silver", "gold"])
        object.__setattr__(self, "tags", as_names(self.tags))
        check_former_name(self.name, self.renamed_from)
        object.__setattr__(self, "key", as_names(self.key))
        object.__setattr__(self, "group", as_names(self.group))
        if self.history:
            if self.grain not in ("day", None, _BY_COLUMNS):
                self._refuse("a table with history has no partitions. Remove grain=.")
            if self.event_time not in (None, self.history.changed_at):
                self._refuse("a table with history is timed by valid_from. Remove event_time=.")
            object.__setattr__(self, "grain", None)
        if self.awaits_grain and (self.partition_by or self._declares_a_day()):
            object.__setattr__(self, "grain", "day")
        if self.grain not in (*GRAINS, None, _BY_COLUMNS):
            known = ", ".join(map(repr, GRAINS))
            self._refuse(f"{self.grain!r} is not a valid grain. Use {known} or None.", self.grain)
        if not self.awaits_grain:
            object.__setattr__(self, "partition_by", self.partition_by or self.grain)
        self._check_arguments()
        self._normalise_since()

    def _normalise_since(self) -> None:
        fits = (lambda query: isinstance(query, str)) if self.sql else callable
        if not isinstance(self.since, Mapping) or not all(map(fits, self.since.values())):
            kind = "SQL" if self.sql else "a function"
            self._refuse(f"give since as a mapping from each first day to {kind}.")
        days = {parse_day(day, self.name, "since"): query for day, query in self.since.items()}
        if len(days) < len(self.since):
            self._refuse("since= has one day twice. Remove one.")
        object.__setattr__(self, "since", dict(sorted(days.items())))

    def _declares_a_day(self) -> bool:
        with suppress(DeclarationError):  # which is reported when the table is compiled
            columns = self.pandera.columns.items()
            return grain_of({n: getattr(c.dtype, "type", None) for n, c in columns}) == "day"
        return False

    @cached_property
    def arguments(self) -> tuple[Input, ...]:
        """All that its query is given, in order, with its own partition before if it reads that."""
        own = Input(self.name, "previous", grain=self.grain or "day")
        given = (each if isinstance(each, Input) else Input(each) for each in self.inputs)
        return tuple(own if each.window == "previous" else each for each in given)

    @cached_property
    def reads(self) -> tuple[Input, ...]:
        """The other tables that it reads."""
        return tuple(read for read in self.arguments if read.window != "previous")

    @property
    def previous(self) -> Input | None:
        """Its own partition before, if it reads that."""
        return next((read for read in self.arguments if read.window == "previous"), None)

    @cached_property
    def pandera(self) -> pa.DataFrameSchema:
        """Its schema, with the columns that were inferred."""
        schema = self._given_schema()
        return with_types(schema, self.inferred, self.partition_by) if self.inferred else schema

    @cached_property
    def untyped(self) -> frozenset[str]:
        """The columns that have the types, and any of the values, that its query gives."""
        typed = {name for name, column in self._given_schema().columns.items() if column.dtype}
        return frozenset(self.inferred.keys() - typed)

    def _given_schema(self) -> pa.DataFrameSchema:
        if self.schema is None or isinstance(self.schema, pa.DataFrameSchema):
            return self.schema or pa.DataFrameSchema()
        if not (isinstance(self.schema, type) and issubclass(self.schema, pa.DataFrameModel)):
            self._refuse("schema must be a DataFrameModel or DataFrameSchema from pandera.polars.")
        try:
            schema: pa.DataFrameSchema = self.schema.to_schema()
        except Exception as error:
            self._refuse(f"Pandera cannot read its schema: {one_line(error)}")
        return schema

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The bronze tables that this one reads."""
        return tuple(read.name for read in self.reads if layer_of(read.name) == "bronze")

    @property
    def source(self) -> str | None:
        """The first of them, if it reads any."""
        return next(iter(self.sources), None)

    @property
    def lookups(self) -> tuple[str, ...]:
        """The other tables that it joins to a source's rows."""
        return tuple(r.name for r in self.reads if self.sources and r.name not in self.sources)

    @property
    def is_keyed(self) -> bool:
        return bool(self.key or self.group)

    @property
    def quarantines(self) -> bool:
        """Whether invalid rows are set aside, as in silver. In gold they are a bug."""
        return layer_of(self.name) == "silver" and not self.is_imported

    @property
    def max_invalid(self) -> float:
        """The share of a partition's rows that may be quarantined before it is held."""
        if self.contract.max_invalid is not None:
            return self.contract.max_invalid
        return _DEFAULT_MAX_INVALID if self.quarantines else 0.0

    @property
    def units(self) -> dict[str, str]:
        """The unit of each column whose schema gives one."""
        return {name: str(unit) for name, unit in self._metadata("unit").items() if unit}

    @property
    def marks(self) -> dict[str, bool]:
        """The columns that its schema says are personal, or are not, whatever they come from."""
        given = self._metadata("personal")
        return {name: bool(mark) for name, mark in given.items() if mark is not None}

    def _metadata(self, key: str) -> dict[str, object]:
        return {name: (c.metadata or {}).get(key) for name, c in self.pandera.columns.items()}

    @property
    def time_column(self) -> str | None:
        """The column that says when a row happened."""
        return "valid_from" if self.history else self.event_time or self.partition_by

    @property
    def books_corrections(self) -> bool:
        """Whether late rows are booked where they arrive, leaving closed partitions alone."""
        return self.lateness is not None and self.lateness.policy == "correct"

    def _check_arguments(self) -> None:
        if (self.sql is None) == (self.polars is None):
            self._refuse("give its query as sql= or as polars=, and not both.")
        if not isinstance(self.inputs, list | tuple) or (self.polars and not self.reads):
            self._refuse("give inputs as a list of the tables that its query reads.")
        for read in self.reads:
            if not isinstance(read.table, Table | Source | View | str):
                self._refuse(
                    f"the input {read.table!r} is not a table, a source or a table's name."
                )
        if any(read.name == self.name for read in self.reads):
            self._refuse("it is its own input. To read its partition before, use lh.previous().")
        if self.previous and (self.source or not self.grain):
            self._refuse("lh.previous() is for a table with partitions that reads other tables.")
        if len({read.name for read in self.arguments}) < len(self.arguments):
            self._refuse("an input is listed twice. List it once, with the widest window it needs.")
        if self.grain is None and (self.partition_by or self.lateness):
            self._refuse("a table with no partitions takes no partition_by or lateness.")
        if self.grain is None and any(r.window in ("trailing", "covering") for r in self.reads):
            self._refuse("a table with no partitions has no window. Give it a grain.")
        if not isinstance(self.contract, Contract):
            self._refuse("give contract as lh.Contract(...).")
        if not self.quarantines and self.contract.max_invalid:
            self._refuse("gold allows no invalid rows. Remove max_invalid, or clean in silver.")
        if self.source:
            self._check_delivery_arguments()
        elif self.reads and not any(isinstance(read.table, View) for read in self.reads):
            self.check_with_inputs()

    def check_with_inputs(self) -> None:
        """Refuse the arguments that do not suit its inputs, once those are all known."""
        given = [name for name in _DELIVERY_ARGUMENTS if getattr(self, name)]
        if given and not self.source:
            self._refuse(f"{given[0]}= is about deliveries. Set it on the table that reads bronze.")

    def _check_delivery_arguments(self) -> None:
        for read in self.reads:
            if read.window != "same" and (read.name in self.sources or read.window != "whole"):
                self._refuse(
                    f"a table that reads {self.source} has no window on {read.name}. "
                    "Give it as it is, or window in a table downstream."
                )
        if len(self.sources) > 1 and self.polars:
            self._refuse("only SQL reads several sources as one. Use UNION ALL.")
        if len(self.sources) > 1 and self.history and self.history.snapshots:
            self._refuse("a snapshot is the whole dimension, so it comes from one source.")
        if (self.version or self.deleted) and not self.is_keyed:
            self._refuse("version= and deleted= need a key= or group= to apply to.")
        if self.history and (not self.key or self.group):
            self._refuse("history= needs a key=, and takes no group=.")

    def _refuse(self, problem: str, value: object = None) -> NoReturn:
        raise DeclarationError(self.name, problem, value=value)

"""A bronze table: the deliveries in one landing folder, or from one database table or log."""

import codecs
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, timedelta
from functools import cached_property
from pathlib import PurePosixPath
from string import punctuation
from typing import ClassVar, Literal, NoReturn, get_args

import polars as pl

from lakehouse.errors import DeclarationError, FileLine, suggest
from lakehouse.tables.contract import Contract
from lakehouse.tables.durations import Duration, parse_duration, parse_zone
from lakehouse.tables.extract import Extract
from lakehouse.tables.faults import caller, checks_declaration
from lakehouse.tables.inputs import Input
from lakehouse.tables.languages import is_language
from lakehouse.tables.logs import Changes, Dlt, Kafka, Log, check_variable
from lakehouse.tables.names import (
    as_names,
    check_database_name,
    check_former_name,
    check_name,
    short_name,
)
from lakehouse.tables.partitioning import Grain
from lakehouse.tables.schedule import parse_days_off
from lakehouse.tables.subjects import Link, column_of
from lakehouse.tables.table_test import TableTest
from lakehouse.tables.types import OPEN_DECIMAL, Columns, delivered_type, leaves_of

Format = Literal["csv", "json", "parquet", "xlsx", "avro", "protobuf", "debezium"]
_MESSAGE_FORMATS = ("json", "avro", "protobuf", "debezium")
_ORIGINS = {"database": "a database", "kafka": "a topic", "changes": "a log", "dlt": "dlt"}
NUMBERED_TIMES = ("epoch_s", "epoch_ms", "epoch_us", "epoch_ns", "excel")
_OWN_CLAUSES = ("owner", "consumers", "freshness", "backlog", "severity", "objectives")
_FILE_SETTINGS = (
    *("folder", "files", "arrival", "format"),
    *("encoding", "separator", "records", "sheet"),
    *("quote", "escape", "header_rows", "skip_top", "skip_end", "totals"),
)
# The strptime codes that `arrival=` takes. Each has those of which it needs one, to mean a time.
_ARRIVAL_CODES = {
    **dict.fromkeys("Yy", ""),
    **dict.fromkeys("mbBj", "Yy"),
    "d": "mbB",
    "H": "dj",
    "M": "H",
    "S": "M",
    "f": "S",
    "z": "dj",
}
_CHOICES = {
    "format": get_args(Format),
    "decimal": (".", ","),
    "dates": ("day-first", "month-first"),
    "totals": ("skip", "keep"),
}


@dataclass(frozen=True)
class Column:
    """A delivered column that needs more said of it than its type.

    Args:
        type: A Python or Polars type, such as `int`, `list[float]` or `dict[str, int]`. A struct
            is a dict of its fields' types.
        aliases: Other names that it comes under. A nested field is "customer.id".
        optional: A delivery may lack it.
        nulls: Words that mean no value, in this column alone.
        format: For a date or time: strptime codes, "excel", or "epoch_s", "epoch_ms" and so on.
        percent: For a number: "fraction" reads 5% as 0.05, and "number" as 5.
        currency: For a number: its sign or code, in each spelling. Others are quarantined.
        personal: Mask its values in samples and messages, here and in each column made from it.
    """

    type: object
    _: KW_ONLY
    aliases: Sequence[str] = ()
    optional: bool = False
    nulls: Sequence[str] = ()
    format: str | None = None
    percent: Literal["fraction", "number"] | None = None
    currency: Sequence[str] = ()
    personal: bool = False

    @checks_declaration
    def __post_init__(self) -> None:
        if self.percent not in (None, "fraction", "number"):
            raise DeclarationError(
                "Column", "percent is 'fraction' or 'number'.", value=self.percent
            )
        object.__setattr__(self, "currency", as_names(self.currency))
        object.__setattr__(self, "aliases", as_names(self.aliases))
        object.__setattr__(self, "nulls", as_names(self.nulls))


@dataclass(frozen=True, kw_only=True)
class Database:
    """A table in PostgreSQL or SQLite, from which each build pulls what has changed.

    Args:
        url_env: The name of the environment variable that holds its URL.
        table: The table or view, with its schema if it needs one.
        cursor: A column that grows with each insert and update.
        overlap: How far behind the cursor to look for rows that committed late: a duration such
            as "10m" if the cursor is a time, or a number if it is one.
        cursor_zone: The time zone that a cursor with no offset is written in. By default, pulls
            allow for the project's, the server's and UTC.
        encoding: Of any text that is not UTF-8, which SQLite and SQL_ASCII databases can hold.
        lock_timeout: How long to wait for a locked table. By default, the server's limit or 15s.
    """

    url_env: str
    table: str
    cursor: str
    overlap: str | timedelta | int
    cursor_zone: str | None = None
    encoding: str | None = None
    lock_timeout: Duration | None = None

    @checks_declaration
    def __post_init__(self) -> None:
        check_variable("Database", "url_env", self.url_env)
        check_database_name("Database", self.table)
        if not isinstance(self.overlap, int) or self.overlap < 0:
            object.__setattr__(self, "overlap", parse_duration(self.overlap, "Database"))  # type: ignore[arg-type]
        if self.cursor_zone is not None:
            parse_zone(self.cursor_zone, "Database")
            if isinstance(self.overlap, int):
                problem = "cursor_zone is for a time, and overlap is for a number. Remove one."
                raise DeclarationError("Database", problem, value=self.cursor_zone)
        if self.lock_timeout is not None and not parse_duration(self.lock_timeout, "Database"):
            raise DeclarationError("Database", "lock_timeout must be above zero, such as '30s'.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            problem = f"{self.encoding!r} is not a valid encoding. Use a name such as 'cp1252'."
            raise DeclarationError("Database", problem, value=self.encoding) from None


@dataclass(frozen=True, eq=False)
class Source:
    """A bronze table, which keeps every delivery as text. A query that reads it gets typed values.

    A file's dialect is worked out from the file. The settings from `format` on are for files that
    leave it open.

    Args:
        name: "bronze.<name>".
        columns: Each delivered column that a query may read, with its type or a `Column`.
        folder: The folder under the landing folder. By default, the name without its layer.
        files: A glob that picks this source's files in that folder. By default, all.
        arrival: Where a file's path holds its arrival time, in strptime codes, such as
            "export_%d%m%Y". By default, an ISO date or time anywhere in the path.
        optional: A missing folder means no deliveries, and is not an error.
        database: Pull from here, not from a folder.
        kafka, changes, dlt: Or read this log.
        after: The keys of other Dagster assets that land its files, such as "crm/export".
        cadence: How often it delivers. None for a source that is never late.
        days_off: When it delivers nothing: "Saturday", "12-25" or "2026-04-03".
        keep: How long after the lake took a delivery `maintain` expires its bytes and raw rows.
        nulls: Words that mean no value, besides an empty cell.
        format: "csv", "json", "parquet", "xlsx" or "avro", for files whose names do not say. For
            a topic, "json" by default, or "avro", "protobuf" or "debezium".
        encoding: Of text files that are not UTF-8, UTF-16 or Windows-1252.
        separator: Of delimited files.
        quote: The character around a cell of a delimited file, or "" if it has none.
        escape: The character before a quote inside a cell, or "" if the quote is doubled.
        header_rows: How many rows the header has. With 0, the columns come as they are declared.
        skip_top: How many lines stand above the header.
        skip_end: How many rows at the end are not data. Empty lines do not count.
        totals: "skip" or "keep" the rows that are labelled as totals.
        language: Of the names of months, as a code such as "de". English is always read.
        decimal: "." or ",".
        dates: "day-first" or "month-first".
        records: The path to the list of records in a JSON document, such as "data.items", or ""
            for the top.
        sheet: The workbook's sheet to read.
        description: For Dagster, the report and the exported contract.
        contract: Its owner, consumers, freshness, backlog, severity and objectives.
        renamed_from: The name that it is published under. It takes over that source's deliveries.
        subjects: For each kind of person, the column that identifies one, as in
            {"customer": "customer_id"}, or a `Link`. `lakehouse erase` goes by it.
    """

    name: str
    _: KW_ONLY
    columns: Mapping[str, object]
    folder: str | None = None
    files: str = "*"
    arrival: str | None = None
    optional: bool = False
    database: Database | None = None
    kafka: Kafka | None = None
    changes: Changes | None = None
    dlt: Dlt | None = None
    after: Sequence[str] = ()
    cadence: Duration | None = "1d"
    days_off: Sequence[str | date] = ()
    keep: Duration | None = None
    nulls: Sequence[str] = ()
    format: Format | None = None
    encoding: str | None = None
    separator: str | None = None
    quote: str | None = None
    escape: str | None = None
    header_rows: int | None = None
    skip_top: int | None = None
    skip_end: int | None = None
    totals: Literal["skip", "keep"] | None = None
    language: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    records: str | None = None
    sheet: str | None = None
    description: str = ""
    contract: Contract = field(default_factory=Contract)
    renamed_from: str | None = None
    subjects: Mapping[str, str | Link] = field(default_factory=dict)
    declared_at: FileLine = field(default_factory=caller, init=False, repr=False, compare=False)

    # What a `Table` may have and a source never does, so that callers need not tell them apart.
    grain: ClassVar[Grain | None] = "day"
    extract: ClassVar[Extract | None] = None
    tags: ClassVar[tuple[str, ...]] = ()
    tests: ClassVar[tuple[TableTest, ...]] = ()
    reads: ClassVar[tuple[Input, ...]] = ()
    key: ClassVar[tuple[str, ...]] = ()
    sources: ClassVar[tuple[str, ...]] = ()
    lookups: ClassVar[tuple[str, ...]] = ()
    source = sql = partition_by = time_column = history = lateness = thresholds = None

    @checks_declaration
    def __post_init__(self) -> None:
        check_name(self.name, ["bronze"])
        check_former_name(self.name, self.renamed_from)
        object.__setattr__(self, "nulls", as_names(self.nulls))
        object.__setattr__(self, "after", as_names(self.after))
        if not isinstance(self.columns, Mapping):
            self._refuse("give columns as a mapping, like {'id': int}.")
        if self.path.is_absolute() or ".." in self.path.parts:
            self._refuse("folder must lie inside the landing folder.", self.folder)
        for duration in (self.keep, self.cadence):
            if duration is not None:
                parse_duration(duration, self.name)
        given = [self.days_off] if isinstance(self.days_off, str | date) else self.days_off
        object.__setattr__(self, "days_off", tuple(sorted(parse_days_off(given, self.name))))
        self._check_contract()
        self._check_settings()
        self._check_origin()
        self._check_arrival()
        self._check_columns()
        self._check_subjects()

    @property
    def path(self) -> PurePosixPath:
        """Its folder, relative to the landing folder."""
        return PurePosixPath(self.folder or short_name(self.name))

    @property
    def log(self) -> Log | None:
        """The log that it reads, if it reads one."""
        return self.kafka or self.changes or self.dlt

    @property
    def nickname(self) -> str:
        """What `--select` also knows it by."""
        return short_name(self.name)

    @cached_property
    def described(self) -> Mapping[str, Column]:
        """Each declared column as a `Column`, even if only a type was given."""
        return {n: c if isinstance(c, Column) else Column(c) for n, c in self.columns.items()}

    @cached_property
    def types(self) -> Columns:
        """Each column's type, as a query gets it."""
        return {name: delivered_type(c.type, self.name, name) for name, c in self.described.items()}

    @property
    def personal(self) -> list[str]:
        """The columns that are marked as personal."""
        return [name for name, column in self.described.items() if column.personal]

    def _check_subjects(self) -> None:
        if not isinstance(self.subjects, Mapping):
            self._refuse("give subjects as a mapping, like {'customer': 'customer_id'}.")
        for kind, subject in self.subjects.items():
            column = column_of(subject)
            if not re.fullmatch(r"[a-z]\w*", str(kind), re.ASCII):
                fix = "Use a word like customer."
                self._refuse(f"{kind!r} cannot name a kind of person. {fix}", kind)
            if not isinstance(column, str) or column not in self.columns:
                hint = suggest(str(column), self.columns)
                self._refuse(f"subjects names no column {column}. {hint}", column)
            if self.types[column].is_nested():
                fix = "Declare the field that identifies a person as a column, with an alias."
                self._refuse(f"{column} is nested, so it cannot be a subject. {fix}", column)

    def _check_contract(self) -> None:
        unset = vars(Contract())
        for name, value in vars(self.contract).items():
            if name not in _OWN_CLAUSES and value != unset[name]:
                self._refuse(f"bronze keeps whatever comes. Set {name}= on a table that reads it.")

    def _check_settings(self) -> None:
        for setting, choices in _CHOICES.items():
            if (given := getattr(self, setting)) not in (None, *choices):
                self._refuse(f"{setting} is one of {', '.join(map(repr, choices))}.", given)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n\0'):
            self._refuse(
                "separator is one character, and not a quote or a line end.", self.separator
            )
        for name, mark in (("quote", self.quote), ("escape", self.escape)):
            if mark not in (None, "") and (mark not in set(punctuation) or mark == self.separator):
                self._refuse(
                    f"{name} is one punctuation mark other than the separator, or ''.", mark
                )
        for name in ("header_rows", "skip_top", "skip_end"):
            count = getattr(self, name)
            if count is not None and not (type(count) is int and count >= 0):
                self._refuse(f"{name} is a whole number, from 0 up.", count)
        if self.language and not is_language(self.language):
            self._refuse("language is a code such as 'de' or 'pt_BR'.", self.language)
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            fix = "Use a Python name, such as 'cp1251'."
            self._refuse(f"{self.encoding!r} is not a valid encoding. {fix}", self.encoding)

    def _check_origin(self) -> None:
        """Refuse the settings that do not apply to where its rows come from."""
        origins = [name for name in _ORIGINS if getattr(self, name)]
        if not origins:
            if self.format in ("protobuf", "debezium"):
                self._refuse(f"format={self.format!r} is for a topic. Give kafka=.", self.format)
            return
        if len(origins) > 1:
            self._refuse(f"give {origins[0]}= or {origins[1]}=, and not both.")
        origin = _ORIGINS[origins[0]]
        if self.decimal:
            self._refuse(f"{origin}'s numbers are in no notation. Remove decimal=.")
        for name in _FILE_SETTINGS:
            applies = self.kafka and name == "format"
            if getattr(self, name) != getattr(Source, name) and not applies:
                self._refuse(f"{name}= is about files, and it pulls from {origin}. Remove it.")
        has_notation = any(c.nulls or c.percent or c.currency for c in self.described.values())
        if self.log and (self.nulls or has_notation):
            self._refuse("a log's values have types, so it takes no nulls, percent or currency.")
        if self.kafka:
            self._check_topic(self.kafka)

    def _check_arrival(self) -> None:
        """Refuse a pattern that can give no time, since files would then go by their own times."""
        if self.arrival is None:
            return
        codes = [code for code in re.findall("%(.?)", str(self.arrival)) if code != "%"]
        if not codes or not set(codes) <= _ARRIVAL_CODES.keys():
            known = " ".join(f"%{code}" for code in _ARRIVAL_CODES)
            self._refuse(f"arrival is a pattern with some of the codes {known}.", self.arrival)
        for code in codes:
            if codes.count(code) > 1:
                fix = "Give only the part of the path that has the whole time."
                self._refuse(f"arrival has %{code} twice. {fix}", self.arrival)
            if (needed := _ARRIVAL_CODES[code]) and set(needed).isdisjoint(codes):
                self._refuse(f"arrival has %{code} and no %{needed[0]}. Add that.", self.arrival)

    def _check_topic(self, kafka: Kafka) -> None:
        if self.format not in (None, *_MESSAGE_FORMATS):
            self._refuse(f"a topic's format is one of {', '.join(_MESSAGE_FORMATS)}.", self.format)
        is_typed = self.format in ("avro", "protobuf")
        if is_typed and not (kafka.schema or kafka.registry_env):
            self._refuse(f"format={self.format!r} needs the Kafka's schema= or registry_env=.")
        if kafka.schema and not is_typed:
            self._refuse("schema= is for Avro or Protobuf. Give format=, or remove it.")

    def _check_columns(self) -> None:
        if len({name.lower() for name in self.columns}) < len(self.columns):
            self._refuse("two columns differ only in letter case. Rename one, with an alias.")
        aliases = Counter(a for n, c in self.described.items() for a in {n, *c.aliases})
        if shared := [name for name, count in aliases.items() if count > 1]:
            fix = "Declare it once, and copy it in the query."
            self._refuse(f"{shared[0]} stands for two columns. {fix}")
        for name, kind in self.types.items():
            column = self.described[name]
            form = column.format
            is_time_format = form and ("%" in form or form in NUMBERED_TIMES)
            if name.startswith("_"):
                problem = f"a leading underscore marks the engine's columns. Make {name} an alias."
            elif OPEN_DECIMAL in leaves_of(kind):
                problem = f"column {name} needs its decimal places. Use pl.Decimal(18, 2)."
            elif (column.percent or column.currency) and not kind.is_numeric():
                problem = f"column {name}: percent and currency are for numbers."
            elif form and not (kind in (pl.Date, pl.Datetime) and is_time_format):
                problem = (
                    f"column {name}: format is for dates and times. It is strptime codes, or one "
                    f"of {', '.join(NUMBERED_TIMES)}."
                )
            else:
                continue
            raise DeclarationError(self.name, problem, column=name)

    def _refuse(self, problem: str, value: object = None) -> NoReturn:
        raise DeclarationError(self.name, problem, value=value)

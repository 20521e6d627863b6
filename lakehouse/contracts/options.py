"""Refusing the Pandera options that the lake cannot honour, so that none is ignored.

`lakehouse_tests/contracts/test_pandera_options.py` classifies every option that Pandera has.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pandera.polars as pa
from pandera.api.dataframe.model_components import CHECK_KEY
from pandera.api.function_dispatch import Dispatcher
from pandera.api.polars.model_config import BaseConfig

from lakehouse.contracts.nested import Path, annotation_at, schemas_in
from lakehouse.errors import DeclarationError, suggest
from lakehouse.tables.names import as_names
from lakehouse.tables.table import Table

_PARSERS = "a parser would change values after the query. Work them out in the query."
_DROPPING = (
    "drop_invalid_rows would lose rows with no record. Remove it: silver quarantines invalid rows, "
    "up to Contract(max_invalid=), and gold can filter them in its query."
)
_NOT_FOR_TABLES = {
    "multiindex_": "a table has no index",
    "from_format": "lh.Source reads the files",
    "to_format": "a table is stored as Parquet",
}


def check_options(table: Table) -> None:
    """Raise DeclarationError if a table's schema has an option that would have no effect."""
    for path, schema in schemas_in(table.pandera):
        model = annotation_at(table.schema, path)
        for problem in chain(_model_problems(model), _schema_problems(schema, path)):
            where = f"in the schema of {'.'.join(path)}" if path else "in its schema"
            raise DeclarationError(table.name, f"{where}, {problem}", column=".".join(path) or None)
        for name, column in schema.columns.items():
            full = ".".join(map(str, (*path, name)))
            for problem in _column_problems(column, path):
                raise DeclarationError(table.name, f"column {full}: {problem}", column=full)
    for name in chain.from_iterable(joint_uniques(table.pandera)):
        if name not in table.pandera.columns:
            problem = f"unique names no column {name}. {suggest(name, table.pandera.columns)}"
            raise DeclarationError(table.name, problem, column=name)


def joint_uniques(schema: pa.DataFrameSchema) -> list[tuple[str, ...]]:
    """Return the sets of columns in a schema's `unique=`, which is one list or a list of lists."""
    given = schema.unique or []
    has_several = any(isinstance(each, list | tuple) for each in given)
    return [names for names in map(as_names, given if has_several else [given]) if names]


def _schema_problems(schema: Any, path: Path) -> Iterator[str]:
    if schema.parsers or schema.parser_source:
        yield _PARSERS
    if schema.drop_invalid_rows:
        yield _DROPPING
    if schema.index is not None:
        yield "index= has no effect, since a table has no index. Declare a column, or use key=."
    if schema.dtype is not None:
        yield "dtype= would replace every column's type. Remove it, and give each column its own."
    if path and schema.unique:
        yield "unique= is not checked inside a struct. Select its fields as columns of their own."
    yield from _check_problems(schema.checks)


def _column_problems(column: Any, path: Path) -> Iterator[str]:
    if column.regex or column.default is not None:
        yield "set values in the query, not with default= or regex=."
    if isinstance(column, pa.ParsedColumn):
        yield "ParsedField and ParsedColumn are not run. Work the column out in the query."
    if column.parsers:
        yield _PARSERS
    if column.drop_invalid_rows:
        yield _DROPPING
    if path and column.unique:
        yield "unique= is not checked inside a struct. Select the field as a column of its own."
    yield from _check_problems(column.checks)


def _check_problems(checks: list[Any]) -> Iterator[str]:
    for check in checks:
        if check.groupby is not None:
            yield (
                f"the check {check.name} has groupby=, which Pandera ignores on Polars. "
                "Remove it, and use .over(...) in the check."
            )
        if not check.native and not isinstance(check._check_fn, Dispatcher):
            yield (
                f"the check {check.name} has native=False, which is for Narwhals. "
                "Remove it, and write the check on data.lazyframe."
            )


def _model_problems(model: Any) -> Iterator[str]:
    """Yield what is wrong with the parts of a model that Pandera leaves out of its schema."""
    if not (isinstance(model, type) and issubclass(model, pa.DataFrameModel)):
        return
    for prefix, why in _NOT_FOR_TABLES.items():
        options = [name for name in dir(BaseConfig) if name.startswith(prefix)]
        for name in options:
            if getattr(model.__config__, name) != getattr(BaseConfig, name):
                yield f"Config.{name} has no effect, since {why}. Remove it."
    members = {name: each for base in reversed(model.__mro__) for name, each in vars(base).items()}
    columns = list(map(str, model.__fields__))
    for name, member in members.items():
        if (info := getattr(member, CHECK_KEY, None)) is None:
            continue
        patterns = [str(getattr(field, "name", field)) for field in info.fields]
        if not any(not info.regex or re.match(p, c) for p in patterns for c in columns):
            yield f"the check {name} applies to no column. Name one of {', '.join(columns)}."

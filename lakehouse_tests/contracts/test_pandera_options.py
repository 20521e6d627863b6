"""Every Pandera option is honoured or refused. Pandera's own `validate` says what is valid."""

import enum
import inspect
import itertools
from datetime import date
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import pandera.polars as pa
import polars as pl
import pytest
from pandera.api.dataframe import model_components
from pandera.api.dataframe.components import ComponentSchema
from pandera.api.parsers import Parser
from pandera.api.polars.model_config import BaseConfig
from pandera.engines.polars_engine import Category

import lakehouse as lh
from lakehouse.contracts.conform import conform
from lakehouse.contracts.rules import Rules, reasons
from lakehouse.engine.compile.columns import declared_columns
from lakehouse.engine.compile.project import CompiledProject
from lakehouse.errors import DeclarationError
from lakehouse_tests.lakes import schema
from lakehouse_tests.orders import ORDERS, SOURCE, order, send

UTC = ZoneInfo("UTC")
X = pl.col("x")

HONOURED = """
    dtype dtype_kwargs columns checks nullable unique alias name fields check_fn _fn check_kwargs
    eq ne gt ge lt le in_range isin notin str_contains str_endswith str_length str_matches
    str_startswith ignore_na element_wise raise_warning error
"""
# A table has just its schema's columns, in order and in their types. A query that would need one
# of these to get there is refused.
ALWAYS_TRUE_OF_A_TABLE = """
    coerce strict ordered unique_column_names required add_missing_columns on_missing
    on_missing_columns
"""
REFUSED = """
    default regex drop_invalid_rows parser parsers parser_source parser_kwargs source on_error index
    groups groupby native check_name from_format from_format_kwargs to_format to_format_buffer
    to_format_kwargs multiindex_name multiindex_coerce multiindex_unique multiindex_strict
    multiindex_ordered
"""
# Documentation, made-up data, and the speed and length of Pandera's own report.
SAYS_NOTHING_OF_VALIDITY = """
    title description metadata statistics strategy constraint determined_by_unique n_failure_cases
    report_duplicates
"""
PASSED_ON = "kwargs column_kwargs field_kwargs"


def test_every_option_of_pandera_is_classified():
    functions = [pa.Column, ComponentSchema.__init__, pa.ParsedColumn, pa.Field, pa.ParsedField]
    functions += [pa.Check.__init__, pa.DataFrameSchema.__init__, pa.check, pa.dataframe_check]
    functions += [pa.Column.__init__, model_components.parser, model_components.dataframe_parser]
    options = {name for each in functions for name in inspect.signature(each).parameters}
    options |= {name for name in dir(BaseConfig) if not name.startswith("_")}
    classes = HONOURED, ALWAYS_TRUE_OF_A_TABLE, REFUSED, SAYS_NOTHING_OF_VALIDITY, PASSED_ON
    assert options - {"self"} == set(" ".join(classes).split())


def model(kind=int, field=None, **members):
    members |= {"__annotations__": {"x": kind}, **({} if field is None else {"x": field})}
    return type("Model", (pa.DataFrameModel,), members)


def configured(**options):
    return model(Config=type("Config", (), options))


def column(*checks, kind=int, **options):
    return pa.DataFrameSchema({"x": pa.Column(kind, list(checks), **options)})


def frame_check(function, **options):
    return pa.Check(lambda data: function(data.lazyframe), name="own", **options)


def table_of(declared):
    sql = "SELECT amount AS x FROM bronze.orders"
    return lh.Table("gold.t", schema=declared, inputs=[SOURCE], sql=sql, grain=None)


def rejected(declared, values):
    """The reason for each of some values that a build would reject, by its position."""
    table = table_of(declared)
    columns = declared_columns(table)
    rules = Rules(table, columns, UTC)
    rows, broken = conform(pl.DataFrame({"x": values, "_partition": ""}), columns, UTC)
    broken |= rules.broken_by(rows, "_partition")
    found = rows.with_columns(why=reasons(broken))["why"]
    return {position: why for position, why in enumerate(found) if why}


def is_valid(declared, values):
    try:
        declared.validate(pl.DataFrame({"x": values}))
    except (pa.errors.SchemaError, pa.errors.SchemaErrors):
        return False
    return True


class Address(pa.DataFrameModel):
    code: int = pa.Field(ge=0)
    town: str = pa.Field(nullable=True, str_length={"min_value": 2})

    @pa.dataframe_check
    def not_seven(cls, data):
        return data.lazyframe.select(pl.col("code") != 7)


class Person(pa.DataFrameModel):
    home: Address = pa.Field(nullable=True)


def is_even(cls, data):
    return data.lazyframe.select(X % 2 == 0)


NUMBERS, WORDS = [2, -1, 0, 5, 1], ["ab", "b", "abc", "ca"]
PAIRS = [(1, "aa"), (-1, "aa"), (1, "a"), (None, "aa"), (1, None), (7, "aa")]
ADDRESSES = [{"code": code, "town": town} for code, town in PAIRS]
OPTIONS = {"eq": 1, "ne": 1, "gt": 1, "ge": 1, "lt": 1, "le": 1, "in_range": (0, 2, False, True)}
OPTIONS |= {"isin": [1, 2], "notin": [1, 2]}
TEXT_OPTIONS = {"str_contains": "c", "str_endswith": "b", "str_length": (2, 2)}
TEXT_OPTIONS |= {"str_matches": "a.", "str_startswith": "c"}
CASES = {
    **{name: (model(int, pa.Field(**{name: v})), NUMBERS) for name, v in OPTIONS.items()},
    **{name: (model(str, pa.Field(**{name: v})), WORDS) for name, v in TEXT_OPTIONS.items()},
    "element_wise": (column(pa.Check(lambda x: x > 0, element_wise=True)), NUMBERS),
    "check_kwargs": (column(pa.Check(lambda x, n: x > n, element_wise=True, n=1)), NUMBERS),
    "n_failure_cases": (column(pa.Check.gt(1, n_failure_cases=1)), NUMBERS),
    "one error": (column(pa.Check.ge(0, error="bad"), pa.Check.le(2, error="bad")), NUMBERS),
    "check": (model(even=pa.check("x")(is_even)), NUMBERS),
    "check by regex": (model(even=pa.check("^.$", regex=True)(is_even)), NUMBERS),
    "dataframe_check": (model(even=pa.dataframe_check(is_even)), NUMBERS),
    "check in Config": (configured(ge=1), NUMBERS),
    "filter": (column(frame_check(lambda f: f.filter(X != 0).select(X > 1))), NUMBERS),
    "sort": (column(frame_check(lambda f: f.sort("x").select(X > 0))), NUMBERS),
    "sorted values": (column(frame_check(lambda f: f.select(X.sort() > 0))), NUMBERS),
    "reverse": (column(frame_check(lambda f: f.reverse().select(X > 0))), [1, -1]),
    "unique": (column(frame_check(lambda f: f.unique().select(X > 0))), [*NUMBERS, 2]),
    "explode": (
        column(frame_check(lambda f: f.explode("x").select(X > 0)), kind=pl.List(pl.Int64)),
        [[1, 2], [-1, -2], [3]],
    ),
    "nested": (model(Address), ADDRESSES),
    "nested twice": (model(Person), [{"home": each} for each in ADDRESSES]),
}


@pytest.mark.parametrize(("declared", "values"), CASES.values(), ids=CASES)
def test_the_rejected_rows_are_those_that_pandera_rejects_one_by_one(declared, values):
    typed = pl.Series(values)
    invalid = {n for n in range(len(values)) if not is_valid(declared, typed[n : n + 1])}
    assert 0 < len(invalid) < len(values)
    assert rejected(declared, values).keys() == invalid


@pytest.mark.parametrize("ignore_na", [True, False])
def test_ignore_na_says_whether_a_null_passes(ignore_na):
    declared = model(int, pa.Field(ge=0, nullable=True, ignore_na=ignore_na))
    assert is_valid(declared, [1, None]) == ignore_na
    assert list(rejected(declared, [1, None])) == ([] if ignore_na else [1])


def test_a_sorting_check_finds_the_same_rows_in_any_order():
    declared = column(frame_check(lambda f: f.sort(X.abs() > 1).select(X > 0)))
    for values in itertools.permutations([1, -1, 2, -2]):
        assert {values[n] for n in rejected(declared, values)} == {-1, -2}


@pytest.mark.parametrize(
    ("test", "values", "positions"),
    [
        (3 * X.median() >= X, [1, 90, 2, 1], [1]),
        (X.diff() > 0, [1, 5, 3, 4], [2]),
        (X.is_first_distinct(), [1, 2, 1], [2]),
        (X.is_unique(), [1, 2, 1], [0, 2]),
    ],
)
def test_a_check_that_compares_rows_rejects_those_that_it_names(test, values, positions):
    assert list(rejected(column(frame_check(lambda f: f.select(test))), values)) == positions


def test_a_check_that_compares_rows_is_not_run_again_for_each_failure():
    calls = []
    declared = column(frame_check(lambda f: calls.append(1) or f.select(X.is_first_distinct())))
    assert list(rejected(declared, [*range(2000), *range(2000)])) == [*range(2000, 4000)]
    assert len(calls) < 100


def test_rows_that_fail_only_together_are_all_rejected():
    no_gaps = column(frame_check(lambda f: f.sort("x").select(X.diff() == 1)))
    assert rejected(no_gaps, [3, 1, 2]) == {}
    why = "x: fails own, together with other rows"
    assert rejected(no_gaps, [4, 1, 2]) == {0: why, 1: why, 2: why}


def test_a_reason_names_the_field_and_a_null_struct_has_no_fields_to_check():
    assert rejected(model(Address, pa.Field(nullable=True)), [None, *ADDRESSES]) == {
        2: "x.code: fails greater_than_or_equal_to(0)",
        3: "x.town: fails str_length(2, None)",
        4: "x.code: is empty",
        6: "x: fails not_seven",
    }


class Level(enum.IntEnum):
    LOW = 1


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        (column(kind=Category(["a"])), ["a", "b"]),
        (model(Category(["a"])), ["a", "b"]),
        (model(Annotated[Category, ["a"]]), ["a", "b"]),
        (model(Literal["a"]), ["a", "b"]),
        (model(Literal[1, 3]), [1, 2]),
        (model(Level), [1, 2]),
        (model(Level | None), [1, 2]),
        (model(model(Category(["a"]))), [{"x": "a"}, {"x": "b"}]),
        (model(model(Literal["a"])), [{"x": "a"}, {"x": "b"}]),
        (column(kind=pl.List(pl.Enum(["a"]))), [["a", None], ["a", "b"]]),
        (column(kind=pl.List(pl.UInt8)), [[1], [-1]]),
        (column(kind=pl.List(pl.Int8)), [[1], [300]]),
        (column(kind=pl.Struct({"n": pl.List(pl.Int8)})), [{"n": [None]}, {"n": [300]}]),
    ],
)
def test_a_value_outside_its_type_is_rejected_at_any_depth(declared, values):
    assert list(rejected(declared, values)) == [1]


def same(value):
    return value


def whole(**options):
    return pa.DataFrameSchema({"x": pa.Column(int)}, **options)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (model(int, pa.ParsedField(parser=same)), "column x: ParsedField and ParsedColumn are not"),
        (schema(x=pa.ParsedColumn(int, parser=same)), "Work the column out in the query"),
        (column(parsers=Parser(same)), "column x: a parser would change values"),
        (whole(parsers=Parser(same)), "in its schema, a parser would change values"),
        (model(p=model_components.parser("x")(is_even)), "a parser would change values"),
        (model(p=model_components.dataframe_parser(is_even)), "a parser would change values"),
        (configured(parser_source="x"), "a parser would change values"),
        (column(default=0), "not with default= or regex="),
        (column(regex=True), "not with default= or regex="),
        (column(drop_invalid_rows=True), "column x: drop_invalid_rows would lose rows"),
        (configured(drop_invalid_rows=True), "in its schema, drop_invalid_rows would lose rows"),
        (configured(dtype=str), "dtype= would replace every column's type"),
        (whole(index=pa.Column(int)), "a table has no index"),
        (configured(multiindex_strict=True), "Config.multiindex_strict has no effect"),
        (configured(from_format="csv"), "Config.from_format has no effect"),
        (configured(to_format_kwargs={}), "Config.to_format_kwargs has no effect"),
        (configured(stricter=True), "Pandera cannot read its schema"),
        (model(int, pa.Field(check_name=False)), "'check_name' is not supported"),
        (model(even=pa.check("^y", regex=True)(is_even)), "the check even applies to no column"),
        (column(frame_check(same, groupby="x", groups=["a"])), "own has groupby="),
        (column(frame_check(same, native=False)), "own has native=False"),
        (column(frame_check(lambda f: f.filter(X < 0))), "returns x as Int64. It must return a"),
        (column(frame_check(lambda f: X > 0, raise_warning=True)), "own returns Expr. It must"),
        (column(frame_check(lambda f: f.select(X > 0).collect())), "own returns DataFrame"),
        (column(pa.Check.is_monotonic("x")), "the Pandera check is_monotonic cannot run"),
        (whole(unique=[["x"], ["y"]]), "unique names no column y"),
        (model(column(default=0)), "column x.x: set values in the query"),
        (model(column(unique=True)), "column x.x: unique= is not checked inside a struct"),
        (model(whole(unique="x")), "in the schema of x, unique= is not checked"),
        (model(configured(to_format="csv")), "in the schema of x, Config.to_format has no"),
        (column(kind=str, coerce=True), "Cast it in the query"),
        (schema(x=int, y=pa.Column(int, required=False)), "A table has no optional columns"),
        (pa.DataFrameSchema({"y": pa.Column(int)}, strict="filter"), "use EXCLUDE in the query"),
    ],
)
def test_what_cannot_be_honoured_is_refused(declared, message):
    project = lh.Project([table_of(declared)], start="2011-03-01")
    with pytest.raises(DeclarationError, match=r"^gold\.t: ") as raised:
        CompiledProject(project).check()
    assert message in str(raised.value)


def test_a_build_quarantines_the_right_rows_and_publishes_the_rest(lake_for):
    amount = pl.col("amount")
    declared = schema(
        day=date,
        id=pa.Column(Category(["a", "b", "c", "d"])),
        amount=pa.Column(int, frame_check(lambda f: f.sort("amount").select(amount > 0))),
        address=pa.Column(Address),
    )
    sql = """
        SELECT placed::DATE AS day, id, amount, {'code': amount, 'town': 'Rye'} AS address
        FROM bronze.orders
    """
    lenient = lh.Contract(max_invalid=1)
    lake = lake_for(lh.Table(ORDERS, schema=declared, inputs=[SOURCE], sql=sql, contract=lenient))
    send(lake, 1, order("a", 1, 5), order("b", 1, 0), order("c", 1, 7), order("z", 1, 1))

    assert lake.build().passed
    assert lake.rows(f"SELECT id, address.code FROM {ORDERS}") == [("a", 5)]
    assert lake.rows("SELECT line, reason FROM meta.quarantine ORDER BY 1") == [
        (3, "amount: fails own"),
        (4, "address: fails not_seven"),
        (5, "id: fails isin(['a', 'b', 'c', 'd'])"),
    ]
    assert lake.check().passed()

"""Numbers and dates as people write them."""

from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

import lakehouse as lh
from lakehouse_tests.sources.reading import read

MONEY = pl.Decimal(12, 3)


def column(kind, *texts, separator=",", **settings):
    lines = "".join(f'{n}{separator}"{text}"\n' for n, text in enumerate(texts))
    return read("a.csv", f"id{separator}x\n{lines}", {"x": kind, "id": str}, **settings)


def values(*arguments, **settings):
    found = column(*arguments, **settings)
    assert found.problems == {}
    assert found.fault == ""
    return [value for value, _ in found.rows]


@pytest.mark.parametrize(
    ("kind", "texts", "expected"),
    [
        (int, ["17850.0", "+5", "007", "1e3", "12.", " 4 ", "-0"], [17850, 5, 7, 1000, 12, 4, 0]),
        (int, ["(5)", "5-", "\u22125", "\uff11\uff12"], [-5, -5, -5, 12]),
        (
            int,
            ["1,234,567", "1,234", "12,34,567", "1 234", "1'234"],
            [1234567, 1234, 1234567, 1234, 1234],
        ),
        (int, ["9007199254740993", "9007199254740993.0"], [9007199254740993] * 2),
        (
            MONEY,
            ["2,55", "1.234,5", "1,234", "1\u00a0234,5"],
            ["2.55", "1234.5", "1.234", "1234.5"],
        ),
        (
            MONEY,
            ["1,234.50", "1,234", "1.234", ".5", "2.5500", "2.55e0"],
            ["1234.5", "1234", "1.234", ".5", "2.55", "2.55"],
        ),
        (MONEY, ["1.250", "3"], ["1.25", "3"]),
        (float, ["1e-7", "0,5", "10.357019999999999"], [1e-7, 0.5, 10.357019999999999]),
        (bool, ["TRUE", "no", "1", "N"], [True, False, True, False]),
        (str, ["007", " 1.50 ", "NA"], ["007", "1.50", "NA"]),
    ],
)
def test_numbers_and_the_like(kind, texts, expected):
    assert values(kind, *texts) == [
        Decimal(value) if kind == MONEY else value for value in expected
    ]


@pytest.mark.parametrize(
    "text",
    [
        "2011-06-25 14:30",
        "2011-06-25T14:30:00.000",
        "2011/6/25 14:30:00",
        "20110625143000",
        "20110625T1430",
        "25/06/2011 14:30",
        "6/25/11 2:30 PM",
        "25.06.2011 14:30",
        "25 Jun 2011 14:30",
        "25-JUN-11 14:30",
        "June 25th, 2011 2:30pm",
        "Sat, 25 Jun 2011 13:30:00 GMT",
        "2011-06-25T13:30:00Z",
        "2011-06-25 19:00:00+05:30",
        "2011-06-25 09:30:00 -0400",
        "2011-06-25 15:30:00+02",
        "1309008600",
        "1309008600.0",
        "1309008600000",
        "1309008600000000000",
        "40719.6041666667",
        "40719,6041666667",
    ],
)
def test_one_timestamp_in_every_format(text):
    assert values(datetime, text) == [datetime.fromisoformat("2011-06-25T13:30Z")]


@pytest.mark.parametrize(
    ("texts", "months"),
    [
        (["01/02/2011", "13/02/2011"], [2, 2]),
        (["01/02/2011", "01/13/2011"], [1, 1]),
        (["03/03/2011", "01.02.2011", "2011-02-01 00:00:00"], [3, 2, 2]),
        (["40575", "40576"], [2, 2]),
    ],
)
def test_the_date_order_is_inferred_from_the_file(texts, months):
    assert [day.month for day in values(date, *texts)] == months


@pytest.mark.parametrize(
    ("kind", "texts", "separator", "setting", "expected"),
    [
        (date, ["01/02/2011"], ",", {"dates": "day-first"}, date(2011, 2, 1)),
        (
            date,
            ["01/02/2011", "13/01/2011", "01/13/2011"],
            ",",
            {"dates": "month-first"},
            date(2011, 1, 2),
        ),
        (int, ["1,000"], ",", {"decimal": "."}, 1000),
        (MONEY, ["1.234"], ";", {"decimal": ","}, 1234),
        (MONEY, ["1.250", "2,5"], ",", {"decimal": "."}, Decimal("1.25")),
    ],
)
def test_an_ambiguous_format_is_not_guessed(kind, texts, separator, setting, expected):
    fault = column(kind, *texts, separator=separator).fault
    assert (
        f"x on line 2 is {texts[0]!r}, which could be read two ways. Set {next(iter(setting))}="
        in fault
    )
    assert column(kind, *texts, separator=separator, **setting).rows[0][0] == expected


def test_the_decimal_mark_is_inferred_from_another_column():
    found = read("a.csv", "n;price\n1.000;2,55\n", {"n": int, "price": MONEY})
    assert found.rows == [(1000, Decimal("2.55"))]


@pytest.mark.parametrize(
    ("kind", "good", "bad", "problem"),
    [
        (int, "1", "1.9", "is not a whole number"),
        (int, "1", "9223372036854775808", "is too large for its type"),
        (pl.Int8, "1", "128", "is too large for its type"),
        (int, "1", "12 kg", "is not a number"),
        (int, "1", "1,23,4", "is not a number"),
        (MONEY, "1", "0.0005", "has more than 3 decimal places"),
        (MONEY, "1", "1e9", "is too large for its type"),
        (MONEY, "1", "5 apples", "is not a number"),
        (float, "1", "NaN", "is not a number"),
        (float, "1", "inf", "is not a number"),
        (float, "1", "1e999", "is too large for its type"),
        (bool, "no", "2", "is not true or false"),
        (date, "2011-02-28", "2011-02-30", "is not a date"),
        (date, "2011-02-28", "2011-02-28 09:00", "has a time of day, which a date cannot hold"),
        (date, "2011-02-28", "40575", "is not a date"),
        (datetime, "2011-02-28", "2011-02-28 25:00", "is not a date and time"),
        (datetime, "2011-02-28", "2011-02-28 09:00 EST", "is not a date and time"),
        (
            datetime,
            "2011-02-28",
            "2011-03-27 01:30",
            "is a time that never happened in Europe/London",
        ),
    ],
)
def test_a_value_that_does_not_fit_is_rejected_and_never_coerced(kind, good, bad, problem):
    found = column(kind, good, bad, good)
    assert found.problems == {3: f"x: {problem}"}
    assert len(found.rows) == 2
    assert found.fault == ""


def test_declared_null_words_and_formats():
    assert values(lh.Column(int, nulls="-"), "NA", "-", "1", nulls=["NA"]) == [None, None, 1]
    assert values(lh.Column(date, format="%Y%j"), "2011032") == [date(2011, 2, 1)]
    assert values(lh.Column(datetime, format="epoch_ms"), "1000") == [
        datetime.fromisoformat("1970-01-01T00:00:01Z")
    ]
    assert values(date, "03.05.2011", dates="month-first") == [date(2011, 3, 5)]

"""The report's charts, against the amounts that were delivered."""

from dataclasses import replace
from datetime import date, datetime

import pandera.polars as pa
import pytest

import lakehouse as lh
from lakehouse.reporting.report.page import render
from lakehouse_tests.lakes import at, schema
from lakehouse_tests.orders import ORDERS, order, orders, send
from lakehouse_tests.reporting.pages import calendar, chart, points

AMOUNT = pa.Column(int, pa.Check.ge(0), metadata={"unit": "GBP"})
SILVER = replace(orders(key="id"), schema=schema(day=date, id=str, placed=datetime, amount=AMOUNT))


def takings(value="sum(amount)", **options):
    return lh.indicator("takings", SILVER, value, **options)


def shaded(figure):
    return [
        (shape["name"], shape["x0"][8:], shape["x1"][8:]) for shape in figure["layout"]["shapes"]
    ]


@pytest.mark.parametrize(("empty", "nothing"), [("zero", 0), ("gap", None)])
def test_a_chart_has_the_values_of_the_query(lake_for, empty, nothing):
    lake = lake_for(takings(empty=empty))
    send(lake, 4, order("a", 1, 5), order("b", 3, 123_456_789), order("c", 4, 0))
    lake.build()
    drawn = points(chart(lake, "takings"))
    assert drawn == {1: 5, 2: nothing, 3: 123_456_789, 4: 0}
    assert drawn == dict(lake.rows("SELECT day(day), value FROM meta.indicators"))


def test_a_single_value_has_a_marker_and_a_band_with_some_width(lake_for):
    lake = lake_for(takings(bounds=(1, 4)))
    send(lake, 1, order("a", 1, 5))
    lake.build()
    figure = chart(lake, "takings")
    assert points(figure, mode="markers") == {1: 5}
    assert set(figure["data"][0]["x"]) == {"2011-02-28 12:00", "2011-03-01 12:00"}


def test_restated_and_unexpected_values_are_marked(lake_for):
    lake = lake_for(takings(bounds=(None, 6)))
    send(lake, 3, order("a", 1, 500), order("b", 2, 7), order("c", 3))
    lake.build()
    lake.now = at(9)
    send(lake, 4, order("a", 1, 5))
    lake.build()
    figure = chart(lake, "takings")
    assert points(figure) == {1: 5, 2: 7, 3: 1}
    assert points(figure, "before it was restated") == {1: 500}
    assert points(figure, "out of band") == {2: 7}
    assert calendar(lake, ORDERS)["2011-03-01"] == ("restated", 1)


@pytest.mark.parametrize("was_published", [False, True])
def test_a_held_day_is_a_shaded_gap(lake_for, was_published):
    lake = lake_for(takings())
    send(lake, 3, order("a", 1, 5), order("c", 3, 7))
    if was_published:  # as empty, so the query still gives a zero
        lake.build()
    send(lake, 4, order("b", 2, -1))
    lake.build()
    figure = chart(lake, "takings")
    assert points(figure) == {1: 5, 2: None, 3: 7}
    assert shaded(figure) == [("held", "01 12:00", "02 12:00")]


def test_a_day_that_is_not_built_is_a_gap(lake_for):
    lake = lake_for(takings())
    send(lake, 3, order("a", 1, 5), order("b", 2, 6), order("c", 3, 7))
    for day in (1, 3):
        lake.build(days=(day, day))
    assert points(chart(lake, "takings")) == {1: 5, 2: None, 3: 7}


def test_rows_that_the_indicator_has_not_seen_are_no_zero(lake_for):
    lake = lake_for(takings())
    send(lake, 3, order("a", 1, 5), order("c", 3, 7))
    lake.build()
    send(lake, 4, order("b", 2, 6))
    lake.build(f"+{ORDERS}")
    assert points(chart(lake, "takings")) == {1: 5, 2: None, 3: 7}


def test_the_hour_that_happens_twice_has_both_values(lake_for):
    lake = lake_for(takings(window="hour"), start="2011-10-30", end="2011-10-30")
    times = ["2011-10-30 01:30+01:00", "2011-10-30 01:30+00:00"]
    send(lake, "2011-10-30", *(order(n, time, n) for n, time in enumerate(times, 1)))
    lake.build()
    line = chart(lake, "takings")["data"][0]
    assert [x[11:] for x in line["x"]] == ["00:00", "01:00", "01:00"]
    assert line["y"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("value", "unit"),
    [("sum(amount)", "sum(amount), in GBP"), ("count(*)", "rows"), ("var_pop(amount)",) * 2],
)
def test_the_axes_name_their_units(lake_for, value, unit):
    lake = lake_for(takings(value))
    send(lake, 1, order("a", 1, 5))
    lake.build()
    layout = chart(lake, "takings")["layout"]
    assert layout["xaxis"]["title"]["text"] == "day (Europe/London)"
    assert layout["yaxis"]["title"]["text"] == unit


def test_an_indicator_with_no_rows_has_no_chart(lake_for):
    lake = lake_for(takings())
    send(lake, 1)
    lake.build()
    assert "It has no value yet." in render(lake.workspace)

"""Dagster's partition mappings, which follow the derived windows."""

import dagster as dg

from lakehouse_tests.lakes import march
from lakehouse_tests.orchestration.dagster_view import Dagster, asset_key
from lakehouse_tests.orders import ORDERS, order, orders, send, totals

SILVER = orders(key="id")
SAME = totals("gold.same", SILVER)


def summing(name, frame):
    total = f"sum(sum(amount)) OVER (ORDER BY day RANGE {frame})"
    return totals(name, SILVER, f"SELECT day, {total} AS total FROM {ORDERS} GROUP BY day")


BACK = summing("gold.back", "INTERVAL 2 DAYS PRECEDING")
AHEAD = summing("gold.ahead", "BETWEEN CURRENT ROW AND INTERVAL 1 DAY FOLLOWING")


def mappings(dagster, *tables):
    graph = dagster.definitions.resolve_asset_graph()
    return [graph.get_partition_mapping(asset_key(t.name), asset_key(ORDERS)) for t in tables]


def test_tables_with_different_windows_of_one_input_show_exact_stale_marks(lake_for):
    lake = lake_for(SAME, BACK, AHEAD, end="2011-03-06")
    send(lake, 5, *(order(day, day) for day in range(1, 7)))
    with Dagster.beside(lake) as dagster:
        found = mappings(dagster, SAME, BACK, AHEAD)
        assert [(m.start_offset, m.end_offset) for m in found] == [(0, 0), (-2, 1), (-2, 1)]
        assert dagster.run("build", *march(1, 6)).success

        send(lake, 6, order("late", 3))
        assert dagster.run("build", *march(3, 3), select=["bronze.orders", ORDERS]).success

        stale = {SAME.name: march(3), BACK.name: march(3, 4, 5), AHEAD.name: march(2, 3)}
        assert dagster.stale() == stale


def test_a_window_with_no_fixed_length_maps_every_wider_reader_to_all(lake_for):
    running = summing("gold.running", "UNBOUNDED PRECEDING")
    with Dagster.beside(lake_for(BACK, running)) as dagster:
        assert mappings(dagster, BACK, running) == [dg.AllPartitionMapping()] * 2

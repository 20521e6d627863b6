"""Late, repeated, corrected, moved and deleted rows."""

from datetime import date

import pandera.polars as pa
import pyarrow.parquet as pq
import pytest

from lakehouse.examples.retail import project
from lakehouse.storage.io.store import ObjectStore
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, march, sale, schema
from lakehouse_tests.orders import ORDERS, order, orders, send, standing, totals


def test_an_invoices_latest_delivery_replaces_all_its_lines(shop):
    shop.deliver(1, sale(1, 1, "1"), sale(1, 1, "2"), sale(1, 1, "4"), sale(2, 1, "8"))
    shop.build()
    shop.deliver(9, sale(1, 1, "16"))

    assert shop.plan() == {BRONZE: march(9), SILVER: march(1), GOLD: march(1)}
    shop.build()
    assert shop.revenue() == {1: 24}


def test_delivery_order_is_by_name_not_by_when_it_was_built(shop):
    shop.deliver("2011-03-05-fix.csv", sale(1, 1, "3"))
    shop.build()
    shop.deliver(5, sale(1, 2, "2"))

    assert shop.build().built == {BRONZE: march(5)}
    assert shop.revenue() == {1: 3}


def test_a_repeated_file_changes_no_gold(shop):
    shop.trade(1)
    shop.build()
    shop.deliver(4, *(sale(f"10{n}", 1) for n in range(3)))

    assert GOLD not in shop.build().built
    assert shop.revenue() == {1: 3}


def test_an_invalid_version_replaces_nothing(shop):
    shop.deliver(1, *(sale(n, 1) for n in range(20)))
    shop.deliver(2, sale(0, 1, "-1"))
    assert shop.build().passed
    assert shop.revenue() == {1: 20}
    assert len(shop.quarantine()) == 1


def test_a_key_that_moves_leaves_its_old_day_in_the_same_release(shop):
    shop.deliver(1, sale(1, 1, "5"))
    shop.build(days=(1, 1))
    shop.deliver(9, sale(1, 7, "5"))

    result = shop.build(days=(1, 1))

    assert result.release == 2
    assert result.built[GOLD] == march(1, 7)
    assert shop.revenue() == {7: 5}


def test_days_linked_by_a_move_are_held_together(shop):
    shop.trade(1, 2, 3)
    shop.build()
    shop.deliver(9, sale(100, 2), sale(901, 2, "-1"), sale(902, 3))

    assert shop.build().held == {SILVER: march(1, 2), GOLD: march(1, 2)}
    assert shop.revenue() == {1: 3, 2: 3, 3: 4}
    assert shop.build().release is None

    shop.deliver(10, sale(901, 2))
    assert shop.build(days=(10, 10)).passed
    assert shop.revenue() == {1: 2, 2: 5, 3: 4}

    shop.deliver("2011-03-10-b.csv", sale(903, 2, "-1"), sale(904, 1))
    assert shop.build().held[SILVER] == march(2)  # the move is published, so the tie is gone


def test_a_move_by_a_replaced_file_links_its_days_too(shop):
    shop.deliver(9, sale(1, 1))
    shop.build()
    shop.deliver(9, sale(1, 2), sale(2, 2, "-1"))

    assert shop.build().held[SILVER] == march(1, 2)
    assert shop.revenue() == {1: 1}


def test_a_move_stays_whole_downstream(lake_for):
    small = schema(day=date, total=pa.Column(int, pa.Check.lt(10)))
    lake = lake_for(totals("gold.t", orders(key="id"), schema=small))
    send(lake, 1, order("a", 1, 6), order("b", 2, 6))
    lake.build()
    send(lake, 3, order("a", 2, 6))
    lake.build("+silver.orders")

    assert lake.build("gold.t", days=(1, 1)).held == {"gold.t": march(1, 2)}
    assert lake.value("SELECT sum(total) FROM gold.t") == 12


def test_replacing_a_file_brings_back_what_it_had_superseded(shop):
    shop.deliver(1, sale(1, 1, "5"))
    shop.deliver(4, sale(1, 3, "7"))
    shop.build()
    shop.deliver(4, sale(2, 4))
    shop.build()
    assert shop.revenue() == {1: 5, 4: 1}

    shop.deliver(4, sale(1, 3, "7"))  # and back again
    shop.build()
    assert shop.revenue() == {3: 7}


def test_row_by_row_the_last_line_of_the_last_delivery_wins(lake_for):
    lake = lake_for(orders(key="id"))
    send(lake, 1, order("a", 1, 1), order("b", 1, 2))
    send(lake, 2, order("a", 2, 3), order("a", 3, 4))
    lake.build()
    assert standing(lake) == [("a", 3, 4), ("b", 1, 2)]


def test_a_version_column_outranks_delivery_order(lake_for):
    lake = lake_for(orders(key="id", version="version"))
    send(lake, 1, order("a", 1, 1, version=10), order("b", 1, 1, version=1))
    send(lake, 2, order("a", 2, 2, version=9), order("b", 1, 2, version=1), order("c", 1))
    lake.build()

    assert standing(lake) == [("a", 1, 1), ("b", 1, 2)]
    assert lake.rows("SELECT reason FROM meta.quarantine") == [("version: is empty",)]


def test_a_delete_needs_only_its_key_and_the_key_can_return(lake_for):
    lake = lake_for(orders(group="id", deleted="deleted"))
    send(lake, 1, order("a", 1), order("a", 2), order("b", 1))
    lake.build()
    send(lake, 5, order("a", "", "", deleted=True), order("never", "", "", deleted=True))

    assert lake.build().built[ORDERS] == march(1, 2)
    assert standing(lake) == [("b", 1, 1)]
    send(lake, 6, order("a", 6))
    lake.build()
    assert standing(lake) == [("a", 6, 1), ("b", 1, 1)]


def test_a_null_key_is_quarantined_even_where_the_schema_allows_it(lake_for):
    lake = lake_for(orders(key="id"))
    send(lake, 1, order("", 1), order("a", 1), order("b", 1))
    lake.build()
    assert lake.rows("SELECT line, reason FROM meta.quarantine") == [(2, "id: is empty")]


def test_with_no_key_the_same_bytes_under_two_names_count_once(lake_for):
    lake = lake_for(orders())
    send(lake, 1, order("a", 1), order("a", 1))
    send(lake, 2, order("a", 1), order("a", 1))
    lake.build()

    assert len(standing(lake)) == 2
    assert lake.value("SELECT count(*) FROM bronze.orders") == 4


def test_a_corrected_rule_replays_its_rejects_from_bronze(lake_for):
    lake = lake_for(orders(key="id"))
    path = send(lake, 1, order("a", 1, -1), order("b", 1))
    lake.build()
    path.unlink()
    lake.declare(orders(key="id", minimum=-5))
    lake.build()

    assert standing(lake) == [("a", 1, -1), ("b", 1, 1)]


@pytest.mark.usefixtures("file_each")
def test_one_row_300_days_late_rewrites_its_day_and_what_reads_it(shop):
    shop.use(project, start=date(2011, 1, 1), end=date(2011, 12, 31))
    for month in range(1, 13):
        days = [f"2011-{month:02d}-{day:02d}" for day in (1, 10, 20)]
        shop.deliver(f"{days[-1]}.csv", *(sale(day, f"{day} 10:00") for day in days))
    shop.build()
    before = {name: shop.files(name) for name in project.tables}
    shop.deliver("2011-12-07.csv", sale("late", "2011-02-10 11:00"))

    expected = {
        BRONZE: ("2011-12-07",),
        SILVER: ("2011-02-10",),
        GOLD: ("2011-02-10",),
        "gold.product_demand_7d": tuple(f"2011-02-{day}" for day in range(10, 17)),
        "gold.purchase_features": ("2011-02-10",),
        "gold.monthly_revenue": ("all",),
        "indicator.lines_per_hour": ("2011-02-10",),
        "indicator.revenue_per_day": ("2011-02-10",),
    }
    assert shop.plan() == expected
    assert shop.build().built == expected
    for name in project.tables:
        rewritten = [
            key for key, files in shop.files(name).items() if files != before[name].get(key)
        ]
        assert tuple(rewritten) == expected.get(name, ())


def test_finding_a_keys_old_day_reads_key_columns_only(lake_for, monkeypatch):
    monkeypatch.setattr(ObjectStore, "verifies", False)  # so that damage shows what is decoded
    lake = lake_for(orders(key="id"))
    send(lake, 1, order("a", 1))
    lake.build()
    send(lake, 2, order("b", 2))
    lake.build()
    # Overwrite the table's own columns in the ledger's files, and the whole of bronze.
    for entry in lake.state(ORDERS).entries.values():
        path = lake.home / "lake" / entry.files[0].path
        content, group = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0)
        for chunk in map(group.column, range(group.num_columns)):
            if not chunk.path_in_schema.startswith("_"):
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                content[start : start + chunk.total_compressed_size] = (
                    b"\xff" * chunk.total_compressed_size
                )
        path.write_bytes(content)
    for (file,) in lake.files("bronze.orders").values():
        (lake.home / "lake" / file.path).write_bytes(b"")
    send(lake, 3, order("a", 3))

    assert lake.plan()[ORDERS] == march(1, 3)


def test_event_arrival_and_publication_times_are_all_kept(shop):
    shop.deliver(1, sale(1, 1))
    shop.build()
    shop.now = shop.now.replace(month=2)
    shop.deliver("2011-03-04T0900.csv", sale(2, 1))
    shop.build()

    assert shop.rows("""
        SELECT partition, strftime(arrived_at, '%d %H:%M'), month(published_at)
        FROM meta.arrivals ORDER BY arrived_at
    """) == [("2011-03-01", "01 23:59", 1), ("2011-03-01", "04 09:00", 2)]


def test_bad_bytes_under_an_old_name_do_not_empty_the_days_that_it_fed(shop):
    shop.deliver(5, sale(1, 4))
    shop.build()
    shop.deliver(5, sale(1, "whenever"))

    assert shop.build().held[SILVER] == march(4, 5)
    assert shop.revenue() == {4: 1}

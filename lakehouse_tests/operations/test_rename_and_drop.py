"""A table that leaves the project is named, and can be dropped or taken over under a new name."""

import shutil
from dataclasses import replace
from datetime import timedelta

import pytest
from deltalake.exceptions import TableNotFoundError

import lakehouse as lh
from lakehouse.errors import DeclarationError, NotFoundError, RefusedError, UsageError
from lakehouse.lineage.trace import trace
from lakehouse.operations.drop import drop
from lakehouse.operations.maintain import maintain
from lakehouse.operations.promote import publish
from lakehouse.operations.repair import repair
from lakehouse.operations.rollback import rollback
from lakehouse.operations.verify import verify
from lakehouse.reporting.report.page import render
from lakehouse.reporting.status import status
from lakehouse_tests.orders import ORDERS, SOURCE, order, orders, send, totals

OLD, NEW, TOTAL = orders(key="id"), "silver.sales", "gold.total"
RENAMED = replace(OLD, name=NEW, renamed_from=ORDERS)
ROWS = [("a", 5), ("b", 2), ("c", 3)]


def total_of(table):
    return totals(TOTAL, table, f"SELECT day, sum(amount) AS total FROM {table.name} GROUP BY day")


def reading(source):
    return replace(OLD, inputs=[source], sql=OLD.sql.replace(SOURCE.name, source.name))


def amounts(lake, table):
    """The table's rows, which a Delta reader and a query must agree on."""
    rows = lake.rows(f"SELECT id, amount FROM {table} ORDER BY id")
    assert sorted(lake.delta(table).select("id", "amount").rows()) == rows
    return rows


def assert_gone(lake, table):
    with pytest.raises(NotFoundError):
        lake.rows(f"FROM {table}")
    with pytest.raises(TableNotFoundError):
        lake.delta(table)


def expire_releases(lake, *tables):
    days = {"start": "2011-03-01", "end": "2011-03-10", "timezone": "Europe/London"}
    lake.use(lh.Project(tables, keep_releases="1d", **days))
    lake.now += timedelta(days=2)
    maintain(lake.workspace, dry_run=False)


@pytest.fixture
def lake(lake_for):
    lake = lake_for(total_of(OLD))
    send(lake, 1, order("a", 1), order("b", 1, 2), order("bad", 1, -1))
    lake.build()
    send(lake, 2, order("a", 1, 5), order("c", 2, 3))
    lake.build()
    return lake


def test_a_removed_table_is_named_until_it_is_dropped_and_a_rollback_brings_it_back(lake):
    lake.declare(OLD)
    assert status(lake.workspace, lake.scope()).undeclared_tables == [TOTAL]
    assert f"lakehouse drop {TOTAL}" in render(lake.workspace)
    assert drop(lake.workspace, [TOTAL], "unused").release == 3
    assert_gone(lake, TOTAL)
    assert status(lake.workspace, lake.scope()).undeclared_tables == []
    assert lake.value(f"SELECT sum(total) FROM {TOTAL}", release=2) == 10
    assert lake.build().release is None
    maintain(lake.workspace, dry_run=False)
    assert list(rollback(lake.workspace, 2, "used after all")[1]) == [TOTAL]
    assert lake.value(f"SELECT sum(total) FROM {TOTAL}") == lake.delta(TOTAL)["total"].sum() == 10
    lake.declare(total_of(OLD))
    assert lake.plan() == {}


def test_a_dropped_table_that_is_declared_again_starts_afresh(lake):
    lake.declare(SOURCE)
    drop(lake.workspace, [TOTAL, ORDERS], "unused")
    expire_releases(lake, SOURCE)
    assert not list((lake.home / "lake" / "silver").rglob("*.parquet"))
    lake.declare(OLD)
    lake.build()
    assert amounts(lake, ORDERS) == ROWS


def test_a_source_goes_only_with_its_readers_and_comes_back_with_every_delivery(lake):
    other = replace(SOURCE, name="bronze.other", optional=True)
    lake.declare(total_of(OLD), other)
    lake.build()
    with pytest.raises(UsageError, match="is still in the project"):
        drop(lake.workspace, [TOTAL], "unused")
    lake.declare(other)
    with pytest.raises(UsageError, match=f"is read by {ORDERS}"):
        drop(lake.workspace, [SOURCE.name], "unused")
    drop(lake.workspace, [SOURCE.name, ORDERS], "unused")
    rollback(lake.workspace, 1, "used after all")
    assert amounts(lake, ORDERS) == [("a", 1), ("b", 2)]
    assert lake.delta(SOURCE.name).height == 5


def test_a_rename_keeps_rows_and_history_and_rebuilds_only_changed_queries(lake):
    history = "SELECT count(*) FROM meta.checks WHERE release < 3 AND table_name = '{}'".format
    checks = lake.value(history(ORDERS))
    lake.declare(total_of(RENAMED))
    found = status(lake.workspace, lake.scope())
    assert (found.renames, found.undeclared_tables) == ({ORDERS: NEW}, [])
    assert list(lake.plan()) == [TOTAL]
    assert list(lake.build().built) == [TOTAL]
    assert amounts(lake, NEW) == ROWS
    assert_gone(lake, ORDERS)
    assert lake.rows("SELECT table_name, line FROM meta.quarantine") == [(NEW, 4)]
    assert lake.value(history(NEW)) == checks
    log = lake.workspace.log
    lines = trace(log, log.latest(), TOTAL, "2011-03-01", None).deliveries
    assert [(each.delivery, each.lines) for each in lines] == [
        ("2011-03-01.csv", [(3, 3)]),
        ("2011-03-02.csv", [(2, 2)]),
    ]
    assert trace(log, log.latest(), NEW, "2011-03-01", None).deliveries == lines
    assert lake.build().release is None
    assert verify(lake.workspace, lake.scope(), None, 0).passed

    rollback(lake.workspace, 1, "the second file was wrong")
    assert amounts(lake, NEW) == [("a", 1), ("b", 2)]
    assert_gone(lake, ORDERS)


def test_a_renamed_table_keeps_rows_whose_deliveries_have_expired_and_merges_on(lake):
    kept = reading(replace(SOURCE, keep="1d"))
    expire_releases(lake, kept)
    renamed = replace(kept, name=NEW, renamed_from=ORDERS)
    expire_releases(lake, renamed)
    expire_releases(lake, renamed)
    assert not list((lake.home / "lake" / "silver" / "orders").rglob("*.parquet"))
    send(lake, 3, order("b", 2, 9))
    assert lake.build().passed
    assert amounts(lake, NEW) == [("a", 5), ("b", 9), ("c", 3)]

    source = replace(SOURCE, name="bronze.sales", renamed_from=SOURCE.name)
    lake.declare(replace(reading(source), name=NEW))
    with pytest.raises(DeclarationError, match="have expired"):
        lake.build()


def test_a_renamed_source_keeps_deliveries_that_have_left_the_landing_folder(lake):
    shutil.rmtree(lake.home / "landing" / "orders")
    source = replace(SOURCE, name="bronze.sales", renamed_from=SOURCE.name)
    lake.declare(total_of(reading(source)))
    lake.build(source.name)
    log = lake.workspace.log
    assert len(trace(log, log.latest(), TOTAL, "2011-03-01", None).deliveries) == 2
    assert list(lake.build().built) == [ORDERS]
    assert amounts(lake, ORDERS) == ROWS
    assert lake.delta(source.name).height == 5
    assert_gone(lake, SOURCE.name)
    rollback(lake.workspace, 1, "the second file was wrong")
    assert lake.value("SELECT count(DISTINCT delivery) FROM meta.arrivals") == 2


def test_a_table_that_changes_source_forgets_the_deliveries_of_the_old_one(lake):
    source = replace(SOURCE, name="bronze.sales")
    lake.land("sales/2011-03-03.csv", ",".join(SOURCE.columns), order("z", 2))
    lake.declare(total_of(reading(source)))
    assert status(lake.workspace, lake.scope()).undeclared_tables == [SOURCE.name]
    assert lake.check().passed()
    assert verify(lake.workspace, lake.scope(), None, 0).mismatches == []
    lake.build()
    assert amounts(lake, ORDERS) == [("z", 1)]
    drop(lake.workspace, [SOURCE.name], "replaced")
    assert lake.check().passed()
    rollback(lake.workspace, 2, "too soon")
    assert amounts(lake, ORDERS) == ROWS


def test_reverting_the_code_and_rolling_back_undoes_a_rename(lake):
    lake.declare(total_of(RENAMED))
    lake.build()
    lake.declare(total_of(OLD))
    rollback(lake.workspace, 2, "too soon")
    assert amounts(lake, ORDERS) == ROWS
    assert status(lake.workspace, lake.scope()).undeclared_tables == [NEW]


def test_a_staged_rename_shows_only_once_it_is_published(lake):
    lake.declare(total_of(RENAMED))
    lake.build(candidate="next")
    assert amounts(lake, ORDERS) == ROWS
    publish(lake.workspace, "next", "reviewed")
    assert amounts(lake, NEW) == ROWS
    assert_gone(lake, ORDERS)


def test_a_rename_onto_a_published_table_waits_for_one_to_be_dropped(lake):
    lake.declare(replace(RENAMED, renamed_from=None))
    lake.build()
    lake.declare(RENAMED)
    with pytest.raises(DeclarationError, match="both are published"):
        lake.build()
    drop(lake.workspace, [NEW], "built by mistake")
    assert lake.build().built == {}
    assert amounts(lake, NEW) == ROWS


def test_a_rename_does_not_excuse_a_breaking_change_or_hide_a_lost_file(lake):
    narrower = replace(total_of(OLD), name=NEW, renamed_from=ORDERS, inputs=[SOURCE])
    lake.declare(replace(narrower, sql="SELECT placed::DATE AS day, 1 AS total FROM bronze.orders"))
    with pytest.raises(RefusedError, match="would break its backward compatibility"):
        lake.build()
    (lake.home / "lake" / lake.files(ORDERS)["2011-03-01"][0].path).unlink()
    lake.declare(RENAMED)
    assert repair(lake.workspace)[2] == []
    assert amounts(lake, NEW) == ROWS


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: [replace(OLD, renamed_from=ORDERS)], "is not another silver or gold"),
        (lambda: [replace(OLD, renamed_from="bronze.a")], "is not another silver or gold"),
        (lambda: [OLD, RENAMED], "is still in the project"),
        (lambda: [RENAMED, replace(RENAMED, name="silver.b")], "is renamed to silver.* too"),
    ],
)
def test_a_rename_that_makes_no_sense_is_refused(declare, message):
    with pytest.raises(DeclarationError, match=message):
        lh.Project(declare(), start="2011-03-01")

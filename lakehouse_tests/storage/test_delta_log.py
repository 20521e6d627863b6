"""Delta logs follow the protocol, so `deltalake` and the JVM's Delta Kernel read them alike."""

import json
import tarfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from deltalake.transaction import AddAction

import lakehouse as lh
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.maintain import maintain
from lakehouse.operations.rollback import rollback
from lakehouse.storage.serving import delta
from lakehouse_tests.lakes import BRONZE, GOLD, HEADER, MAY_CHANGE, SILVER, Lake, sale, schema
from lakehouse_tests.servers import jvm_reader
from lakehouse_tests.test_upgrade import LAKES

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def plain(value):
    """A value as ReadDelta.java writes it."""
    if isinstance(value, datetime):
        return (value - EPOCH) // timedelta(microseconds=1)
    if isinstance(value, date):
        return (value - EPOCH.date()).days
    return f"{value:f}" if isinstance(value, Decimal) else value


def in_order(rows):
    return sorted(json.dumps({n: plain(v) for n, v in row.items()}, sort_keys=True) for row in rows)


@pytest.fixture(scope="module")
def kernel():
    with jvm_reader() as read:
        yield read


@pytest.fixture(params=["deltalake", pytest.param("Delta Kernel", marks=pytest.mark.server)])
def read(request):
    """Return a table's rows. With a `column`, it may skip files where none `equals` a value."""

    def with_kernel(path, **options):
        options = {name: plain(value) for name, value in options.items()}
        return in_order(request.getfixturevalue("kernel")(path, **options))

    def with_deltalake(path, version=None, column=None, equals=None):
        rows = pl.scan_delta(DeltaTable(path, version=version))
        if column:
            rows = rows.filter(pl.col(column) == pl.lit(equals, rows.collect_schema()[column]))
        return in_order(rows.collect().to_dicts())

    return with_deltalake if request.param == "deltalake" else with_kernel


def folder(lake, table):
    return lake.home / "lake" / table.replace(".", "/")


def published(lake, table):
    names = [name for name, *_ in lake.rows(f"DESCRIBE {table}")]
    return in_order(dict(zip(names, row, strict=True)) for row in lake.rows(f"FROM {table}"))


def commits(lake, table):
    files = sorted((folder(lake, table) / "_delta_log").glob("*.json"))
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def repeated_paths(lake, table):
    """The paths that some commit names twice."""
    named = (
        [action[kind]["path"] for action in commit for kind in action.keys() & {"add", "remove"}]
        for commit in commits(lake, table)
    )
    return [path for paths in named for path in paths if paths.count(path) > 1]


def lines(columns, day="day", **types):
    sql = f'SELECT day AS "{day}", {columns} FROM {SILVER}'
    options = {"inputs": [sales_lines], "contract": MAY_CHANGE, "partition_by": day}
    return lh.Table("gold.t", schema=schema(types, **{day: date}, **types), sql=sql, **options)


def test_a_reader_gets_the_published_rows_after_each_kind_of_change(shop, read):
    def backfill():
        shop.declare(daily_revenue, lines("amount", amount=Decimal))
        shop.configure(chunk_days=3)
        shop.trade(1, 2, 3, 4, 5)
        assert len(shop.build().releases) > 1

    def late_file():
        shop.deliver("2011-03-05-late.csv", sale("100", 2, "7"), sale("late", 1))
        shop.build()

    def new_columns():
        shop.land("sales/2011-03-05-more.csv", f"{HEADER},Till", f"{sale('more', 5)},7")
        shop.declare(daily_revenue, lines("amount, country", amount=Decimal, country=str))
        shop.build(days=(5, 5))
        assert shop.rows("SELECT DISTINCT country FROM gold.t ORDER BY 1") == [("France",), (None,)]

    def roll_back():
        assert rollback(shop.workspace, shop.workspace.log.latest().number - 1, "wrong")[1]

    def compaction():
        assert maintain(shop.workspace, dry_run=False)[1].compacted_files

    for change in (backfill, late_file, new_columns, roll_back, compaction):
        change()
        for table in (BRONZE, SILVER, GOLD, "gold.t"):
            assert read(folder(shop, table)) == published(shop, table), (change.__name__, table)
            assert repeated_paths(shop, table) == []


def test_a_reader_starts_from_a_checkpoint(shop, read, monkeypatch):
    monkeypatch.setattr(delta, "_CHECKPOINT_EVERY", 2)
    shop.declare(lines("amount", "día de venta", amount=Decimal))
    shop.trade(2)
    for price in "123":
        shop.deliver(1, sale(1, 1, price))
        shop.build()
    log = folder(shop, "gold.t") / "_delta_log"
    assert (log / f"{1:020d}.checkpoint.parquet").exists()
    (log / f"{0:020d}.json").unlink()
    assert read(log.parent) == published(shop, "gold.t")


EXTREMES = {
    "whole": (pl.Int64, [-(2**63), 2**53 + 1, 2**63 - 1]),
    "single": (pl.Float32, [0.1, 1e-40, 3e38]),
    "double": (pl.Float64, [0.1, 5e-324, -1.7e308]),
    "money": (pl.Decimal(38, 10), [Decimal("1E-10"), Decimal("9" * 28 + ".0000000001"), None]),
    "text": (pl.String, ["z" * 40, "z" * 32 + "\U0010ffff" * 2 + "a", '\U00020000"\né']),
    "born": (pl.Date, [date(1600, 1, 1), date(9999, 12, 31), None]),
    "at": (
        pl.Datetime("us", "UTC"),
        [EPOCH + timedelta(microseconds=n) for n in (-1500, 1_299_000_000_000_999, 1)],
    ),
}


def test_no_row_is_skipped_by_its_files_bounds(shop, read):
    values = pl.DataFrame([pl.Series(n, own, kind) for n, (kind, own) in EXTREMES.items()])
    days = values.with_columns(day=pl.date_range(date(2011, 3, 1), date(2011, 3, 3)))
    rows = pl.concat([days, values.with_columns(day=date(2011, 3, 4))])

    def extremes(sales_lines):
        return rows.lazy().join(sales_lines.select("day"), on="day", how="semi")

    columns = schema(nullable=EXTREMES, **rows.schema)
    shop.declare(lh.Table("gold.t", schema=columns, inputs=[sales_lines], polars=extremes))
    shop.trade(1, 2, 3, 4)
    assert shop.build().problems == []

    path = folder(shop, "gold.t")
    for row in rows.to_dicts():
        for name in (name for name in EXTREMES if row[name] is not None):
            assert in_order([row])[0] in read(path, column=name, equals=row[name]), name
    assert read(path, column="text", equals="a") == []


def test_a_files_statistics_are_those_that_duckdb_finds(shop):
    shop.deliver(1, sale("b", 1, "2.5"), sale("a", "2011-03-01 11:00:00", "0.125", customer=7))
    shop.build()
    (add,) = (action["add"] for action in commits(shop, SILVER)[0] if "add" in action)
    found = json.loads(add["stats"], parse_float=Decimal)

    for name in ("invoice_no", "amount", "quantity", "customer_id"):
        sql = f"SELECT min({name}), max({name}), count(*) - count({name}) FROM {SILVER}"
        own = tuple(found[part][name] for part in ("minValues", "maxValues", "nullCount"))
        assert [own] == shop.rows(sql)
    assert found["maxValues"]["invoiced_at"] == "2011-03-01T11:00:00.000Z"


def test_no_delivered_text_is_kept_in_the_log_of_bronze(shop):
    shop.deliver(1, sale(1, 1, country="Narnia"))
    shop.build()
    (add,) = (action["add"] for action in commits(shop, BRONZE)[0] if "add" in action)
    assert json.loads(add["stats"])["maxValues"]["_delivery"] == "2011-03-01.csv"
    assert "Narnia" not in add["stats"]


@pytest.mark.parametrize(
    ("before", "after"),
    [(int, str), (pl.Decimal(12, 1), pl.Decimal(14, 3))],
)
def test_a_column_may_change_its_type_while_old_files_are_published(shop, read, before, after):
    shop.declare(lines("quantity AS n", n=before))
    shop.deliver(1, sale(1, 1, quantity=9), sale(2, 1, quantity=10), sale(3, 2))
    shop.build()
    shop.declare(lines("quantity::TEXT AS n" if after is str else "quantity AS n", n=after))
    shop.build(days=(2, 2))
    assert read(folder(shop, "gold.t")) == published(shop, "gold.t")


def test_the_logs_of_the_first_release_are_corrected_by_the_next_build(tmp_path, read):
    with tarfile.open(LAKES / "starter.tar.xz") as archive:
        archive.extractall(filter="data")
    lake = Lake(tmp_path / "data", lh.Project([daily_revenue], start="2021-01-01"))
    path = folder(lake, "silver.orders")
    table = DeltaTable(path)
    files = [action["add"] for action in commits(lake, "silver.orders")[0] if "add" in action]
    again = [AddAction(f["path"], f["size"], f["partitionValues"], 0, True, "{}") for f in files]
    table.create_write_transaction(again, "overwrite", table.schema(), ["day"])  # as it did
    assert repeated_paths(lake, "silver.orders")

    environment = json.loads(Path("recorded.json").read_text())["environment"]
    for _ in range(2):
        assert lake.cli("build", "--json", **environment).json["release"] is None

    assert repeated_paths(lake, "silver.orders") == []
    _, _, last = commits(lake, "silver.orders")
    statistics = [json.loads(action["add"]["stats"]) for action in last if "add" in action]
    assert [each["maxValues"]["amount"] for each in statistics] == [4, 3.5]
    for version in range(3):
        assert read(path, version=version) == published(lake, "silver.orders")

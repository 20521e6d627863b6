"""A dbt project gives the tables that dbt gives. dbt itself runs on a copy, as the oracle."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pytest

pytestmark = pytest.mark.dbt

DBT = Path(sys.prefix, "dbt/bin")
TODAY = datetime.now(UTC).date()
TABLES = [
    *("main.rates", "main.stg_orders", "main.prices_by_time", "main_marts.fact_orders"),
    *("main_marts.daily", "main_marts.by_currency", "main_marts.customers"),
    "main_marts.of_odd_types",
]
# A check snapshot's times are those of its runs, so only their order is compared.
CHECKED = """
    SELECT sku, pence, dense_rank() OVER (ORDER BY dbt_valid_from), dbt_valid_to IS NULL
    FROM main.prices_by_check
"""


class Shop:
    def __init__(self, root):
        self.folder, self.home, self.oracle = root / "shop", root / "home", root / "oracle"
        shutil.copytree(Path(__file__).with_name("dbt_shop"), self.folder)
        self.environment = os.environ | {
            "LAKEHOUSE_HOME": str(self.home),
            "LAKEHOUSE_DBT_PYTHON": str(DBT / "python"),
            "SHOP_BEGIN": str(TODAY - timedelta(days=3)),
            "DO_NOT_TRACK": "1",
            "TZ": "UTC",
        }
        (self.folder / "files").mkdir()
        self.change(
            "crm",
            "CREATE TABLE customers AS FROM (VALUES (1, ' Ann ', DATE '2020-01-01'), "
            "(2, '', DATE '2021-01-01')) AS t(id, name, joined)",
        )
        self.stock(("a", 100, 1), ("b", 200, 1))
        self.deliver("first", (1, 1, 3, 150, "GBP"), (2, 2, 2, 1000, "GBP"))
        self.deliver("second", (3, 1, 1, 99, "GBP"))

    def change(self, database, sql):
        with duckdb.connect(self.folder / f"{database}.duckdb") as db:
            db.execute(sql)

    def stock(self, *rows):
        values = ", ".join(f"('{s}', {p}, TIMESTAMP '2024-01-0{day}')" for s, p, day in rows)
        self.products = (
            "CREATE SCHEMA IF NOT EXISTS stock; CREATE OR REPLACE TABLE stock.products AS "
            f"FROM (VALUES {values}) AS t(sku, pence, changed_at)"
        )
        self.change("warehouse", self.products)

    def deliver(self, name, *rows):
        lines = [
            f"{id_},{who},a,{TODAY - timedelta(days=ago)} 10:00:00,{pence},{currency}\n"
            for id_, who, ago, pence, currency in rows
        ]
        header = "id,customer,sku,placed_at,pence,currency\n"
        (self.folder / f"files/{name}.csv").write_text(header + "".join(lines))

    def run(self, *arguments, status=0):
        command = [sys.executable, "-m", "lakehouse", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def build(self, *arguments, status=0):
        return json.loads(self.run("build", "--json", *arguments, status=status).stdout)

    def rows(self, sql, file=None):
        with duckdb.connect(file or self.home / "lakehouse.duckdb", read_only=True) as db:
            db.execute("SET TimeZone = 'UTC'")
            found = db.sql(sql)
            return found.columns, sorted(found.fetchall(), key=repr)

    def assert_equals_dbt(self):
        """Run dbt on a copy that keeps its own warehouse, as a snapshot needs."""
        skipped = shutil.ignore_patterns("warehouse.duckdb")
        shutil.rmtree(self.oracle / "files", ignore_errors=True)
        shutil.copytree(self.folder, self.oracle, dirs_exist_ok=True, ignore=skipped)
        with duckdb.connect(warehouse := self.oracle / "warehouse.duckdb") as db:
            db.execute(self.products)
        command = [DBT / "dbt", "build", "--full-refresh"]
        subprocess.run(command, cwd=self.oracle, env=self.environment, check=True)
        with chdir(self.oracle):
            for sql in [*(f"FROM {table}" for table in TABLES), CHECKED]:
                assert self.rows(sql) == self.rows(sql, warehouse), sql

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def day(ago):
    return str(TODAY - timedelta(days=ago))


def test_it_equals_dbt_through_late_changed_and_removed_data(shop):
    before = shop.contents()
    shop.build()
    assert shop.contents() == before
    shop.assert_equals_dbt()

    shop.deliver("late", (4, 2, 3, 500, "EUR"))  # a new column of by_currency, too
    shop.stock(("a", 110, 2), ("c", 300, 1))
    assert shop.build()["built"]["main_marts.daily"] == [day(3)]
    shop.assert_equals_dbt()

    (shop.folder / "files/second.csv").unlink()
    shop.stock(("a", 120, 1), ("b", 200, 1), ("c", 300, 1))
    shop.build()
    shop.assert_equals_dbt()

    shop.environment["LAKEHOUSE_DBT_PYTHON"] = "no-such-python"  # so dbt is not started
    assert shop.build()["release"] is None
    shop.run("verify", "--all")
    shop.run("reproduce", "main_marts.daily", "--release", "1")
    shop.run("check")


def test_a_failing_test_keeps_the_last_good_rows(shop):
    (shop.folder / "models/marts/by_currency.sql").unlink()
    shop.build()
    good = shop.rows("FROM main_marts.daily")
    shop.environment["LAKEHOUSE_DBT_PYTHON"] = "no-such-python"  # new rows need no compilation

    shop.deliver("third", (1, 1, 1, 100, "GBP"), (9, 1, 2, 100, "GBP"))  # 1 is on another day too
    assert shop.build(status=1)["held"].keys() == {"main_marts.fact_orders", "main_marts.daily"}
    assert shop.rows("FROM main_marts.daily") == good

    shop.deliver("third", (9, 7, 2, 100, "GBP"))  # one unknown customer only warns
    assert "relationships_orders_customer" in shop.run("build").stdout
    assert shop.rows("SELECT sum(orders) FROM main_marts.daily")[1] == [(4,)]

    shop.change("crm", "DELETE FROM customers WHERE id = 2")  # the other side of the test
    assert "main_marts.fact_orders" in shop.build(status=1)["held"]
    shop.change("crm", "INSERT INTO customers VALUES (2, '', '2021-01-01'), (7, '', '2021-01-01')")
    assert "relationships" not in shop.run("build").stdout

    shop.deliver("third", (9, 7, 2, 900_000, "GBP"))
    assert "no_huge_day" in shop.run("build", status=1).stdout
    shop.deliver("third", (9, 7, 400, 100, "GBP"))
    assert "outside the calendar" in shop.run("build", status=1).stdout


def test_what_cannot_be_honoured_is_listed_and_the_rest_is_built(shop):
    models = {
        "hooked": "{{ config(post_hook='delete from {{ this }} where n = 1') }} select 1 as n",
        "after_hooked": "from {{ ref('hooked') }}",
        "indexed": "{{ config(materialized='table', post_hook='analyze') }} select 1 as n",
        "lucky": "select random() as n",
        "tied": "select n, row_number() over (order by n * 0) as m from (select 9 - i from "
        "range(9) as t(i)) as t(n)",
        "raw": "{{ config(schema='raw', alias='odd name') }} from 'files/first.csv'",
    }
    for name, sql in models.items():
        (shop.folder / f"models/{name}.sql").write_text(sql)
    with (shop.folder / "dbt_project.yml").open("a") as settings:
        settings.write("on-run-end: [\"copy (select 1) to 'written.csv'\"]\n")

    said = shop.run("build", "--select", "+tag:finance indexed tied +raw").stderr

    for expected in (
        "hooked is not built: its hook `delete from",
        "after_hooked is not built: it reads hooked",
        "lucky is not built: its SQL uses random",
        "The hook `analyze` of indexed is not run",
        "(on-run-end) is not run",
        "orders is built as its full query, but its incremental form keeps each key",
    ):
        assert expected in said
    assert shop.rows('SELECT count(*) FROM main_raw."odd name"')[1] == [(2,)]
    found = json.loads(shop.run("verify", "--against-dbt", "--json", status=1).stdout)["models"]
    unequal = {each["node"].split(".")[-1] for each in found if each["outcome"] != "equal"}
    assert unequal - {"tied"} == {
        "hooked",
        "after_hooked",
        "lucky",
        "prices_by_time",
        "prices_by_check",
    }
    assert "differs" not in {each["outcome"] for each in found}
    assert not (shop.folder / "written.csv").exists()


def test_a_model_is_an_asset_with_its_owner_tests_and_lineage(shop, monkeypatch):
    import dagster as dg

    from lakehouse.cli.session import open_workspace
    from lakehouse.orchestration.definitions import definitions_for

    for name, value in (shop.environment | {"LAKEHOUSE_PROJECT": str(shop.folder)}).items():
        monkeypatch.setenv(name, value)
    workspace = open_workspace()
    graph = definitions_for(workspace).resolve_asset_graph()
    asset = graph.get(dg.AssetKey(["main_marts", "fact_orders"]))

    assert (asset.owners, asset.tags["finance"]) == (["books@example.com"], "")
    assert asset.description.startswith("Each order, in pounds.")
    assert "completeness" in {key.name for key in asset.check_keys}
    (read, *_) = asset.metadata["dagster/column_lineage"].deps_by_column["customer"]
    assert read.asset_key.path == ["main", "stg_orders"]
    assert workspace.project.tables["main_marts.daily"].contract.consumers == ("morning_report",)
    assert workspace.project.tables["till.orders"].contract.seconds("freshness") == 12 * 3600


def keep_only(shop, *names):
    """Remove the models, snapshots and tests apart from some."""
    for folder in ("models", "snapshots", "tests"):
        for path in (shop.folder / folder).rglob("*.*"):
            if path.name not in names:
                path.unlink()


def test_a_snapshot_goes_on_from_the_history_in_the_warehouse(shop):
    keep_only(shop, "sources.yml", "products.yml")

    def snapshot_with_dbt(folder):
        command = [DBT / "dbt", "snapshot"]
        subprocess.run(command, cwd=folder, env=shop.environment, check=True)

    snapshot_with_dbt(shop.folder)
    shop.stock(("a", 110, 2), ("b", 200, 1), ("c", 300, 1))
    snapshot_with_dbt(shop.folder)
    shop.stock(("a", 120, 3), ("c", 300, 1))
    shutil.copytree(shop.folder, shop.oracle)
    snapshot_with_dbt(shop.oracle)
    shop.build()
    shop.change("warehouse", "DROP TABLE prices_by_time; DROP TABLE prices_by_check")
    (shop.folder / "models/other.sql").write_text("select 1 as n")  # so that it is compiled again
    shop.build()

    for sql in ("FROM main.prices_by_time", CHECKED):
        assert len(shop.rows(sql)[1]) == 5
        assert shop.rows(sql) == shop.rows(sql, shop.oracle / "warehouse.duckdb")


def test_a_source_may_be_landed_files_or_a_silver_table(shop):
    keep_only(shop)
    files = {
        "lakehouse.yaml": f"start: {day(5)}",
        "bronze/orders.yaml": "columns: {id: int, day: date, sku: text}",
        "silver/orders.sql": "FROM bronze.orders",
        "silver/orders.yaml": "key: id",
        "gold/total.sql": "SELECT sum(pence) AS pence FROM main.sold",
        "models/sources.yml": "sources: [{name: silver, tables: [{name: orders}]},"
        " {name: raw, tables: [{name: prices}]}]",
        "models/sold.sql": "{{ config(event_time='day') }} select day, sum(pence) as pence from "
        "{{ source('silver', 'orders') }} join {{ source('raw', 'prices') }} using (sku) "
        "group by 1",
        "models/asks.sql": "{% if execute %} select {{ run_query('select count(*) from ' ~ "
        "ref('sold'))[0][0] }} as n {% else %} {{ ref('sold') }} {% endif %}",
        "../home/landing/prices/a.csv": "sku,pence\na,10\nb,25\n",
        "../home/landing/orders/1.csv": f"id,day,sku\n1,{day(3)},a\n2,{day(2)},a\n",
    }
    for name, text in files.items():
        (path := (shop.folder / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert "asks is not built: a macro reads rows" in shop.run("build").stderr
    (shop.home / "landing/orders/2.csv").write_text(f"id,day,sku\n1,{day(3)},b\n")

    assert shop.build()["built"]["main.sold"] == [day(3)]
    assert shop.rows("FROM gold.total")[1] == [(35,)]
    assert "1 of 1 table equal" in shop.run("verify", "--against-dbt", "-s", "sold").stdout
    shop.run("reproduce", "gold.total", "--release", "1")


def test_each_of_many_files_is_one_delivery(shop):
    keep_only(shop, "sources.yml", "stg_orders.sql")
    for n in range(120):
        shop.deliver(
            f"more-{n}", *((n * 10_000 + i, 1, 1, n, "GBP") for i in range(1 + n * 37 % 3000))
        )
    shop.build()

    expected = duckdb.sql(
        f"SELECT count(*), sum(pence) FROM '{shop.folder}/files/*.csv'"
    ).fetchall()
    assert shop.rows("SELECT count(*), sum(pence) FROM till.orders")[1] == expected

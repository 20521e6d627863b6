"""Incremental pulls from a real PostgreSQL and from SQLite."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import psycopg
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError, UsageError
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse_tests.lakes import schema
from lakehouse_tests.servers import free_port, postgresql

PASSWORD = "hunter2-correct-horse"
DATABASE = lh.Database(url_env="SHOP_URL", table="orders", cursor="updated_at", overlap="10m")


def orders(database=DATABASE, key="id"):
    columns = {"id": int, "amount": pl.Decimal(12, 3), "updated_at": datetime}
    return lh.Table(
        "silver.orders",
        schema=schema(day=date, id=int, amount=Decimal),
        key=key,
        inputs=[lh.Source("bronze.orders", columns=columns, database=database)],
        sql="SELECT updated_at::DATE AS day, id, amount FROM bronze.orders",
    )


project = lh.Project([orders()], start="2011-03-01", end="2011-03-10")


@pytest.fixture(scope="module")
def server(initdb):
    with postgresql(initdb, PASSWORD) as url:
        yield url


@pytest.fixture(params=[pytest.param("postgresql", marks=pytest.mark.server), "sqlite"])
def execute(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/shop.db"
        db = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
    else:
        url = request.getfixturevalue("server")
        db = psycopg.connect(url, autocommit=True)
    monkeypatch.setenv("SHOP_URL", url)
    with closing(db):
        db.execute("DROP TABLE IF EXISTS orders")
        db.execute("CREATE TABLE orders (id INT, amount NUMERIC(12, 3), updated_at TIMESTAMP)")
        db.execute(
            "INSERT INTO orders VALUES (1, 1.234, '2011-03-01 09:00'), (2, 2, '2011-03-02T09:00')"
        )
        yield db.execute


def amounts(lake):
    return {id_: float(amount) for id_, amount in lake.rows("SELECT id, amount FROM silver.orders")}


def pulls(lake):
    return [rows for (rows,) in lake.rows("SELECT rows FROM meta.deliveries ORDER BY delivery")]


def test_each_build_pulls_what_changed_and_what_committed_late(lake_for, execute):
    lake = lake_for(orders())
    lake.build()
    assert amounts(lake) == {1: 1.234, 2: 2}
    assert lake.build().release is None

    execute("INSERT INTO orders VALUES (3, 3, '2011-03-02 08:55')")
    lake.build()
    execute("UPDATE orders SET amount = 9, updated_at = '2011-03-04 09:00' WHERE id = 1")
    lake.build()

    assert amounts(lake) == {1: 9, 2: 2, 3: 3}
    assert pulls(lake) == [2, 2, 3]
    assert lake.build().release is None


def test_only_the_release_that_holds_a_pull_advances_the_cursor(lake_for, execute, monkeypatch):
    lake = lake_for(orders())
    assert "silver.orders" in lake.plan()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(ReleaseLog, "commit", lambda *_: 1 / 0)
        lake.build()
    lake.build()
    assert pulls(lake) == [2]


def test_a_row_dated_far_ahead_does_not_stall_the_cursor(lake_for, execute):
    execute("INSERT INTO orders VALUES (99, 1, '2099-01-01 00:00')")
    lake = lake_for(orders())
    lake.build()
    execute("INSERT INTO orders VALUES (3, 3, '2011-03-05 09:00')")
    lake.build()
    assert 3 in amounts(lake)
    assert lake.build().release is None


def test_a_number_can_be_the_cursor(lake_for, execute):
    lake = lake_for(orders(replace(DATABASE, cursor="id", overlap=0)))
    lake.build()
    execute("INSERT INTO orders VALUES (10, 5, '2011-03-01 09:00')")
    lake.build()
    assert amounts(lake)[10] == 5
    assert pulls(lake) == [2, 2]


@pytest.mark.parametrize("mistake", [{"table": "order"}, {"cursor": "updated"}, {"overlap": 5}])
def test_a_mistaken_declaration_is_a_usage_error(lake_for, execute, mistake):
    with pytest.raises(UsageError, match=r"bronze\.orders"):
        lake_for(orders(replace(DATABASE, **mistake))).build()


def test_a_table_that_reads_pulls_needs_a_key(lake_for):
    with pytest.raises(DeclarationError, match="Give it a key="):
        lake_for(orders(key=())).build()


def test_credentials_reach_no_output_and_no_file(lake_for, server):
    lake = lake_for(orders())
    with psycopg.connect(server, autocommit=True) as db:
        db.execute("DROP TABLE IF EXISTS orders")
        db.execute(
            "CREATE TABLE orders AS SELECT 1 AS id, 2 AS amount, '2011-03-01'::date AS updated_at"
        )
    urls = {
        server: (0, "Published release 1"),
        server.replace(PASSWORD, f"{PASSWORD}-wrong"): (3, "bronze.orders"),
        server.replace(PASSWORD, f"{PASSWORD}%zz"): (2, "the URL in SHOP_URL is not well formed"),
        f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/{PASSWORD}": (3, "bronze.orders"),
        f"mysql://me:{PASSWORD}@127.0.0.1/": (2, "set SHOP_URL to a postgresql://"),
    }
    for url, (status, message) in urls.items():
        ran = lake.cli("build", LAKEHOUSE_PROJECT=__name__, SHOP_URL=url)
        assert ran.status == status
        assert PASSWORD not in ran.out + ran.err
        assert message in ran.out + ran.err
    assert amounts(lake) == {1: 2}
    assert not [
        p for p in lake.home.rglob("*") if p.is_file() and PASSWORD.encode() in p.read_bytes()
    ]

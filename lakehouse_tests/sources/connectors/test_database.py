"""Incremental pulls from a real PostgreSQL and from SQLite."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import msgspec
import polars as pl
import psycopg
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError, UsageError
from lakehouse.operations.decisions import withdraw
from lakehouse.operations.resync import resync
from lakehouse.sources.connectors import connector_for
from lakehouse.sources.connectors.positions import Positions
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse_tests.lakes import at, schema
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


def notes(database=DATABASE, **columns):
    """A table of the orders' notes, which reads no time."""
    return lh.Table(
        "silver.notes",
        schema=schema(["note"], id=int, note=str),
        key="id",
        grain=None,
        inputs=[
            lh.Source(
                "bronze.orders", columns={"id": int, "note": str, **columns}, database=database
            )
        ],
        sql="SELECT id, note FROM bronze.orders",
    )


project = lh.Project([orders()], start="2011-03-01", end="2011-03-10", timezone="Europe/London")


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


def in_database(execute):
    return {id_: float(amount) for id_, amount in execute("SELECT id, amount FROM orders")}


def insert(execute, id_, moment):
    execute(f"INSERT INTO orders (id, amount, updated_at) VALUES ({id_}, {id_}, '{moment}')")


def command(lake, *arguments):
    return lake.cli(*arguments, LAKEHOUSE_PROJECT=__name__)


@pytest.mark.parametrize("name", ['"Sales"', '"Orders ""v1.2"""'])
def test_a_table_may_be_named_in_quotes(execute, lake_for, name):
    execute(f"CREATE TABLE {name} AS SELECT * FROM orders")
    execute("DELETE FROM orders")
    lake = lake_for(orders(replace(DATABASE, table=name)))
    lake.build()
    execute(f"DROP TABLE {name}")
    assert amounts(lake) == {1: 1.234, 2: 2}


only_postgresql = pytest.mark.parametrize(
    "execute", [pytest.param("postgresql", marks=pytest.mark.server)], indirect=True
)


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


@pytest.mark.parametrize(
    ("project_zone", "written_in", "declared"),
    [
        ("America/New_York", "America/New_York", None),
        ("Asia/Tokyo", "UTC", None),
        ("UTC", "America/Los_Angeles", "America/Los_Angeles"),
    ],
)
def test_a_row_dated_hours_ahead_hides_none(lake_for, execute, project_zone, written_in, declared):
    lake = lake_for(orders(replace(DATABASE, cursor_zone=declared)), timezone=project_zone)
    for id_, (hour, written) in enumerate([(9, 12), (10, 10), (13, 13)], start=3):
        lake.now = at(5, hour)
        insert(execute, id_, f"{at(5, written).astimezone(ZoneInfo(written_in)):%F %T}")
        lake.build()
        assert amounts(lake) == in_database(execute)
    assert lake.build().release is None


@only_postgresql
@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMPTZ"])
def test_the_servers_own_clock_and_zone_limit_the_cursor(lake_for, execute, monkeypatch, kind):
    execute(f"SET TimeZone = 'Pacific/Honolulu'; ALTER TABLE orders ALTER updated_at TYPE {kind}")
    execute("ALTER TABLE orders ADD note TEXT")
    monkeypatch.setenv("PGTZ", "Pacific/Honolulu")
    lake = lake_for(notes())
    lake.now = datetime.now(UTC) + timedelta(days=1)
    for id_, ahead in [(3, "5 hours"), (4, "0")]:
        execute(f"INSERT INTO orders VALUES ({id_}, 1, now() + '{ahead}')")
        lake.build()
    assert lake.rows("SELECT id FROM silver.notes ORDER BY id") == [(1,), (2,), (3,), (4,)]


def test_an_epoch_time_ahead_hides_no_row(lake_for, execute):
    execute("ALTER TABLE orders ADD note TEXT")
    execute("ALTER TABLE orders ADD changed BIGINT")
    lake = lake_for(notes(replace(DATABASE, cursor="changed", overlap=0), changed=datetime))
    for id_, hour in [(1, 14), (2, 9)]:
        lake.now, changed = at(5, 9), int(at(5, hour).timestamp()) * 1000
        execute(f"UPDATE orders SET note = 'new', changed = {changed} WHERE id = {id_}")
        lake.build()
    assert lake.rows("SELECT note FROM silver.notes") == [("new",), ("new",)]


def test_a_cursor_that_an_earlier_version_left_ahead_is_brought_back(lake_for, execute):
    lake = lake_for(orders())
    lake.now = at(5, 9)
    lake.build()
    (pull,) = lake.workspace.log.latest().table("bronze.orders").deliveries.values()
    cursor = msgspec.structs.replace(pull.cursor, value="2011-03-05T14:00:00", follows=None)
    insert(execute, 3, "2011-03-05 10:00")

    workspace = lake.workspace
    connector = connector_for(workspace.project.sources["bronze.orders"], workspace.settings)
    state, calendar = (
        [msgspec.structs.replace(pull, cursor=cursor)],
        workspace.calendar(workspace.log.latest()),
    )
    poll = connector.poll(state, workspace.log.store, replace(calendar, now=at(5, 11)), timedelta())
    assert [delivery.cursor.value for delivery in poll.deliveries] == ["2011-03-05T10:00:00"]


def test_the_hour_that_repeats_is_pulled_both_times(lake_for, execute):
    execute("DELETE FROM orders")
    lake = lake_for(orders(), start="2011-10-30", end="2011-10-30")
    for id_, clock in enumerate(["01:50", "01:05", "02:30"]):
        insert(execute, id_, f"2011-10-30 {clock}")
        lake.build()
        assert amounts(lake) == in_database(execute)
        assert lake.build().release is None


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("Europe/London", "2011-10-30T01:00Z"),
        ("Europe/London", "2011-03-27T01:00Z"),
        ("Australia/Lord_Howe", "2011-04-02T15:00Z"),
        ("America/Sao_Paulo", "2011-02-20T02:00Z"),
    ],
)
@pytest.mark.parametrize("overlap", [0, 10, 90])
def test_no_row_within_the_overlap_is_below_the_floor(name, change, overlap):
    zone, overlap = ZoneInfo(name), timedelta(minutes=overlap)
    moments = [datetime.fromisoformat(change) + timedelta(minutes=n) for n in range(-200, 200, 5)]
    clocks = {each: each.astimezone(zone).replace(tzinfo=None, fold=0) for each in moments}
    for seen in moments:
        lowest = min(clocks[later] for later in moments if later >= seen - overlap)
        assert Positions(overlap, [zone], seen).floor(clocks[seen]) <= lowest


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_an_unreadable_pull_leaves_the_cursor_where_it_was(lake_for, execute, is_withdrawn):
    execute("ALTER TABLE orders ADD note TEXT")
    lake = lake_for(notes())
    lake.build()
    for id_ in (3, 4, 5, 6):
        insert(execute, id_, f"2011-03-0{id_} 09:00")
    execute(f"UPDATE orders SET note = '{'x' * 18_000_000}' WHERE id = 4")
    failed = lake.build()
    assert not failed.passed
    assert "is over 16 MiB. Shorten its note" in " ".join(failed.notes)
    assert lake.build().release is None

    execute("UPDATE orders SET note = 'short' WHERE id = 4")
    if is_withdrawn:
        withdraw(lake.workspace, "pull-00000002.jsonl.gz", "too large")
    assert lake.build().passed
    assert sorted(lake.rows("FROM silver.notes")) == sorted(execute("SELECT id, note FROM orders"))


def test_the_rows_of_a_withdrawn_pull_are_pulled_again_though_others_followed(lake_for, execute):
    lake = lake_for(orders())
    for ids in ([], [3, 4], [5]):
        for id_ in ids:
            insert(execute, id_, f"2011-03-0{id_} 09:00")
        lake.build()
    withdraw(lake.workspace, "pull-00000002.jsonl.gz", "wrong")
    assert 3 not in amounts(lake)
    lake.build()
    assert amounts(lake) == in_database(execute)
    assert lake.build().release is None


@only_postgresql
@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
def test_a_time_that_python_cannot_hold_arrives_as_text(lake_for, execute, kind):
    execute(f"ALTER TABLE orders ALTER updated_at TYPE {kind}, ADD note {kind}")
    execute(f"ALTER TABLE orders ADD ends TIME DEFAULT '24:00', ADD many {kind}[]")
    lake = lake_for(notes())
    lake.build()
    for id_, moment in enumerate(["infinity", "-infinity", "12000-01-01"], start=3):
        execute(
            f"INSERT INTO orders VALUES ({id_}, 1, '{moment}', '{moment}', DEFAULT, '{{{moment}}}')"
        )
    lake.build()
    execute("INSERT INTO orders VALUES (6, 1, '2011-03-05', '0044-03-15 BC')")
    lake.build()

    execute("SET TimeZone = 'UTC'")
    assert sorted(lake.rows("FROM silver.notes")) == sorted(
        execute("SELECT id, note::TEXT FROM orders")
    )
    assert lake.build().release is None


@only_postgresql
@pytest.mark.parametrize(("nulls", "quarantined"), [((), 1), (["infinity"], 0)])
def test_infinity_is_quarantined_unless_it_means_no_value(lake_for, execute, nulls, quarantined):
    execute("ALTER TABLE orders ADD note TEXT, ADD ends TIMESTAMPTZ")
    execute("INSERT INTO orders (id) SELECT generate_series(3, 30)")
    execute("UPDATE orders SET ends = 'infinity' WHERE id = 1")
    table = notes(ends=lh.Column(datetime, nulls=nulls))
    lake = lake_for(replace(table, sql=f"{table.sql} WHERE ends IS NULL"))
    assert lake.build().passed
    assert lake.value("SELECT count(*) FROM meta.quarantine") == quarantined
    assert lake.value("SELECT count(*) FROM silver.notes") == 30 - quarantined


@pytest.fixture(params=[pytest.param("SQL_ASCII", marks=pytest.mark.server), "sqlite"])
def unchecked_text(request, tmp_path, monkeypatch):
    """The table `café`, with Zoë in UTF-8 and then in Windows-1252."""
    if request.param == "sqlite":
        url, text = f"sqlite:///{tmp_path}/shop.db", "CAST(x'{}' AS TEXT)"
        db = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
    else:
        server, text = request.getfixturevalue("server"), "convert_from('\\x{}', 'SQL_ASCII')"
        with psycopg.connect(server, autocommit=True) as db:
            db.execute("DROP DATABASE IF EXISTS old")
            db.execute("CREATE DATABASE old ENCODING 'SQL_ASCII' TEMPLATE template0")
        url = f"{server.rpartition('/')[0]}/old"
        db = psycopg.connect(url, autocommit=True, client_encoding="UTF8")
    with closing(db):
        db.execute('CREATE TABLE "café" (id INT, note TEXT, "été" JSON, updated_at TIMESTAMP)')
        for id_, encoding in enumerate(["utf-8", "cp1252"], start=1):
            note = text.format("Zoë".encode(encoding).hex())
            db.execute(f"""INSERT INTO "café" VALUES ({id_}, {note}, '["é"]', '2011-03-01')""")
    monkeypatch.setenv("SHOP_URL", url)


def test_text_that_is_not_utf8_is_rejected_until_its_encoding_is_set(lake_for, unchecked_text):
    lake = lake_for(notes(replace(DATABASE, table="café")))
    assert "Set the Database's encoding=, withdraw this pull" in " ".join(lake.build().notes)
    assert lake.rows("SELECT note, été FROM bronze.orders WHERE id = '1'") == [("Zoë", '["é"]')]

    lake.declare(notes(replace(DATABASE, table="café", encoding="cp1252")))
    withdraw(lake.workspace, "pull-00000001.jsonl.gz", "not UTF-8")
    assert lake.build().passed
    assert sorted(lake.rows("FROM silver.notes")) == [(1, "Zoë"), (2, "Zoë")]


def test_a_locked_table_is_an_outage_and_loses_nothing(lake_for, execute, request):
    lake = lake_for(orders(replace(DATABASE, lock_timeout=timedelta(milliseconds=50))))
    is_sqlite = request.node.callspec.id == "sqlite"
    execute("BEGIN EXCLUSIVE" if is_sqlite else "BEGIN; LOCK TABLE orders")
    (outage,) = lake.build().outages
    assert "orders is locked. Build again once it is free" in outage
    execute("COMMIT")
    lake.build()
    assert amounts(lake) == in_database(execute)


@only_postgresql
def test_a_pull_has_time_limits_unless_the_server_sets_its_own(lake_for, execute, monkeypatch):
    execute("""
        CREATE OR REPLACE VIEW limits AS SELECT 1 AS id, NULL::DATE AS updated_at,
        current_setting('lock_timeout') || ' ' || current_setting('statement_timeout') AS note
    """)
    lake = lake_for(notes(replace(DATABASE, table="limits")))
    for options, limits in [
        ("", "15s 1h"),
        ("-c lock_timeout=2s -c statement_timeout=3h", "2s 3h"),
    ]:
        monkeypatch.setenv("PGOPTIONS", options)
        lake.build()
        assert lake.value("SELECT note FROM silver.notes") == limits


def test_a_resync_reports_and_publishes_what_the_cursor_missed(lake_for, execute):
    lake = lake_for(orders())
    insert(execute, 3, "2011-03-03 09:00")
    lake.build()
    execute("UPDATE orders SET amount = 7.125 WHERE id = 1")
    insert(execute, 4, "2011-03-02 12:00")
    assert lake.build().release is None
    insert(execute, 5, "2011-03-05 09:00")  # new, and so not missed
    execute("ALTER TABLE orders ADD undeclared INT DEFAULT 1")

    result, found = resync(lake.workspace, "orders")

    assert result.passed
    assert (found.pulled, found.missed) == (5, 2)
    assert [row["id"] for row in found.samples] == ["1", "4"]
    assert amounts(lake) == in_database(execute)
    assert lake.build().release is None
    ran = command(lake, "resync", "bronze.orders")
    assert "The cursor had missed 0 rows." in ran.out
    assert pulls(lake) == [3, 5]


def test_a_resync_brings_back_a_cursor_that_a_stray_number_moved(lake_for, execute):
    lake = lake_for(orders(replace(DATABASE, cursor="id", overlap=0)))
    insert(execute, 999, "2011-03-03 09:00")
    lake.build()
    execute("UPDATE orders SET id = 3 WHERE id = 999")
    assert resync(lake.workspace, "orders")[1].missed == 1
    insert(execute, 4, "2011-03-03 09:00")
    lake.build()
    assert 4 in amounts(lake)


def test_a_resync_needs_a_database_that_answers(lake_for, shop, monkeypatch, tmp_path):
    with pytest.raises(UsageError, match="reads files, so it has no cursor"):
        resync(shop.workspace, "sales")
    monkeypatch.setenv("SHOP_URL", f"sqlite:///{tmp_path}/absent.db")
    ran = command(lake_for(orders()), "resync", "orders")
    assert ran.status == 3
    assert "missed" not in ran.out


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"cursor_zone": "Mars"}, "not a valid time zone"),
        ({"cursor_zone": "UTC", "overlap": 5}, "cursor_zone is for a time"),
        ({"encoding": "hex"}, "not a valid encoding"),
        ({"lock_timeout": "0s"}, "must be above zero"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(mistake, message):
    with pytest.raises(DeclarationError, match=message):
        replace(DATABASE, **mistake)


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

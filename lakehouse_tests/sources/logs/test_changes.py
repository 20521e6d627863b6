"""A database's changes, on real servers. The oracle is the source table."""

import random
import re
import shlex
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from threading import Event, Thread

import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError
from lakehouse_tests.operations.erasure.people import forget
from lakehouse_tests.sources.logs.clients import Database, changes_of, copy_of
from lakehouse_tests.sources.logs.servers import PASSWORD

ITEMS = "CREATE TABLE items (id int PRIMARY KEY, n int, note text, day date)"
SOURCE = changes_of("items", id=int, n=int, note=str, day=date)


def assert_equal(lake, database, table="items", columns="id, n, note, day"):
    result = lake.build()
    assert result.passed, result.problems
    assert not result.outages
    expected = database.run(f"SELECT {columns} FROM {table} ORDER BY id")
    assert lake.rows(f"SELECT {columns} FROM silver.{table} ORDER BY id") == expected
    return result


def insert(*keys, n=0, note="a"):
    rows = (f"({key}, {n}, '{note}', '2011-03-01')" for key in keys)
    return f"INSERT INTO items VALUES {', '.join(rows)}"


def any_change(chance, free):
    some, day = f"WHERE id % 5 = {chance.randrange(5)}", f"'2011-03-0{chance.randint(1, 4)}'"
    return chance.choices(
        [
            insert(next(free), next(free), n=chance.randrange(9)),
            f"UPDATE items SET n = n + 1, note = NULL {some}",
            f"UPDATE items SET day = {day}, note = '' {some}",
            f"UPDATE items SET id = -id {some}",
            f"DELETE FROM items {some}",
            "TRUNCATE items",
        ],
        [12, 4, 4, 3, 2, 1],
    )[0]


@pytest.mark.parametrize("partition_by", [None, "day"])
def test_a_keyed_table_equals_the_source_table(database, live_lake, partition_by):
    chance, free = random.Random(2), iter(range(10, 999))
    database.run(ITEMS, insert(1, 2, 3))
    lake = live_lake(copy_of(SOURCE, key="id", partition_by=partition_by))
    for _ in range(8):
        assert_equal(lake, database)
        database.run(*(any_change(chance, free) for _ in range(chance.randint(1, 12))))
    assert_equal(lake, database)
    assert lake.build().release is None
    assert lake.check().passed()
    assert lake.cli_of_project("verify", "--all").status == 0


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param("postgres", 'public."Items"', marks=pytest.mark.server),
        pytest.param("maria", "`Items`", marks=pytest.mark.server),
    ],
)
def test_a_table_may_be_named_in_quotes(request, live_lake, kind, name):
    database = request.getfixturevalue(kind)
    database.run(ITEMS.replace("items", name), insert(1).replace("items", name))
    source = replace(SOURCE, changes=lh.Changes(url_env="SHOP", table=name))
    lake = live_lake(copy_of(source, key="id"))
    lake.build()
    database.run(insert(2).replace("items", name))
    lake.build()
    assert lake.rows("SELECT id FROM silver.items ORDER BY id") == [(1,), (2,)]


def test_a_row_that_stops_passing_the_filter_goes(database, live_lake):
    database.run(ITEMS, insert(1, 2))
    lake = live_lake(
        copy_of(SOURCE, key="id", sql="SELECT id, n, note, day FROM bronze.items WHERE n = 0")
    )
    lake.build()
    database.run("UPDATE items SET n = 1 WHERE id = 1")
    lake.build()
    assert lake.rows("SELECT id FROM silver.items") == [(2,)]


def test_a_history_has_every_version(database, live_lake):
    database.run(ITEMS, insert(1))
    lake = live_lake(copy_of(SOURCE, key="id", history=lh.History()))
    lake.build()
    database.run(*(f"UPDATE items SET n = {n}" for n in (1, 2)), "UPDATE items SET id = 2")
    lake.build()
    database.run("TRUNCATE items", insert(3, 4), "DELETE FROM items WHERE id = 4")
    assert lake.build().passed
    versions = lake.rows("SELECT id, n, is_current FROM silver.items ORDER BY valid_from, id")
    ended = [(1, 0, False), (1, 1, False), (1, 2, False), (2, 2, False)]
    assert versions == [*ended, (3, 0, True), (4, 0, False)]
    assert lake.cli_of_project("verify", "--all").status == 0


def test_an_added_column_has_its_default_in_the_old_rows(database, live_lake):
    database.run(ITEMS, insert(1, 2))
    lake = live_lake(copy_of(SOURCE, key="id"))
    lake.build()
    database.run(insert(3), "ALTER TABLE items ADD size int DEFAULT 7")
    database.run("UPDATE items SET size = 8 WHERE id = 1", "DELETE FROM items WHERE id = 2")
    assert "was altered, so it is copied again" in "".join(assert_equal(lake, database).notes)
    lake.declare(copy_of(replace(SOURCE, columns={**SOURCE.columns, "size": int}), key="id"))
    assert_equal(lake, database, columns="id, size")


def test_no_release_has_part_of_a_transaction_while_writes_go_on(database, live_lake):
    for table in ("a", "b"):
        database.run(f"CREATE TABLE {table} (id int PRIMARY KEY, n int)")
        database.run(f"INSERT INTO {table} VALUES (0, 0)")
    tables = [copy_of(changes_of(table, id=int, n=int), key="id") for table in "ab"]
    lake, stop = live_lake(*tables), Event()

    def write():
        with closing(Database(database.server, database.name)) as db:
            for key in range(1, 10**6):
                db.run("BEGIN", f"INSERT INTO a VALUES ({key}, 1)", "UPDATE b SET n = n + 1")
                db.run("COMMIT" if key % 5 else "ROLLBACK")
                if stop.wait(0.002):
                    return

    (writer := Thread(target=write)).start()
    try:
        for select in [(), ("+silver.a",), ("bronze.b",), ()]:
            assert lake.build(*select).release
            assert lake.value("SELECT sum(n) FROM silver.a") == lake.value("SELECT n FROM silver.b")
    finally:
        stop.set()
        writer.join()
    assert_equal(lake, database, "a", "id, n")
    assert lake.value("SELECT count(*) - count(DISTINCT id) FROM bronze.a") == 0


@pytest.mark.parametrize(
    ("failing", "way_out"), [("a", "correct"), ("b", "correct"), ("b", "approve")]
)
def test_a_held_table_holds_the_rest_of_its_transactions(postgres, live_lake, failing, way_out):
    postgres.run(*(f"CREATE TABLE {table} (id int PRIMARY KEY, n int)" for table in "ab"))
    tables = {table: copy_of(changes_of(table, id=int, n=int), key="id") for table in "ab"}
    small = pa.DataFrameSchema(tables[failing].schema.columns, checks=pa.Check(is_small))
    tables[failing] = replace(tables[failing], schema=small)
    total = lh.Table("gold.total", sql="SELECT sum(n) AS n FROM silver.a")
    lake = live_lake(tables["a"], total, tables["b"])

    def totals_after(sql):
        postgres.run("BEGIN", *map(sql.format, "ab"), "COMMIT")
        lake.build()
        return {
            lake.value(f"SELECT sum(n) FROM {t}") for t in ("silver.a", "silver.b", "gold.total")
        }

    assert totals_after("INSERT INTO {} VALUES (1, 1)") == {1}
    assert totals_after("INSERT INTO {} VALUES (2, 100)") == {1}
    assert lake.build().release is None
    (problem,) = lake.cli_of_project("status", "--json").json["problems"]
    assert problem["table"] == f"silver.{failing}"
    if way_out == "approve":
        assert lake.cli_of_project(*shlex.split(problem["command"])[1:]).status == 0
        assert lake.value("SELECT sum(n) FROM silver.a") == lake.value(
            "SELECT sum(n) FROM silver.b"
        )
        assert totals_after("SELECT 1") == {101}
    else:
        assert totals_after("UPDATE {} SET n = 2") == {4}
    assert lake.check().passed()


def is_small(data):
    return data.lazyframe.select(pl.sum("n") < 100)


def test_a_transaction_that_commits_late_is_not_missed(database, live_lake):
    database.run(ITEMS)
    lake = live_lake(copy_of(SOURCE, key="id"))
    lake.build()
    with database.transaction() as slow:
        slow.run(insert(1))
        database.run(insert(2))
        assert_equal(lake, database)
    assert_equal(lake, database)


def test_a_copy_and_a_change_give_the_same_values(database, live_lake):
    instant, real = ("timestamptz", "real") if database.is_postgresql else ("timestamp(6)", "float")
    columns = f"price numeric(30, 10), at {instant}, ok boolean, x double precision, y {real}"
    database.run(f"CREATE TABLE t (id bigint PRIMARY KEY, {columns}, note text)")
    database.run("SET TIME ZONE 'UTC'" if database.is_postgresql else "SET time_zone = '+00:00'")
    note = ' NULL, "é😀"\n'
    values = (
        f"12345678901234567890.0123456789, '2011-03-01 01:02:03.000004', true, 0.1, 0.1, '{note}'"
    )
    kinds = {"price": pl.Decimal(30, 10), "at": pl.Datetime("us", "UTC"), "ok": bool}
    source = changes_of("t", id=int, **kinds, x=float, y=float, note=str)
    lake = live_lake(copy_of(source, key="id"))
    for key in (2**62, 2**62 + 1):
        database.run(f"INSERT INTO t VALUES ({key}, {values})")
        lake.build()
    assert not lake.rows("SELECT reason FROM meta.quarantine")
    moment = datetime(2011, 3, 1, 1, 2, 3, 4, UTC)
    row = (Decimal("12345678901234567890.0123456789"), moment, True, 0.1, 0.1, note)
    assert lake.rows("FROM silver.t ORDER BY id") == [(2**62, *row), (2**62 + 1, *row)]


def test_resync_recovers_from_a_lost_log_with_its_deletes(database, live_lake):
    database.run(ITEMS, insert(1, 2))
    lake = live_lake(copy_of(SOURCE, key="id"))
    lake.build()
    database.run("DELETE FROM items WHERE id = 1", insert(3))
    if database.is_postgresql:
        assert lake.cli_of_project("slot", "items", "--drop", "--json").json["dropped"]
    else:
        purge_binlog(database)
    for _ in range(2):
        (outage,) = lake.build().outages
        assert "has been dropped" in outage or "has been purged" in outage
        assert "lakehouse resync bronze.items" in outage
    assert lake.cli_of_project("resync", "items").status == 0
    database.run(insert(4))
    assert_equal(lake, database)


def purge_binlog(database):
    before = database.run("SHOW MASTER STATUS")[0][0]
    if database.run("SHOW VARIABLES LIKE 'slave_connections_needed_for_purge'"):
        database.run("SET GLOBAL slave_connections_needed_for_purge = 0")
    while any(name == before for name, *_ in database.run("SHOW BINARY LOGS")):
        database.run("FLUSH BINARY LOGS")
        database.run(f"PURGE BINARY LOGS TO '{database.run('SHOW MASTER STATUS')[0][0]}'")


def test_doctor_gives_the_sql_for_each_missing_grant(database, live_lake, monkeypatch):
    user = f"u{database.name[:9]}"
    if database.is_postgresql:
        database.run("DROP PUBLICATION lakehouse", f"CREATE USER {user} PASSWORD '{PASSWORD}'")
    else:
        database.run(f"CREATE USER {user}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")
        database.run(f"GRANT CREATE VIEW ON {database.name}.* TO {user}@'127.0.0.1'")
    database.run(ITEMS, insert(1))
    monkeypatch.setenv("SHOP", database.server.url(database.name, user))
    lake = live_lake(copy_of(SOURCE, key="id"))
    probe = lake.cli_of_project("doctor", "--json").json["probes"][0]
    assert (probe["ok"], PASSWORD in probe["detail"]) == (False, False)
    database.run(*re.findall(r"(?i)run `(.*?);`", probe["detail"]))
    assert_equal(lake, database)


def test_a_declared_column_that_the_table_lacks_is_named(database, live_lake):
    database.run(ITEMS)
    (outage,) = live_lake(changes_of("items", id=int, notes=str)).build().outages
    assert "has no column notes" in outage


def test_a_publication_that_the_server_lacks_is_refused(database, live_lake):
    database.run(ITEMS)
    source = replace(SOURCE, changes=replace(SOURCE.changes, publication="other"))
    (outage,) = live_lake(copy_of(source, key="id")).build().outages
    assert "publication" in outage


def test_changes_need_a_key(lake_for):
    with pytest.raises(DeclarationError, match="Give it a key="):
        lake_for(copy_of(SOURCE)).build()


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_large_value_that_an_update_leaves_out_is_kept(postgres, live_lake, identity):
    large = random.Random(1).randbytes(20_000).hex()
    postgres.run(ITEMS, f"ALTER TABLE items REPLICA IDENTITY {identity}", insert(1, note=large))
    lake = live_lake(copy_of(SOURCE, key="id"))
    lake.build()
    postgres.run("UPDATE items SET n = 1", insert(2, note=large[::-1]), "UPDATE items SET n = 2")
    assert_equal(lake, postgres)
    postgres.run("UPDATE items SET id = id + 10", "UPDATE items SET n = 3")
    assert_equal(lake, postgres)


def test_the_slot_moves_only_after_a_release_and_also_when_idle(postgres, live_lake):
    postgres.run(ITEMS, "CREATE TABLE other (n int)")
    lake = live_lake(copy_of(SOURCE, key="id"))
    slots = "FROM pg_replication_slots WHERE database = current_database()"

    def place():
        return postgres.run(f"SELECT confirmed_flush_lsn - '0/0' {slots}")

    assert lake.plan()
    assert not place()
    lake.build()
    before = place()
    postgres.run(insert(1))
    lake.build(candidate="trial")
    (lag,) = lake.cli_of_project("status", "--json").json["logs"]
    assert (lag["messages"], lag["held_bytes"] > 0, place()) == (1, True, before)
    assert_equal(lake, postgres)
    assert (after := place()) > before
    postgres.run("INSERT INTO other SELECT generate_series(1, 1000)")
    assert lake.build().release is None
    assert place() > after
    postgres.run(insert(2))
    assert_equal(lake, postgres)


def test_a_slot_that_holds_much_log_raises_an_alert(postgres, live_lake, monkeypatch):
    postgres.run(ITEMS)
    lake = live_lake(copy_of(SOURCE, key="id"))
    lake.build()
    postgres.run(insert(1))
    monkeypatch.setattr("lakehouse.monitoring.alerts._MOST_HELD", 1)
    (alert,) = lake.cli_of_project("monitor", "--json").json["firing"]
    assert "its replication slot holds back" in alert["summary"]


def test_a_slot_that_another_reader_has_moved_is_a_gap(postgres, live_lake):
    postgres.run(ITEMS)
    lake = live_lake(copy_of(SOURCE, key="id"))
    lake.build()
    name = lake.cli_of_project("slot", "items", "--json").json["name"]
    postgres.run(insert(1), f"SELECT pg_replication_slot_advance('{name}', pg_current_wal_lsn())")
    assert "has been moved past the lake" in lake.build().outages[0]


def test_a_partitioned_table_with_arrays_and_a_key_of_two_columns(postgres, live_lake):
    postgres.run(
        "ALTER PUBLICATION lakehouse SET (publish_via_partition_root = true)",
        "CREATE TABLE t (id int, n int, tags text[], PRIMARY KEY (id, n)) PARTITION BY LIST (n)",
        *(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES IN ({n})" for n in (0, 1)),
        """INSERT INTO t VALUES (1, 0, ARRAY['a,"b', NULL, 'NULL']), (2, 1, '{}')""",
    )
    lake = live_lake(copy_of(changes_of("t", id=int, n=int, tags=list[str]), key=("id", "n")))
    for change in ("UPDATE t SET n = 1 - n", "TRUNCATE t0", "DROP TABLE t1", "SELECT 1"):
        assert_equal(lake, postgres, "t", "id, n, tags")
        postgres.run(change)


def test_a_change_that_the_binlog_has_as_a_statement_is_not_missed(maria, live_lake):
    maria.run(ITEMS, insert(1))
    lake = live_lake(copy_of(SOURCE, key="id"))
    lake.build()
    maria.run("FLUSH BINARY LOGS", insert(2), "FLUSH BINARY LOGS")
    assert_equal(lake, maria)
    maria.run("SET binlog_format = 'STATEMENT'", "UPDATE items SET n = 5")
    assert_equal(lake, maria)
    maria.run("SET binlog_format = 'ROW', binlog_row_image = 'MINIMAL'", "UPDATE items SET n = 6")
    assert_equal(lake, maria)


def test_mariadbs_own_types_are_alike_in_a_copy_and_a_change(maria, live_lake):
    values = {
        "bigint unsigned": "18446744073709551615",
        "tinyint": "-128",
        "enum('a', 'b')": "'b'",
        "set('x', 'y')": "'y,x'",
        "bit(9)": "b'100000001'",
        "binary(3)": "'a'",
        "blob": "x'00ff'",
        "year": "2011",
        "time(3)": "'01:02:03.5'",
        "datetime": "'0000-00-00'",
        "json": """'{"a": [1, "é"]}'""",
        "varchar(9) CHARACTER SET latin1": "'é€'",
        "decimal(9, 3)": "-0.010",
    }
    names = [f"c{n}" for n in range(len(values))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, values, strict=True))
    maria.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns})", "SET sql_mode = ''")
    lake = live_lake(copy_of(changes_of("t", id=int, **dict.fromkeys(names, str)), key="id"))
    for key in (1, 2):
        maria.run(f"INSERT INTO t VALUES ({key}, {', '.join(values.values())})")
        assert not lake.build().notes
    copied, changed = lake.rows("SELECT * EXCLUDE id FROM silver.t ORDER BY id")
    assert copied == changed
    assert copied[:5] == ("18446744073709551615", "-128", "b", "x,y", "257")


def test_erasing_a_rows_owner_does_not_undo_its_delete(database, live_lake):
    whole = ["ALTER TABLE items REPLICA IDENTITY FULL"] * database.is_postgresql
    database.run(ITEMS, *whole, insert(1, 2, 3))
    lake = live_lake(copy_of(replace(SOURCE, subjects={"customer": "n"}), key="id"))
    for key in (1, 2):
        lake.build()
        database.run(
            f"UPDATE items SET n = 987654 WHERE id = {key}", "DELETE FROM items WHERE n > 0"
        )
        lake.build()
        forget(lake, "987654")
        assert_equal(lake, database)


@pytest.mark.parametrize(
    ("server", "statements", "problem"),
    [
        ("postgres", [ITEMS.replace("KEY", "KEY DEFERRABLE")], "it is deferrable"),
        ("postgres", [ITEMS, "CREATE TABLE more () INHERITS (items)"], "that inherit from it"),
        ("maria", [f"{ITEMS} WITH SYSTEM VERSIONING"], "mixes items with its history"),
        ("maria", [ITEMS.replace("text", "text CHARSET utf16")], "has no column note"),
        ("maria", [ITEMS.replace("text", "enum('é') CHARSET latin1")], "has no column note"),
    ],
)
@pytest.mark.server
def test_a_table_that_its_log_would_get_wrong_is_refused(
    request, live_lake, server, statements, problem
):
    request.getfixturevalue(server).run(*statements)
    assert problem in live_lake(copy_of(SOURCE, key="id")).build().outages[0]


def test_an_alteration_that_is_undone_between_builds_is_not_missed(postgres, live_lake):
    postgres.run(ITEMS.replace("n int", "n int NOT NULL CONSTRAINT other UNIQUE"), insert(1))
    lake = live_lake(copy_of(SOURCE, key="id"))
    for there, change, back in (
        ("SET UNLOGGED", insert(2, n=2), "SET LOGGED"),
        (
            "REPLICA IDENTITY USING INDEX other",
            "UPDATE items SET id = -id",
            "REPLICA IDENTITY DEFAULT",
        ),
    ):
        lake.build()
        postgres.run(f"ALTER TABLE items {there}", change, f"ALTER TABLE items {back}")
        assert_equal(lake, postgres)


def test_a_negative_time_with_a_fraction_is_as_a_copy_has_it(maria, live_lake):
    maria.run("CREATE TABLE items (id int PRIMARY KEY, a time(2), b time(6))")
    lake = live_lake(copy_of(changes_of("items", id=int, a=str, b=str), key="id"))
    for key, value in enumerate(["-00:00:01.25", "-00:00:00.25", "-00:00:00.000001", "-10:00:00"]):
        lake.build()
        maria.run(f"INSERT INTO items VALUES ({key}, '{value}', '{value}')")
        lake.build()
        followed = lake.rows("FROM silver.items ORDER BY id")
        lake.cli_of_project("resync", "items")
        assert lake.rows("FROM silver.items ORDER BY id") == followed


def test_doctor_sees_that_the_slot_is_gone(postgres, live_lake):
    postgres.run(ITEMS, insert(1))
    (lake := live_lake(copy_of(SOURCE, key="id"))).build()
    lake.cli_of_project("slot", "items", "--drop")
    probe = lake.cli_of_project("doctor", "--json").json["probes"][0]
    assert (probe["ok"], "has been dropped" in probe["detail"]) == (False, True)

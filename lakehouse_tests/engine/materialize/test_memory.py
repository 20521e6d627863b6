"""Work that outgrows LAKEHOUSE_MEMORY, tried with a setting so small that a batch is 150 rows."""

import errno
import io
from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import duckdb
import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.engine.compile import feed
from lakehouse.engine.runtime import resources
from lakehouse.errors import MemoryLimitError, StorageError
from lakehouse.operations.decisions import approve
from lakehouse.operations.verify import verify
from lakehouse.reporting.diff import OldAndNew, diff
from lakehouse.storage.data import spill
from lakehouse.storage.io.connection import Connection
from lakehouse_tests.lakes import Lake, schema

TINY = 600_000
TYPES = {"id": int, "day": date, "amount": int, "note": str}
SOURCE = lh.Source("bronze.events", columns=TYPES, cadence=None)
POSITIVE = {**TYPES, "amount": pa.Column(int, pa.Check.ge(0))}
EVENTS = lh.Table(
    "silver.events",
    schema=schema(**POSITIVE),
    inputs=[SOURCE],
    sql="SELECT id, day, amount, note FROM bronze.events",
    key="id",
    contract=lh.Contract(max_invalid=0.5),
)
ROWS = [(n, date(2011, 3, 1 + n % 10 // 8), n % 7, f"note {n % 300}") for n in range(1200)]
EVERY_ROW = "SELECT id, day, amount, note FROM silver.events"


def gold(sql=EVERY_ROW, types=POSITIVE, **options):
    return lh.Table("gold.out", schema=schema(**types), inputs=[EVENTS], sql=sql, **options)


def deliver(lake, day, rows):
    lake.land(
        f"events/2011-03-{day:02d}.csv", ",".join(TYPES), *(",".join(map(str, r)) for r in rows)
    )


def lake_of(home, table, memory=TINY, rows=ROWS):
    lake = Lake.of(home, [table], end="2011-03-04")
    lake.configure(memory=memory)
    deliver(lake, 2, rows)
    return lake


def tiny_and_roomy(tmp_path, table):
    return lake_of(tmp_path / "tiny", table), lake_of(tmp_path / "roomy", table, 2**30)


def by_duckdb(sql):
    db = duckdb.connect()
    db.register("events", pl.DataFrame(ROWS, schema=list(TYPES), orient="row"))
    return sorted(db.sql(sql.replace("silver.", "")).fetchall())


@pytest.mark.parametrize(
    ("sql", "options"),
    [
        (EVERY_ROW, {"grain": None}),
        ("SELECT id, day, sum(amount) OVER () AS amount, note FROM silver.events", {}),
        (f"SELECT e.* FROM ({EVERY_ROW}) AS e, range(9) WHERE id < 100", {}),
    ],
    ids=["unpartitioned", "whole read", "more rows than it reads"],
)
def test_a_large_result_is_written_in_pieces(tmp_path, sql, options):
    tiny, roomy = tiny_and_roomy(tmp_path, gold(sql, **options))
    assert tiny.build().passed
    assert roomy.build().passed

    assert sorted(tiny.delta("gold.out").rows()) == by_duckdb(sql)
    assert max(map(len, tiny.files("gold.out").values())) > 1
    assert tiny.digests() == roomy.digests()
    for table in (EVENTS.name, "gold.out"):
        for one, other in zip(
            *(k.state(table).filled.values() for k in (tiny, roomy)), strict=True
        ):
            assert one.digest != one.digest_of(["note"]) == other.digest_of(["note"])
    assert tiny.check().passed()
    assert verify(tiny.workspace, tiny.scope(), None, seed=0).passed


def test_wide_rows_make_smaller_batches(tmp_path):
    wide = [(n, day, amount, note * 500) for n, day, amount, note in ROWS[:100]]
    lake = lake_of(tmp_path, gold(grain=None), rows=wide)
    lake.build()
    assert sorted(lake.delta("gold.out").rows()) == wide
    assert max(file.rows for file in lake.files("gold.out")["all"]) < 20


def test_a_result_that_is_dropped_midway_leaves_the_connection_usable(tmp_path):
    lake = Lake.of(tmp_path, [gold("SELECT e.* FROM silver.events AS e, range(9000)")])
    query = lake.workspace.tables.model("gold.out").query
    inputs = {"silver.events": pl.DataFrame(ROWS, schema=list(TYPES), orient="row")}
    with Connection("UTC") as db:
        stream = query.stream(inputs, db, SimpleNamespace(batch_bytes=TINY))
        next(stream)
        stream.close()
        assert db.rows("SELECT 1") == [(1,)]


@pytest.mark.parametrize(
    ("sql", "options", "reason"),
    [
        (EVERY_ROW.replace("amount", "amount - 1 AS amount"), {}, "172 of 1,200 rows are invalid"),
        (EVERY_ROW.replace("id", "id % 1000 AS id"), {"key": "id"}, "id: is not unique (400)"),
        (EVERY_ROW.replace("id", "if(id < 1199, id, note::INT) AS id"), {}, "Conversion Error"),
    ],
)
def test_a_large_partition_is_held_as_a_small_one_is(tmp_path, sql, options, reason):
    lakes = tiny_and_roomy(tmp_path, gold(sql, grain=None, **options))
    for lake in lakes:
        assert reason in lake.build().held_because["gold.out"]["all"]
    tiny, roomy = (lake.state("gold.out").partitions["all"].hold.verdicts for lake in lakes)
    assert [(v.counts, len(v.samples)) for v in tiny] == [(v.counts, len(v.samples)) for v in roomy]


def test_a_large_partitions_invalid_rows_are_published_once_approved(tmp_path):
    sql = EVERY_ROW.replace("amount", "amount - 1 AS amount")
    lake = lake_of(tmp_path, gold(sql, grain=None))
    lake.build()
    approve(lake.workspace, "gold.out", "all", "known")
    assert sorted(lake.delta("gold.out").rows()) == by_duckdb(sql)


def test_a_large_derived_silver_table_quarantines_every_invalid_row(tmp_path):
    table = gold(EVERY_ROW.replace("amount", "amount - 1 AS amount"), grain=None)
    lake = lake_of(tmp_path, replace(table, name="silver.out", contract=EVENTS.contract))
    assert lake.build().passed
    assert lake.value("SELECT count(*) FROM silver.out") == 1028
    assert lake.value("SELECT count(DISTINCT raw) FROM meta.quarantine") == 172
    assert lake.check().passed()


@pytest.mark.parametrize("grain", ["day", None])
def test_a_large_partitions_keys_are_merged_in_shares(tmp_path, grain):
    lakes = tiny_and_roomy(tmp_path, replace(EVENTS, grain=grain, partition_by=None))
    again = [(n, date(2011, 3, 1 + n % 2), n % 5 - 1, "again") for n in range(300, 1500)]
    for lake in lakes:
        lake.build()
        deliver(lake, 3, again)
        assert lake.build().passed

    tiny, roomy = lakes
    latest = {row[0]: row for row in ROWS + again if row[2] >= 0}
    assert sorted(tiny.delta("silver.events").rows()) == sorted(latest.values())
    assert tiny.rows("FROM meta.quarantine ORDER BY ALL") == roomy.rows(
        "FROM meta.quarantine ORDER BY ALL"
    )
    bases = [{k: m.basis for k, m in lake.state("silver.events").merged.items()} for lake in lakes]
    assert bases[0] == bases[1]
    assert verify(tiny.workspace, tiny.scope(), None, seed=0).passed


def test_a_large_delivery_whose_groups_are_scattered_keeps_each_whole(tmp_path):
    sql = "SELECT id, day, sum(amount) OVER (PARTITION BY {}note) AS amount, note FROM {}.events"
    lake = lake_of(tmp_path, replace(EVENTS, sql=sql.format("_delivery, ", "bronze")))
    lake.build()
    assert sorted(lake.delta("silver.events").rows()) == by_duckdb(sql.format("", "silver"))


def odd_rows(events):
    return events.filter(pl.col("id") % 2 == 1).head(400)


def test_a_function_is_fed_a_large_input_in_pieces(tmp_path):
    lake = lake_of(tmp_path, gold(None, polars=odd_rows, grain=None))
    lake.build()
    assert lake.rows("SELECT count(DISTINCT id), min(id % 2) FROM gold.out") == [(400, 1)]


def test_a_function_that_keeps_too_much_is_stopped(tmp_path, monkeypatch):
    sizes = iter(range(0, 2**40, 2**26))
    monkeypatch.setattr(feed, "_resident_bytes", lambda: next(sizes))
    lake = lake_of(tmp_path, gold(None, polars=lambda events: events.collect(), grain=None))
    with pytest.raises(MemoryLimitError, match=r"gold\.out: what its function .* LAKEHOUSE_MEMORY"):
        lake.build()


@pytest.mark.parametrize(
    "check",
    [
        lambda data: data.lazyframe.select(pl.col(data.key).sum() > 0),
        lambda data: data.lazyframe.select(pl.col(data.key) < 3 * pl.col(data.key).mean()),
    ],
    ids=["on the partition", "on rows"],
)
def test_a_users_check_sees_a_whole_partition_or_is_refused(tmp_path, monkeypatch, check):
    types = {**TYPES, "amount": pa.Column(int, pa.Check(check, name="mine"))}
    lake = lake_of(tmp_path, gold(types=types, grain=None))
    with monkeypatch.context() as patch:
        patch.setattr(resources, "_SPARE_BYTES", 0)
        with pytest.raises(MemoryLimitError, match=r"gold\.out: its Pandera check mine must see"):
            lake.build()
    assert lake.build().passed
    assert len(lake.files("gold.out")["all"]) == 1


def test_a_query_that_duckdb_cannot_spill_names_its_table(tmp_path):
    note = "(SELECT left(string_agg(repeat('x', 999) || i), 1) FROM range(400000) AS t(i)) AS note"
    lake = lake_of(tmp_path, gold(EVERY_ROW.replace("note", note), grain=None), rows=ROWS[:3])
    with pytest.raises(
        MemoryLimitError, match=r"gold\.out: a step of its query .* LAKEHOUSE_MEMORY"
    ):
        lake.build()


def test_a_full_spill_disk_loses_nothing(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    lake = lake_of(tmp_path, gold(), rows=ROWS[:10])
    lake.build()
    deliver(lake, 3, ROWS)
    with monkeypatch.context() as patch:
        patch.setattr(spill, "TemporaryFile", lambda **_: Full())
        with pytest.raises(StorageError, match=r"Cannot spill to .*No space left"):
            lake.build()
    assert sorted(lake.delta("gold.out").rows()) == ROWS[:10]
    assert lake.build().passed
    assert sorted(lake.delta("gold.out").rows()) == ROWS


def test_commands_answer_the_same_in_little_memory(tmp_path):
    lake = lake_of(tmp_path, gold(grain=None), 2**30)
    lake.build()
    deliver(lake, 3, [(n, date(2011, 3, 1), n, "new") for n in range(1100, 1300)])
    lake.build()
    tiny, roomy = (
        lake.cli("profile", "gold.out", "--json", LAKEHOUSE_MEMORY=m) for m in ("60kB", "1GB")
    )
    assert tiny.json == roomy.json
    assert tiny.json["columns"][0]["distinct"] == 1300

    (found,) = diff(lake.workspace.log.release(1), lake.workspace.log.latest(), ["gold.out"])
    measured = found.columns["id"]
    quantiles = lake.value("SELECT quantile_disc(id, [0.05, 0.5, 0.95]) FROM gold.out")
    assert [measured[name].new for name in ("p5", "p50", "p95")] == quantiles
    assert found.columns["note"]["most_common"] == OldAndNew("note 0", "new")


def test_the_meta_tables_can_be_read_in_little_memory(shop):
    shop.trade(1)
    shop.build()
    ran = shop.cli("query", "--csv", "SELECT release FROM meta.releases", LAKEHOUSE_MEMORY="256MiB")
    assert ran.out == "release\n1\n"

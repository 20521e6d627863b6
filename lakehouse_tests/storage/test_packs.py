"""Small partitions share files, and every reader still gets exactly the published rows."""

from collections import Counter
from datetime import date
from random import Random

import duckdb
import polars as pl
import pyarrow.dataset as ds
import pytest
from deltalake import DeltaTable

import lakehouse as lh
from lakehouse.operations.maintain import maintain
from lakehouse.operations.repair import repair
from lakehouse.operations.rollback import rollback
from lakehouse.storage.data import packs
from lakehouse.storage.data.file_sets import FileSet, with_partition_keys
from lakehouse.storage.io.connection import Connection, limited_to
from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.records import Fingerprint, Version
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, march, sale


@pytest.fixture
def shop(shop, monkeypatch):
    """A shop whose packs hold four days."""
    monkeypatch.setattr(packs, "_PACK_RANGES", 4)
    shop.trade(*range(1, 11))
    shop.build()
    return shop


def days_by_file(shop, table):
    found = {}
    for key, files in shop.files(table).items():
        found.setdefault(files[0].path, []).append(int(key[-2:]))
    return found


def test_a_late_row_rewrites_one_pack_and_a_second_one_rewrites_none(shop):
    before = days_by_file(shop, SILVER)
    assert sorted(before.values()) == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]
    for name, new_files in (("late.csv", [[5], [6], [7, 8]]), ("later.csv", [[6]])):
        shop.deliver(name, sale(name, 6))
        assert shop.build().built[SILVER] == march(6)
        now = days_by_file(shop, SILVER)
        assert sorted(now[path] for path in now.keys() - before.keys()) == new_files
        before = now
    assert shop.revenue(release=1) == dict.fromkeys(range(1, 11), 3)


@pytest.mark.parametrize(("table", "column"), [(SILVER, "day"), (BRONZE, "_arrival_day")])
def test_a_delta_reader_can_skip_by_date(shop, table, column):
    dataset = DeltaTable(shop.home / "lake" / table.replace(".", "/")).to_pyarrow_dataset()
    assert len(list(dataset.get_fragments(ds.field(column) == date(2011, 3, 6)))) == 1


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_delta_reader_fails_on_a_damaged_pack_that_has_lost_a_day(shop, is_restored):
    file = shop.home / "lake" / shop.files(GOLD)["2011-03-06"][0].path
    backup = file.read_bytes()
    pl.read_parquet(file).write_parquet(file, compression="snappy")  # its rows are all still there
    shop.configure()
    shop.deliver("late.csv", sale("777", 6))
    shop.build()
    if is_restored:
        file.write_bytes(backup)
    with pytest.raises(FileNotFoundError):
        shop.delta(GOLD)

    assert repair(shop.workspace)[2] == []
    assert shop.delta(GOLD)["revenue"].sum() == 31


@pytest.mark.parametrize("seed", range(3))
def test_all_readers_agree_with_plain_python_through_a_random_history(shop, seed):
    random, history = Random(seed), [Counter(dict.fromkeys(range(1, 11), 3))]
    for step in range(6):
        expected = Counter(history[-1])
        if step % 3 == 2:
            maintain(shop.workspace, dry_run=False)
        else:
            days = random.choices(range(1, 11), k=3)
            shop.deliver(f"late {step}.csv", *(sale(f"L{step}{n}", d) for n, d in enumerate(days)))
            shop.build()
            expected.update(days)
        history += [expected] * (shop.workspace.log.latest_number() - len(history))
        assert_read_as(shop, expected)

    number = random.randrange(1, len(history))
    assert shop.revenue(release=number) == history[number - 1]
    rollback(shop.workspace, number, "a trial")
    assert_read_as(shop, history[number - 1])


def assert_read_as(shop, expected):
    count = f"SELECT day(day), count(*) FROM {SILVER} GROUP BY ALL"
    with duckdb.connect(shop.home / "lakehouse.duckdb", read_only=True) as views:
        assert dict(views.sql(count).fetchall()) == expected
    assert dict(shop.rows(count)) == shop.revenue() == expected
    assert Counter(shop.delta(SILVER)["day"].dt.day()) == expected
    some = lh.open_release(lake=shop.home / "lake").polars(
        SILVER, first="2011-03-04", last="2011-03-06"
    )
    assert Counter(some["day"].dt.day()) == {day: expected[day] for day in (4, 5, 6)}
    assert shop.delta(BRONZE).height == shop.value(f"SELECT count(*) FROM {BRONZE}")


def test_sql_knows_the_partition_of_each_row_of_any_ranges(tmp_path):
    store, random = LocalStore(tmp_path), Random(1)
    sizes = [*(random.randrange(1, 30_000) for _ in range(12)), *[1] * 2_400]
    packer = packs.Packer(store, "gold/t")
    for number, size in enumerate(sizes):
        packer.add(pl.select(n=pl.repeat(number, size, dtype=pl.Int64)))
    packer.flush()
    chosen = [*random.sample(range(12), 8), *range(12, len(sizes), 2)]
    versions = {str(n): Version(Fingerprint("", "", ""), files=(packer.files[n],)) for n in chosen}

    rows = with_partition_keys(store, {"n": pl.Int64()}, versions)

    found = duckdb.sql(f"SELECT _partition, n, count(*) FROM {rows} GROUP BY ALL").fetchall()
    assert sorted(found) == sorted((str(n), n, sizes[n]) for n in chosen)


def test_the_rows_of_many_packs_are_labelled_in_little_memory(tmp_path):
    store, versions = LocalStore(tmp_path), {}
    packer = packs.Packer(store, "packs")
    for n in range(600):
        packer.add(pl.DataFrame({"n": [n] * (1 + n % 5)}))
        if n % 3 == 2:
            packer.flush()
    for n, file in enumerate(packer.files):
        if n % 4:
            versions[str(n)] = Version(Fingerprint("", "", ""), files=(file,))
    rows = with_partition_keys(store, {"n": pl.Int64()}, versions)
    files = (*(version.files[0] for version in versions.values()), *packer.files[4:5])
    plain = FileSet(store, files, {"n": pl.Int64()}).sql()
    with Connection("UTC", store, **limited_to(0)) as db:
        counts = db.rows(f"SELECT n, count(*) FROM ({plain}) GROUP BY 1")
        found = db.rows(f"SELECT _partition, min(n), max(n), count(*) FROM {rows} GROUP BY 1")
    assert set(found) == {(str(n), n, n, 1 + n % 5) for n in range(600) if n % 4}
    assert dict(counts) == {n: 1 + n % 5 for n in range(600) if n % 4 or n == 4}


@pytest.mark.parametrize(
    "sql",
    [
        "FROM t WHERE n BETWEEN 30 AND 35",
        "FROM t JOIN (SELECT range * 2 + 20 AS n FROM range(3)) USING (n)",
        "FROM t WHERE n IN (SELECT max(n) FROM t)",
        "FROM t ORDER BY n DESC, m LIMIT 3",
        "SELECT count(*), min(n), max(n) FROM t",
    ],
)
def test_no_filter_on_scattered_ranges_shifts_their_rows(tmp_path, sql):
    store, db = LocalStore(tmp_path), duckdb.connect()
    frames = [pl.select(n=pl.lit(n, pl.Int64), m=pl.int_range(5_000 + n)) for n in range(48)]
    packer = packs.Packer(store, "gold/t")
    for frame in frames:
        packer.add(frame)
    packer.flush()
    total = f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM ({sql})"
    db.register("t", pl.concat(frames[2::2]))
    expected = db.sql(total).fetchall()

    rows = FileSet(store, tuple(packer.files[2::2]), frames[0].schema).sql()
    assert duckdb.sql(f"WITH t AS NOT MATERIALIZED ({rows}) {total}").fetchall() == expected


@pytest.mark.parametrize("chosen", [[1, 2], [1, 4, 25], range(1, 40, 2)], ids=str)
def test_no_optimization_of_a_query_moves_a_range(tmp_path, chosen):
    """A range is picked by its rows' positions, so no filter may reach the scan beneath it."""
    store = LocalStore(tmp_path)
    packer = packs.Packer(store, "gold/t")
    parts = [pl.select(n=pl.int_range(n * 9_000, (n + 1) * 9_000), part=n) for n in range(40)]
    for part in parts:
        packer.add(part)
    packer.flush()
    ranges = FileSet(store, tuple(packer.files[n] for n in chosen), parts[0].schema)
    db = duckdb.connect()
    db.register("plain", pl.concat(parts[n] for n in chosen))
    db.sql(f"CREATE VIEW packed AS {ranges.sql()}")
    db.sql("CREATE TABLE few AS SELECT unnest([5, 9_001, 17_999, 40_000, 230_000, 350_000]) AS n")
    db.sql("CREATE TABLE one AS SELECT 17_999::BIGINT AS n")

    for sql in (
        "FROM {} JOIN few USING (n)",
        "FROM {} JOIN one USING (n)",
        "FROM few LEFT JOIN {} USING (n)",
        "FROM {} WHERE n IN (FROM few)",
        "FROM {} WHERE n > (FROM one) + 100 AND n % 1000 = 0",
        "FROM {} WHERE part = 25 AND n % 1000 = 0",
        "FROM {} ORDER BY n DESC LIMIT 3",
        "FROM {} ORDER BY n LIMIT 3 OFFSET 10",
        "SELECT count(*) FROM {}",
        "SELECT min(n), max(n), count(DISTINCT part) FROM {}",
        "SELECT count(*) FROM {0} AS a JOIN {0} AS b ON a.n = b.n + 9_000",
    ):
        ours, theirs = (db.sql(sql.format(name)).fetchall() for name in ("packed", "plain"))
        assert Counter(ours) == Counter(theirs), sql

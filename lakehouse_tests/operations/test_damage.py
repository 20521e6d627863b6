"""Damage gives the right rows or a clear error, and `repair` undoes all that came of it."""

import random
from collections import Counter
from datetime import date

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import DamagedFileError, StorageError
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.check import check
from lakehouse.operations.decisions import withdraw
from lakehouse.operations.maintain import maintain
from lakehouse.operations.repair import repair
from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.storage.metadata.log import manifest_name
from lakehouse.storage.records import Pin
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, revenue_of, sale, schema
from lakehouse_tests.soaks import flips
from lakehouse_tests.storage.faults import Crash, crash, flip

WEEKLY = lh.Table(
    "gold.weekly",
    sql=f"SELECT date_trunc('week', day)::DATE AS week, sum(amount)::DOUBLE AS total "
    f"FROM {SILVER} GROUP BY 1",
    schema=schema(week=date, total=float),
    grain="week",
    inputs=[sales_lines],
)


def alter(shop, file, **columns):
    """Change a file's values, so that it still parses."""
    path = shop.home / "lake" / file.path
    rows = pl.read_parquet(path.read_bytes())
    changed = {name: pl.lit(value).cast(rows.schema[name]) for name, value in columns.items()}
    rows.with_columns(**changed).write_parquet(path)


def truncate(shop, name, share):
    path = shop.home / "lake" / name
    path.write_bytes(remains := path.read_bytes()[: int(share * path.stat().st_size)])
    shop.configure()
    return remains


def clear_landing(shop):
    for path in (shop.home / "landing" / "sales").iterdir():
        path.unlink()


def test_a_bit_flipped_in_any_kind_of_file_gives_the_right_rows_or_a_clear_error(tmp_path):
    shop, chance, noticed = flips.small_lake(tmp_path / "original"), random.Random(1), Counter()
    everything = " UNION ALL ".join(f"SELECT t::TEXT FROM ({sql}) t" for sql in flips.QUERIES)
    right, kinds = sorted(shop.rows(everything)), flips.files_by_kind(shop)
    for kind, paths in kinds.items():
        path = shop.home / "lake" / chance.choice(paths)
        whole = path.read_bytes()
        flip(path, chance)
        shop.configure()
        try:
            assert sorted(shop.rows(everything)) == right
        except StorageError as error:
            noticed[kind] = f"{path} is damaged" in str(error)
        path.write_bytes(whole)
    assert set(noticed.values()) == {True}

    for kind in ("_releases", "_ledgers", "_pins"):  # with a build and a repair
        flips.flip_and_check(shop, {}, kinds[kind][-1], chance, tmp_path / "copy")


def test_a_footer_that_cannot_be_decoded_stops_no_release_and_is_repaired(shop):
    shop.deliver(1, sale(1, 1, "5"))
    shop.build()
    (path,) = (shop.home / "lake" / "gold").rglob("*.parquet")
    content = bytearray(path.read_bytes())
    content[-8 - int.from_bytes(content[-8:-4], "little")] = 0xFF  # no type of Thrift's
    path.write_bytes(content)
    (shop.home / "lakehouse.duckdb").unlink()
    shop.configure()

    shop.deliver(2, sale(2, 2, "7"))
    assert shop.build(f"+{SILVER}").release == 2
    assert repair(shop.workspace)[2] == []
    shop.build()
    assert shop.revenue() == {1: 5, 2: 7}


def test_no_flipped_bit_changes_a_record_unnoticed(tmp_path):
    store, pin = LocalStore(tmp_path), Pin(7, ("gold.t",), "a note")
    whole = with_checksum(pin)
    for bit in range(8 * len(whole)):
        (tmp_path / "pin").write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        try:
            assert read_record(store, "pin", Pin) == pin
        except DamagedFileError:
            continue


@pytest.mark.parametrize("language", ["sql", "polars"])
def test_an_altered_file_that_parses_is_never_read(shop, language):
    shop.trade(1)
    shop.build(f"+{SILVER}")
    alter(shop, shop.files(SILVER)["2011-03-01"][0], amount=9)
    if language == "polars":
        columns = {"schema": sales_lines.schema, "inputs": [sales_lines]}
        shop.declare(lh.Table("gold.t", polars=lambda rows: rows, **columns))

    for read in (
        shop.build,
        lambda: shop.rows(f"SELECT sum(amount) FROM {SILVER}"),
        lambda: lh.open_release(lake=shop.home / "lake").polars(SILVER),
    ):
        with pytest.raises(StorageError, match=r"parquet is damaged\. `lakehouse repair`"):
            read()
    assert shop.workspace.log.latest_number() == 1


def test_a_query_verifies_each_file_that_its_answer_rests_on(shop, file_each):
    shop.trade(1, 2, 3)
    shop.build()
    alter(shop, shop.files(SILVER)["2011-03-02"][0], amount=9)
    assert (
        shop.value(
            f"SELECT sum(amount) FROM {SILVER} WHERE day > '2011-03-02' AND day < '2011-04-01'"
        )
        == 3
    )
    for sql in (
        f"SELECT count(*) FROM {SILVER}",
        f"SELECT max(amount) FROM {SILVER} WHERE day = '2011-03-02'",
        f"FROM {SILVER} WHERE amount < 2 AND day = '2011-03-02'",
        f"FROM {SILVER} ORDER BY amount DESC LIMIT 1",
        f"FROM {SILVER} WHERE day = (SELECT max(day) - 1 FROM {GOLD})",
        f"WITH t AS MATERIALIZED (FROM {SILVER}) FROM t, t AS u",
        f"PIVOT {SILVER} ON country USING sum(amount)",
        f"FROM (PIVOT {SILVER} ON amount USING count(*))",
        f"SUMMARIZE {SILVER}",
        f"FROM query_table('{SILVER}')",
    ):
        with pytest.raises(DamagedFileError):
            shop.rows(sql)


def test_a_process_hashes_no_file_twice_and_none_that_it_wrote(shop, monkeypatch):
    hashed, sha256 = Counter(), LocalStore.sha256
    monkeypatch.setattr(LocalStore, "sha256", lambda s, n: hashed.update([n]) or sha256(s, n))
    shop.trade(1, 2, 3)
    shop.build()
    assert not hashed

    shop.configure()
    for name in ("2011-03-04.csv", "2011-03-05.csv"):
        shop.deliver(name, sale(name, 1))
        shop.build()
        shop.revenue()
    assert set(hashed.values()) == {1}
    assert shop.files(SILVER)["2011-03-03"][0].path not in hashed


@pytest.mark.parametrize("damaged", ["bronze", "ledger", "silver"])
def test_repair_corrects_what_an_earlier_version_built_from_damage(
    shop, file_each, monkeypatch, damaged
):
    shop.declare(revenue_of("amount"), WEEKLY)
    shop.trade(1, 2)
    if damaged == "bronze":
        shop.build(BRONZE)
        alter(shop, shop.files(BRONZE)["2011-03-01"][0], UnitPrice="9")
    elif damaged == "ledger":
        shop.build(f"+{SILVER}", days=(2, 2))
        alter(shop, shop.state(SILVER).entries["2011-03-01.csv"].files[0], amount=9, unit_price=9)
    else:
        shop.build(f"+{SILVER}")
        alter(shop, shop.files(SILVER)["2011-03-01"][0], amount=9)
    with monkeypatch.context() as earlier:
        earlier.setattr(ObjectStore, "verifies", False)
        shop.build()
    assert shop.revenue() == {1: 27, 2: 3}

    assert repair(shop.workspace)[2] == []

    assert shop.revenue() == {1: 3, 2: 3}
    assert shop.value("SELECT sum(total) FROM gold.weekly") == 6


def test_a_held_partition_that_is_damaged_does_not_stop_the_other_repairs(shop):
    shop.declare(daily_revenue, WEEKLY)
    shop.trade(1, 2, 8)
    shop.build()
    shop.spoil(1)
    shop.build()
    for day in ("01", "02", "08"):
        alter(shop, shop.files(SILVER)[f"2011-03-{day}"][0], amount=9)

    _, found, left = repair(shop.workspace)

    assert len(found) == 3
    assert [str(damage.item.partition) for damage in left] == ["2011-03-01"]


@pytest.fixture
def two_releases(shop):
    shop.deliver(1, sale(1, 1, "5"))
    shop.build()
    shop.deliver(2, sale(1, 2, "7"), sale(2, 2))
    shop.build()
    clear_landing(shop)
    return shop


def test_a_truncated_manifest_is_recovered_from_the_raw_deliveries(two_releases):
    shop = two_releases
    remains = truncate(shop, manifest_name(2), 0.5)
    stopped = shop.cli("query", f"FROM {GOLD}")
    assert stopped.status == 3
    assert "lakehouse repair" in stopped.err
    older = f"SELECT sum(revenue)::INT AS r, (SELECT count(*) FROM meta.releases) AS n FROM {GOLD}"
    assert shop.cli("query", older, "--release", 1, "--json").json == [{"r": 5, "n": 1}]

    repaired = shop.cli("repair")

    assert repaired.status == 0
    assert "recovered 2011-03-02.csv" in repaired.out
    assert (shop.home / "lake/_damaged" / manifest_name(2)).read_bytes() == remains
    maintain(shop.workspace, dry_run=False)
    assert shop.revenue() == {2: 8}
    assert shop.delta(GOLD)["revenue"].to_list() == [8]
    assert shop.plan() == {}
    assert "Release 2 is lost" in shop.cli("query", older, "--release", 2).err
    assert "lost to damage" in shop.cli("releases").out
    assert "No file is damaged" in shop.cli("repair").out


def test_a_rollback_gets_past_a_truncated_manifest(two_releases):
    truncate(two_releases, manifest_name(2), 0.5)
    assert "with the rows of release 1" in two_releases.cli("rollback", 1).out
    assert two_releases.revenue() == {1: 5}
    assert two_releases.value("SELECT count(*) FROM meta.deliveries") == 2


def test_a_lake_with_no_whole_release_is_recovered_even_if_repair_is_cut_off(
    two_releases, monkeypatch
):
    shop = two_releases
    for number in (1, 2):
        truncate(shop, manifest_name(number), 0)
    with monkeypatch.context() as patch:
        patch.setattr("lakehouse.storage.metadata.log.ReleaseLog.commit", crash)
        with pytest.raises(Crash):
            repair(shop.workspace)
    with pytest.raises(DamagedFileError, match="Release 2 is lost"):
        shop.build()

    assert repair(shop.workspace)[2] == []
    assert shop.revenue() == {2: 8}


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_withdrawal_outlives_its_manifest(two_releases, share):
    shop = two_releases
    withdraw(shop.workspace, "2011-03-02.csv", "a mistake")
    truncate(shop, manifest_name(3), share)
    repair(shop.workspace)
    assert shop.revenue() == {1: 5}


def test_raw_bytes_whose_record_is_damaged_are_kept_and_reported(two_releases):
    shop = two_releases
    state = shop.state(BRONZE)
    raw = state.deliveries["2011-03-02.csv"].raw_path
    truncate(shop, state.header.pages["deliveries"][0], 0.5)

    repaired = shop.cli("repair")

    assert repaired.status == 1
    assert f"_damaged/{raw} is unrecorded" in repaired.out
    maintain(shop.workspace, dry_run=False)
    shop.land("sales/2011-03-02.csv", (shop.home / "lake/_damaged" / raw).read_bytes())
    shop.build()
    assert shop.revenue() == {2: 8}


def test_a_deep_check_hashes_each_file_once(shop, monkeypatch):
    shop.trade(1, 2, 3)
    shop.build()
    shop.configure()
    hashed, sha256 = Counter(), LocalStore.sha256
    monkeypatch.setattr(LocalStore, "sha256", lambda s, n: hashed.update([n]) or sha256(s, n))

    assert check(shop.workspace, shop.scope(), deep=True).passed()

    assert hashed[shop.files(SILVER)["2011-03-03"][0].path] == 1
    assert set(hashed.values()) == {1}

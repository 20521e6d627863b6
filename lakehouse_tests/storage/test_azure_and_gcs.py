"""Landing and lake on Azurite, and on a mock of Google Cloud Storage."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.maintain import maintain
from lakehouse.operations.repair import repair
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import write_rows
from lakehouse.storage.io.bucket_client import BucketClient
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.serving import delta
from lakehouse_tests.lakes import GOLD, SILVER, Shop, ShopInBucket, sale, schema
from lakehouse_tests.storage.azurite import ACCOUNT, shared_access_signature

REVENUE = ("--select", f"+{GOLD}")


@pytest.fixture(params=[pytest.param("az", marks=pytest.mark.server), "gs"])
def scheme(request, monkeypatch):
    for name, value in request.getfixturevalue(request.param).items():
        monkeypatch.setenv(name, value)
    return request.param


@pytest.fixture
def shop(scheme, tmp_path):
    return ShopInBucket(tmp_path / "data", scheme)


def in_delta(shop):
    return dict(shop.delta(GOLD).select(pl.col("day").dt.day(), "revenue").rows())


def test_the_lake_is_the_lake_on_disk_and_the_commands_read_it(shop, tmp_path):
    local = Shop(tmp_path / "local")
    for lake in (shop, local):
        lake.trade(1, 2)
        lake.spoil(3)
        lake.build()
        lake.deliver("2011-03-04 ü+%.csv", sale(100, 2, "7"))
        lake.deliver("_ignored.csv", "junk")
        assert f"{SILVER} 2011-03-03 is held" in lake.cli("build", *REVENUE).out

    assert shop.digests() == local.digests()
    assert shop.revenue() == {1: 2, 2: 10}
    assert in_delta(shop) == {1: 2, 2: 10}
    assert shop.quarantine() == local.quarantine()
    assert shop.value("SELECT count(DISTINCT release) FROM meta.checks") == 2
    assert lh.open_release(1, lake=shop.settings["lake"]).polars(GOLD)["revenue"].sum() == 6
    assert shop.build().release is None
    for command, message in (
        (["status"], "2011-03-03 is held"),
        (["drill"], "The replay matches the lake"),
        (["trace", GOLD, "--partition", "2011-03-02"], "2011-03-04 ü+%.csv"),
        (["check", "--deep", "--to", "2011-03-02", *REVENUE], "keeps its contracts"),
        (["rollback", 1], "with the rows of release 1"),
    ):
        ran = shop.cli(*command)
        assert message in ran.out, (command, ran.err)
    assert in_delta(shop) == {1: 3, 2: 3}


def test_a_polars_table_is_built_and_a_delta_checkpoint_is_read(shop, monkeypatch):
    monkeypatch.setattr(delta, "_CHECKPOINT_EVERY", 2)
    days = {"schema": schema(day=date), "polars": lambda rows: rows.select("day")}
    shop.declare(lh.Table("gold.t", inputs=[sales_lines], **days))
    for day in (1, 2, 3):
        shop.trade(day)
        shop.build("*", days=(1, 3))
    assert shop.workspace.log.store.exists("gold/t/_delta_log/_last_checkpoint")
    assert shop.delta("gold.t").height == 9


def test_only_one_of_many_conditional_puts_wins(shop):
    client = BucketClient(shop.settings["lake"])
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: client.put_if_absent("one", b"%d" % n), range(16)))
    assert won.count(True) == 1
    assert b"".join(client.blocks("one")) == b"%d" % won.index(True)


def test_writers_on_different_machines_race(shop, scheme, tmp_path):
    shop.trade(1, 2, 3, 4)

    def build(day):
        own = ShopInBucket(tmp_path / f"machine-{day}", scheme)
        own.configure(**shop.settings)
        return own.build(days=(day, day + 1))

    with ThreadPoolExecutor(3) as pool:
        releases = [number for result in pool.map(build, (1, 2, 3)) for number in result.releases]

    assert sorted(releases) == list(range(1, len(releases) + 1))
    assert shop.revenue() == dict.fromkeys((1, 2, 3, 4), 3)
    assert in_delta(shop) == dict.fromkeys((1, 2, 3, 4), 3)


def test_damage_is_repaired_and_an_orphan_is_vacuumed(shop):
    shop.trade(1)
    shop.build(days=(1, 1))
    store, orphan = shop.workspace.log.store, f"gold/daily_revenue/{'0' * 32}.parquet"
    store.delete(shop.files(GOLD)["2011-03-01"][0].path)
    store.delete("never-there")
    store.write(orphan, b"of a build that died")
    assert "lakehouse repair" in shop.cli("query", f"FROM {GOLD}").err

    assert repair(shop.workspace)[2] == []
    maintain(shop.workspace, dry_run=False)
    assert not store.exists(orphan)
    assert shop.revenue() == {1: 3}


def test_a_file_that_changed_since_it_was_listed_is_not_read(shop):
    client = BucketClient(shop.settings["landing"])
    client.put("sales/a.csv", b"old")
    (listed,) = client.list("sales")
    client.put("sales/a.csv", b"new")
    with pytest.raises(FileNotFoundError):
        list(client.blocks(listed.name, etag=listed.etag))


def test_a_large_file_is_written_in_parts_and_read_in_ranges(shop):
    store, numbers = shop.workspace.log.store, pl.int_range(1_500_000, eager=True)
    rows = pl.DataFrame({"n": numbers, "noise": (numbers.hash() // 2).cast(pl.Int64)})
    file = write_rows(store, "large", rows)
    assert file.size > 10**7
    with Connection("UTC", store) as db:
        total = f"SELECT sum(n), max(noise) FROM ({FileSet(store, (file,), rows.schema).sql()})"
        assert db.rows(total) == [(numbers.sum(), rows["noise"].max())]
    assert store.scan_parquet([file.path]).collect().equals(rows)


@pytest.mark.parametrize("setting", ["LAKEHOUSE_LAKE", "LAKEHOUSE_LANDING"])
def test_a_bucket_that_is_not_there_is_not_an_empty_one(shop, scheme, setting):
    shop.trade(1)
    ran = shop.cli("build", **{setting: f"{scheme}://misspelt/folder"})
    assert ran.status == 3
    assert f"{scheme}://misspelt/folder" in ran.err
    assert {"az": "AZURE_STORAGE_*", "gs": "GOOGLE_*"}[scheme] in ran.err


def test_the_azure_emulator_switch_allows_plain_http(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "UseDevelopmentStorage=true")
    options = BucketClient("az://lakes/shop").options
    assert options == {"azure_storage_use_emulator": "true", "allow_http": "true"}


@pytest.mark.parametrize("secret", ["AccountKey", "SharedAccessSignature"])
def test_an_azure_connection_string_is_enough(az, tmp_path, monkeypatch, secret):
    value = az["AZURE_STORAGE_ACCOUNT_KEY"] if secret == "AccountKey" else shared_access_signature()
    text = f"AccountName={ACCOUNT};{secret}={value};BlobEndpoint={az['AZURE_STORAGE_ENDPOINT']};"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    shop = ShopInBucket(tmp_path / "data", "az")
    if secret == "SharedAccessSignature":  # with which Azurite cannot delete
        shop.configure(lake=tmp_path / "lake")
    shop.trade(1)
    shop.build(days=(1, 1))
    assert in_delta(shop) == {1: 3}


def test_a_wrong_azure_key_is_reported_and_not_shown(az, tmp_path):
    wrong = az | {"AZURE_STORAGE_ACCOUNT_KEY": "d3JvbmdrZXk="}
    ran = Shop(tmp_path / "data").cli("status", LAKEHOUSE_LAKE="az://lakes/shop", **wrong)
    assert ran.status == 3
    assert "Check the bucket and the AZURE_STORAGE_* variables" in ran.err
    assert "d3JvbmdrZXk" not in ran.err


def test_a_wrong_azure_signature_is_not_shown(az, tmp_path):
    wrong = {name: value for name, value in az.items() if not name.endswith("KEY")}
    wrong["AZURE_STORAGE_SAS_KEY"] = "sig=hunter2&sv=2019-12-12"
    ran = Shop(tmp_path / "data").cli("status", LAKEHOUSE_LAKE="az://lakes/shop", **wrong)
    assert ran.status == 3
    assert "hunter2" not in ran.err


@pytest.mark.parametrize(
    ("lake", "message"),
    [
        ("az://lakes/shop", "Set AZURE_STORAGE_ACCOUNT_NAME"),
        ("az://lakes/shop?sig=hunter2", "LAKEHOUSE_LAKE=az://lakes/shop?... is not valid"),
        ("abfss://lakes/shop", "az://container/folder"),
    ],
)
def test_an_azure_address_that_cannot_be_used_is_refused(tmp_path, lake, message):
    ran = Shop(tmp_path / "data").cli("status", LAKEHOUSE_LAKE=lake)
    assert ran.status == 2
    assert message in ran.err

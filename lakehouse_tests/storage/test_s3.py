"""Landing and lake on a real SeaweedFS."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, timedelta
from itertools import count

import dagster as dg
import polars as pl
import pytest
from dagster_duckdb import DuckDBResource

import lakehouse as lh
from lakehouse import concurrency
from lakehouse.engine.build import loop
from lakehouse.errors import ServiceError
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.maintain import maintain
from lakehouse.operations.repair import repair
from lakehouse.orchestration.definitions import definitions_for
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import write_rows
from lakehouse.storage.gc.vacuum import vacuum
from lakehouse.storage.io import bucket, bucket_client
from lakehouse.storage.io.bucket_client import BucketClient
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.io.store import LEASES
from lakehouse_tests.lakes import GOLD, SILVER, Shop, ShopInBucket, sale, schema
from lakehouse_tests.servers import wait_for
from lakehouse_tests.storage.proxy import proxy

REVENUE = ("--select", f"+{GOLD}")


@pytest.fixture
def shop(shop_on_s3):
    return shop_on_s3


@pytest.fixture
def between(shop, s3, monkeypatch):
    with proxy(s3["AWS_ENDPOINT_URL"]) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        shop.configure()
        yield server


def in_delta(shop):
    return dict(shop.delta(GOLD).select(pl.col("day").dt.day(), "revenue").rows())


def is_commit(request):
    return request.command == "PUT" and "/_releases/0" in request.path


def test_a_lake_on_s3_is_the_lake_on_disk_and_every_command_reads_it(shop, tmp_path):
    local = Shop(tmp_path / "local")
    for lake in (shop, local):
        lake.trade(1, 2)
        lake.spoil(3)
        lake.cli("build", *REVENUE)
        lake.deliver("2011-03-04 ü.csv", sale(100, 2, "7"))
        lake.deliver("_ignored.csv", "junk")
        ran = lake.cli("build", *REVENUE)
        assert ran.status == 1
        assert f"{SILVER} 2011-03-03 is held" in ran.out

    assert shop.digests() == local.digests()
    assert shop.revenue() == {1: 2, 2: 10}
    assert in_delta(shop) == {1: 2, 2: 10}
    assert shop.quarantine() == local.quarantine()
    assert shop.value("SELECT count(DISTINCT release) FROM meta.checks") == 2
    assert lh.open_release(1, lake=shop.settings["lake"]).polars(GOLD)["revenue"].sum() == 6
    day = ("--partition", "2011-03-02")
    for command, message in (
        (["plan"], SILVER),
        (["status"], "2011-03-03 is held"),
        (["diff"], GOLD),
        (["verify"], SILVER),
        (["drill"], "The replay matches the lake"),
        (["doctor"], "release readable"),
        (["monitor"], f"Firing: {SILVER} (held)"),
        (["report"], ".html"),
        (["trace", GOLD, *day], "2011-03-04 ü.csv"),
        (["reproduce", GOLD, *day], f"Rebuilt 1 partition of {GOLD}"),
        (["check", "--deep", "--to", "2011-03-02", *REVENUE], "keeps its contracts"),
        (["rollback", 1], "with the rows of release 1"),
    ):
        ran = shop.cli(*command)
        assert ran.status == 0, (command, ran.err)
        assert message in ran.out, command
    assert shop.revenue() == {1: 3, 2: 3}


def test_damage_is_repaired_and_orphans_are_vacuumed(shop):
    shop.trade(1)
    shop.build()
    store = shop.workspace.log.store
    (delivery,) = shop.state("bronze.sales").deliveries.values()
    store.delete(delivery.raw_path)
    store.write(shop.files(SILVER)["2011-03-01"][0].path, b"spoiled")
    store.delete(shop.files(GOLD)["2011-03-01"][0].path)
    queried = shop.cli("query", f"FROM {GOLD}")
    assert queried.status == 3
    assert "lakehouse repair" in queried.err
    checked = shop.cli("check")
    assert checked.status == 1
    assert f"{SILVER} 2011-03-01" in checked.out
    assert repair(shop.workspace)[2] == []

    orphan = f"gold/daily_revenue/day=2011-03-01/{'0' * 32}.parquet"
    with shop.workspace.log.lease():
        store.write(orphan, b"of a build that is running")
        assert not maintain(shop.workspace, dry_run=False)[1].removed_files
    assert maintain(shop.workspace, dry_run=False)[1].removed_files
    assert not store.exists(orphan)
    assert shop.revenue() == {1: 3}


def test_a_listing_goes_past_its_first_page(shop):
    client = BucketClient(shop.settings["landing"])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: client.put(f"sales/{n:04d}/_SUCCESS", b""), range(1005)))
    shop.trade(1)  # which sorts after them all
    shop.build()
    assert shop.revenue() == {1: 3}


def test_throttling_is_retried_and_a_commit_whose_reply_was_lost_is_not_repeated(shop, between):
    shop.trade(1)
    turns, commits = count(), count()
    between.fault = lambda request: (
        ("lose the reply" if next(commits) == 0 else None)
        if is_commit(request)
        else 503
        if next(turns) % 7 == 0
        else None
    )

    assert shop.build().releases == (1,)
    assert shop.workspace.log.latest_number() == 1
    assert next(commits) == 2
    assert shop.revenue() == {1: 3}
    assert set(between.fired) == {503, "lose the reply"}


def test_a_request_that_times_out_is_sent_again(shop, between, monkeypatch):
    shop.trade(1)
    monkeypatch.setattr(bucket_client, "_TIME_OUT", timedelta(seconds=2))
    shop.configure()
    commits = count()
    between.fault = lambda request: "hang" if is_commit(request) and not next(commits) else None

    assert shop.build().releases == (1,)
    assert next(commits) == 2
    assert shop.revenue() == {1: 3}
    assert between.fired == ["hang"]


def test_a_writer_that_may_have_lost_its_lease_publishes_nothing(shop, monkeypatch):
    shop.trade(1)
    with monkeypatch.context() as stalled, pytest.raises(lh.LakehouseError, match="lost touch"):
        shop.build(progress=lambda *_: stalled.setattr(bucket, "_TRUSTED_FOR", 0))
    assert shop.build().releases == (1,)


def test_a_writer_whose_lease_a_wrong_clock_ended_publishes_nothing(shop, monkeypatch):
    shop.trade(1)
    shop.build()
    shop.trade(2)
    prepare, walk, removed = loop.prepare_manifest, bucket.BucketStore.walk, []

    def an_hour_behind(store, folder):
        for each in walk(store, folder):
            yield each._replace(modified=each.modified - 3600 * (store.owner not in each.name))

    def maintain_meanwhile(*arguments):
        manifest = prepare(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(bucket.BucketStore, "walk", an_hour_behind)
            removed.append(vacuum(shop.rival().workspace.log, None, dry_run=False)[0])
        return manifest

    with monkeypatch.context() as patch:
        patch.setattr(loop, "prepare_manifest", maintain_meanwhile)
        with pytest.raises(lh.LakehouseError, match="lost touch"):
            shop.build()
    assert removed[0] > 0
    shop.build()
    assert shop.revenue() == {1: 3, 2: 3}


def test_the_lease_of_a_dead_writer_expires_and_a_renewed_one_does_not(shop, monkeypatch):
    monkeypatch.setattr(bucket, "_RENEWED_EVERY", 0.2)
    monkeypatch.setattr(bucket, "_LAPSES_AFTER", 2)
    log = shop.workspace.log
    with log.lease():
        log.store.write(f"{LEASES}/7-dead", b"")
        wait_for(lambda: len(log.store.live_leases()) == 1, "it to lapse", 30)
        assert [lease.release for lease in log.store.live_leases()] == [0]
    assert log.store.names(LEASES) == []


def test_an_asset_on_another_machine_reads_gold_through_the_resource(shop, tmp_path):
    @dg.asset
    def total(duckdb: DuckDBResource):
        with duckdb.get_connection() as db:
            return db.execute(f"SELECT sum(revenue) FROM {GOLD}").fetchone()[0]

    reader = ShopInBucket(tmp_path / "reader")
    reader.configure(**shop.settings)
    resources = definitions_for(reader.workspace).resources
    shop.trade(1)
    shop.build()
    with resources["duckdb"].get_connection() as earlier:
        shop.trade(2)
        shop.build()
        assert dg.materialize([total], resources=resources).output_for_node("total") == 6
        assert earlier.execute(f"SELECT sum(revenue) FROM {GOLD}").fetchall() == [(3,)]


@pytest.mark.parametrize("work", ["sql", "polars", "recheck", "own check"])
def test_a_file_that_is_unreachable_holds_nothing(shop, between, work):
    def declare(**options):
        query = {"sql": f"SELECT day FROM {SILVER}"}
        query = {"polars": lambda rows: rows.select("day")} if work == "polars" else query
        shop.declare(
            lh.Table("gold.t", schema=schema(day=date), inputs=[sales_lines], **query, **options)
        )

    shop.trade(1)
    declare()
    shop.build("*" if work == "recheck" else f"+{SILVER}")
    declare(contract=lh.Contract(volume=0.5, checks={"none": "FROM gold.t WHERE day IS NULL"}))
    folder = "/silver/" if work in ("sql", "polars") else "/gold/"
    between.fault = lambda request: (
        403 if request.command == "GET" and folder in request.path else None
    )

    with pytest.raises((ServiceError, OSError)):
        shop.build()
    assert 403 in between.fired
    between.fault = lambda request: None
    assert shop.build().passed
    assert shop.value("SELECT count(*) FROM gold.t") == 3


def test_threads_that_share_a_large_file_each_get_their_own_bytes(shop):
    store, numbers = shop.workspace.log.store, pl.int_range(1_500_000, eager=True)
    rows = pl.DataFrame({"n": numbers, "noise": (numbers.hash() // 2).cast(pl.Int64)})
    file = write_rows(store, "large", rows)
    with Connection("UTC", store) as db:
        total = f"SELECT sum(n), max(noise) FROM ({FileSet(store, (file,), rows.schema).sql()})"
        found = {db.rows(total)[0] for _ in range(5)}
    assert file.size > 10**7
    assert found == {(numbers.sum(), rows["noise"].max())}


@pytest.mark.parametrize(("folder", "fault"), [("_releases/0", 409), ("_delta_log/0", "hang up")])
def test_a_conditional_put_that_did_not_happen_is_sent_again(shop, between, folder, fault):
    shop.trade(1)
    puts = count()
    between.fault = lambda request: (
        fault if request.command == "PUT" and folder in request.path and not next(puts) else None
    )
    assert shop.build().releases == (1,)
    assert in_delta(shop) == {1: 3}
    assert between.fired == [fault]


def test_a_bucket_that_is_not_there_is_no_empty_lake(shop):
    ran = shop.cli("status", LAKEHOUSE_LAKE="s3://misspelt/lake")
    assert ran.status == 3
    assert "misspelt" in ran.err
    assert ran.out == ""


def test_a_store_without_conditional_put_is_refused(shop, between):
    shop.trade(1)
    between.fault = lambda request: 200 if "If-None-Match" in request.headers else None

    with pytest.raises(lh.LakehouseError, match="lets a conditional put overwrite"):
        shop.build()
    assert 200 in between.fired
    assert shop.workspace.log.latest_number() == 0


def test_a_build_that_is_cut_off_at_each_write_leaves_one_whole_release(shop, between, monkeypatch):
    monkeypatch.setattr(concurrency, "_MAX_THREADS", 1)
    shop.deliver(1, sale(1, 1, "5"))
    shop.build()
    shop.deliver(2, sale(1, 2, "7"))
    old, new = [(1, 5)], [(2, 7)]
    both = f"SELECT day(day), revenue FROM {GOLD} UNION SELECT day(day), amount FROM {SILVER}"

    # Each try gets one write further, and starts from all that the earlier ones left.
    for allowed in count():
        writes, result = count(), None
        between.fired.clear()
        between.fault = lambda request, w=writes, n=allowed: (
            403 if request.command == "PUT" and next(w) >= n else None
        )
        with suppress(lh.LakehouseError, OSError):
            result = shop.build()
        between.fault = lambda request: None
        assert shop.rows(both) in (old, new)
        assert list(in_delta(shop).items()) in (old, shop.rows(both))
        if result:
            break
        assert 403 in between.fired

    assert allowed > 15
    assert shop.rows(both) == new
    assert in_delta(shop) == {2: 7}
    assert shop.workspace.log.latest_number() == 2


def test_writers_on_different_machines_race(shop, tmp_path):
    shop.trade(*range(1, 9))

    def build(number):
        own = ShopInBucket(tmp_path / f"machine-{number}")
        own.configure(**shop.settings)
        return own.build(days=(number + 1, number + 5))

    with ThreadPoolExecutor(4) as pool:
        releases = [number for result in pool.map(build, range(4)) for number in result.releases]

    assert sorted(releases) == list(range(1, len(releases) + 1))
    assert shop.revenue() == dict.fromkeys(range(1, 9), 3)
    assert in_delta(shop) == dict.fromkeys(range(1, 9), 3)
    assert shop.value("SELECT count(*) FROM meta.deliveries") == 8


def test_small_builds_make_few_requests(shop, between):
    def requests():
        shop.configure()
        between.requests.clear()
        shop.build()
        return len(between.requests)

    shop.trade(*range(1, 11))
    requests()
    idle = requests()
    shop.deliver("2011-03-10-late.csv", sale("late", 2))
    late = requests()

    assert idle <= 28
    assert late <= 137

import os
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import UsageError
from lakehouse.examples.retail.bronze import sales
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.check import check
from lakehouse.operations.maintain import maintain
from lakehouse.operations.promote import publish
from lakehouse.operations.verify import verify
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, march, sale


def retain(shop, keep=None, **silver):
    gold = replace(
        daily_revenue, inputs=[replace(sales_lines, inputs=[replace(sales, keep=keep)], **silver)]
    )
    calendar = {"start": "2011-03-01", "end": "2011-03-10", "timezone": "Europe/London"}
    shop.use(lh.Project([gold], name="retail", keep_releases="7d", **calendar))


def run_maintain(shop, days_later=0, dry_run=False):
    shop.now += timedelta(days=days_later)
    return maintain(shop.workspace, dry_run=dry_run)[1]


def everything(shop):
    return {path for path in (shop.home / "lake").rglob("*") if path.is_file()}


def assert_undamaged(shop):
    assert check(shop.workspace, shop.scope(), deep=True).passed()
    assert verify(shop.workspace, shop.scope(), None, 1).passed


def test_compaction_changes_no_digest_and_later_builds_go_on(shop):
    for n in range(4):
        shop.deliver(f"2011-03-01-{n}.csv", sale(n, 1), sale(n + 1, 2))
        shop.build()
    digests, rows = shop.digests(), sorted(shop.rows(f"FROM {BRONZE}"))

    assert run_maintain(shop).compacted_files == 3 + 3 + 1  # bronze, the ledger and silver

    assert shop.digests() == digests
    assert shop.plan() == {}
    assert sorted(shop.rows(f"FROM {BRONZE}")) == rows
    assert len({file.path for file in shop.files(BRONZE)["2011-03-01"]}) == 1
    assert pl.read_delta(str(shop.home / "lake/bronze/sales")).height == 8
    assert_undamaged(shop)
    assert run_maintain(shop).compacted_files == 0
    shop.deliver("2011-03-01-3.csv", sale(3, 3))
    shop.build(force=True)
    assert shop.revenue() == {1: 3, 3: 1}
    assert_undamaged(shop)
    assert shop.revenue(release=1) == {1: 1, 2: 1}


def test_retention_spares_what_is_recent_pinned_or_staged(shop):
    retain(shop)
    for price in "1234":
        shop.deliver(1, sale(1, 1, price))
        shop.build()
        shop.now += timedelta(days=3)
    pinned = shop.cli("pin", "model", "--release", "1")
    assert pinned.status == 0
    assert "Release 1 is pinned as model" in pinned.out
    run_maintain(shop)
    shop.deliver(1, sale(1, 1, "5"))
    shop.build(candidate="next")
    (shop.home / "lake" / "gold" / "notes.txt").write_text("not ours")
    before = everything(shop)

    planned = run_maintain(shop, days_later=2, dry_run=True)
    assert everything(shop) == before
    assert planned.expired_releases == 1
    done = run_maintain(shop)

    assert len(before - everything(shop)) == done.removed_files
    assert done.removed_files == planned.removed_files
    assert done.removed_files > 0
    assert [shop.revenue(release) for release in (1, 3, 4)] == [{1: 1}, {1: 3}, {1: 4}]
    with pytest.raises(UsageError, match="Release 2 has expired"):
        shop.workspace.log.readable(2)
    publish(shop.workspace, "next", "reviewed")
    assert shop.revenue() == {1: 5}
    assert_undamaged(shop)


@pytest.mark.parametrize("clock_steps_back", [False, True])
def test_vacuum_removes_orphans_but_not_a_running_builds_files(shop, monkeypatch, clock_steps_back):
    shop.trade(1)
    shop.build()
    shop.trade(2)
    commit, removed = ReleaseLog.commit, []
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(ReleaseLog, "commit", lambda *_: 1 / 0)
        shop.build()

    def maintain_first(log, manifest):
        monkeypatch.setattr(ReleaseLog, "commit", commit)
        with log.store.temporary() as temporary:
            temporary.touch()
            for path in everything(shop) if clock_steps_back else ():
                os.utime(path, (0, 0) if "_running" not in path.parts else None)
            removed.append(run_maintain(shop.rival()).removed_files)
            assert temporary.exists()
        return commit(log, manifest)

    monkeypatch.setattr(ReleaseLog, "commit", maintain_first)
    shop.build()

    assert removed[0] >= 4
    assert shop.revenue() == {1: 3, 2: 3}
    assert_undamaged(shop)


def test_vacuum_removes_an_orphan_from_the_future_and_nothing_that_is_not_its_own(shop):
    shop.trade(1)
    shop.build()
    store, name = shop.workspace.log.store, f"{'0' * 32}.parquet"
    for folder in ("gold/daily_revenue", "_reread", "_damaged"):
        store.write(f"{folder}/{name}", b"")
        os.utime(store.url(f"{folder}/{name}"), (2**32, 2**32))
    before = everything(shop)

    run_maintain(shop)

    assert before - everything(shop) == {shop.home / "lake/gold/daily_revenue" / name}


def test_nothing_expires_early_for_having_been_built_while_the_clock_was_behind(shop):
    retain(shop, keep="30d")
    for day, step in ((1, 0), (2, -100)):
        shop.now += timedelta(days=step)
        shop.trade(day)
        shop.build()

    done = run_maintain(shop, days_later=100)

    assert done.expired_releases == 0
    assert done.expired_deliveries == {}


def test_a_writer_that_last_looked_at_a_release_that_is_gone_does_not_block_vacuum(shop):
    retain(shop)
    shop.trade(1)
    shop.build()
    idle = shop.rival().workspace.log
    idle.latest()
    shop.trade(2)
    shop.build()
    assert run_maintain(shop, days_later=8).removed_files

    with idle.lease():
        assert run_maintain(shop).removed_files == 0


def test_expired_deliveries_leave_the_disk_and_what_needs_them_says_so(shop):
    retain(shop, keep="30d")
    shop.deliver(1, *(sale(n, 1) for n in range(30)), sale(99, 1, "-77.7"))
    shop.build()
    shop.now += timedelta(days=20)
    shop.deliver("2011-03-01-b.csv", sale(200, 2))
    shop.build()
    run_maintain(shop)
    digests, raw = shop.digests(), shop.state(BRONZE).deliveries["2011-03-01.csv"].raw_path

    assert run_maintain(shop, days_later=11).expired_deliveries == {BRONZE: ["2011-03-01.csv"]}
    run_maintain(shop, days_later=8)  # by when the releases that named it have expired too

    assert not (shop.home / "lake" / raw).exists()
    assert shop.digests() == digests
    assert shop.build().release is None
    assert shop.value(f"SELECT count(*) FROM {BRONZE}") == 1
    assert shop.rows("SELECT line, raw FROM meta.quarantine") == [(32, None)]
    found = verify(shop.workspace, shop.scope(), None, 1)
    assert found.passed
    assert found.skipped == {SILVER: 1}

    shop.deliver(5, sale(0, 1, "11"))  # late data still finds its key
    shop.build()
    assert shop.revenue() == {1: 40, 2: 1}
    retain(shop, keep="30d", sql=sales_lines.sql.replace("upper(", "lower("))
    result = shop.build()
    assert result.held == {SILVER: march(1), GOLD: march(1)}
    assert shop.revenue() == {1: 40, 2: 1}
    assert "its raw rows have expired" in result.problems[0]


def test_an_expired_value_does_not_stay_in_a_pack_that_another_day_keeps(shop):
    retain(shop, keep="30d")
    shop.deliver(1, *(sale(n, 1) for n in range(30)), sale(99, 1, "-77.7"))
    shop.deliver(2, sale(100, 2))
    shop.deliver(3, sale(100, 2, "2"))
    shop.build()
    assert len({m.exceptions.path for m in shop.state(SILVER).merged.values()}) == 1
    run_maintain(shop, days_later=31)
    run_maintain(shop, days_later=8)

    kept = (shop.home / "lake/_ledgers" / SILVER / "exceptions").iterdir()
    assert {raw for file in kept for raw in pl.read_parquet(file)["raw"]} == {None}

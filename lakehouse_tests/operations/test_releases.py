"""Chunks, candidates, diffs, rollbacks, and what a person may overrule."""

from dataclasses import replace
from datetime import date

import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.engine.plan import chunks
from lakehouse.errors import RefusedError, UsageError
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.decisions import approve, withdraw
from lakehouse.operations.promote import publish
from lakehouse.operations.rollback import rollback
from lakehouse.operations.verify import verify
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse_tests.lakes import (
    BRONZE,
    GOLD,
    MAY_CHANGE,
    SILVER,
    as_text,
    march,
    revenue_of,
    sale,
    schema,
)

DOUBLED = revenue_of("amount * 2")


def data_files(lake):
    return set((lake.home / "lake").rglob("*.parquet"))


def test_a_long_backfill_is_published_in_chunks_and_resumes_where_it_stopped(shop, monkeypatch):
    shop.configure(chunk_days=3)
    shop.trade(*range(1, 11))
    commit = ReleaseLog.commit
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012

        def stop_at_the_third(log, manifest):
            if manifest.release == 3:
                raise KeyboardInterrupt
            return commit(log, manifest)

        patch.setattr(ReleaseLog, "commit", stop_at_the_third)
        shop.build()
    assert max(shop.revenue(release=1)) == 3
    assert max(shop.revenue(release=2)) == 6

    result = shop.build()

    assert result.releases == (3, 4)
    assert result.built[GOLD] == march(7, 8, 9, 10)
    assert shop.revenue() == dict.fromkeys(range(1, 11), 3)


@pytest.mark.parametrize(("partitions", "ends"), [(1, [3, 6, 9, 10]), (15, [5, 10]), (30, [10])])
def test_a_chunk_goes_by_its_partitions_but_has_some_days(shop, monkeypatch, partitions, ends):
    monkeypatch.setattr(chunks, "_LEAST_DAYS", 3)
    monkeypatch.setattr(chunks, "_CHUNK_PARTITIONS", partitions)
    shop.trade(*range(1, 11))

    assert [max(shop.revenue(release=n)) for n in shop.build().releases] == ends


def test_atomic_is_one_release_and_so_is_late_data_however_far_apart(shop):
    shop.configure(chunk_days=2)
    shop.trade(*range(1, 11))
    assert shop.build(atomic=True).releases == (1,)
    shop.deliver("2011-03-10-late.csv", *(sale(f"L{day}", day) for day in (1, 4, 7, 9)))

    assert shop.build().releases == (2,)
    assert shop.build(force=True).releases == (3, 4, 5, 6, 7)


def test_a_throttled_backfill_sleeps_between_releases(shop, monkeypatch):
    rests = []
    monkeypatch.setattr("lakehouse.engine.build.loop.time.sleep", rests.append)
    shop.configure(chunk_days=4, throttle=30)
    shop.build()
    assert [rest for rest in rests if rest >= 1] == [30, 30]


def test_a_candidate_is_unseen_until_it_is_published_unchanged(shop):
    shop.trade(1, 2)
    shop.build()
    shop.deliver(2, sale(200, 2, "5"), sale(201, 2, country="Spain"), sale(202, 2))
    shop.deliver(1)

    staged = shop.cli("build", "--select", f"+{GOLD}", "--stage", "fix", "--json").json
    assert staged["release"] is None
    assert staged["candidate"] == "fix"
    assert shop.revenue() == {1: 3, 2: 3}
    assert pl.read_delta(str(shop.home / "lake/gold/daily_revenue"))["revenue"].sum() == 6
    (gold,) = shop.cli("diff", "fix", "--select", GOLD, "--json").json["tables"]
    assert gold["partitions"] == list(march(1, 2))
    assert gold["added"] == 1
    assert gold["removed"] == 1
    assert gold["changed"] == 1
    assert gold["columns"]["revenue"]["total"] == {"old": "6.000", "new": "7.000"}
    assert gold["columns"]["country"]["distinct"] == {"old": 1, "new": 2}
    assert "1 added, 1 removed, 1 changed" in shop.cli("diff", "fix").out
    files = data_files(shop)

    published = shop.cli("publish", "fix", "--json").json

    assert published["release"] == 2
    assert published["built"] == staged["built"]
    assert shop.revenue() == {2: 7}
    assert data_files(shop) == files
    assert shop.plan() == {}
    assert shop.cli("diff", "--json").json == shop.cli("diff", "1", "2", "--json").json
    again = shop.cli("publish", "fix")
    assert again.status == 2
    assert "There is no candidate fix" in again.err


def test_a_candidate_is_refused_if_its_inputs_moved_but_not_for_other_tables(shop):
    other = lh.Table(
        "gold.other", schema=schema(day=date), inputs=[sales_lines], sql=f"SELECT day FROM {SILVER}"
    )
    shop.trade(1)
    shop.build()
    shop.declare(DOUBLED, other)
    for name in ("first", "second"):
        shop.build(GOLD, candidate=name)
    shop.build("gold.other")

    assert publish(shop.workspace, "first", "reviewed").release == 3
    assert shop.revenue() == {1: 6}
    assert shop.state(GOLD).published["2011-03-01"].release == 3

    shop.declare(daily_revenue, other)
    shop.build(GOLD, candidate="third")
    shop.trade(2)
    shop.build(f"+{SILVER}")
    with pytest.raises(RefusedError, match=r"silver\.sales_lines has changed, in release 4"):
        publish(shop.workspace, "third", "reviewed")


def test_a_diff_shows_a_new_column_and_a_column_gone_null(shop):
    def table(**columns):
        sql = f"SELECT day, customer_id {', 1 AS one' * len(columns)} FROM {SILVER}"
        return lh.Table(
            "gold.t",
            schema=schema(["customer_id"], day=date, customer_id=int, **columns),
            contract=MAY_CHANGE,
            inputs=[sales_lines],
            sql=sql,
        )

    for customer, columns in ((7, {}), ("", {"one": int})):
        shop.deliver(1, sale(1, 1, customer=customer), sale(2, 1, customer=8))
        shop.declare(table(**columns))
        shop.build()

    found = next(t for t in shop.cli("diff", "--json").json["tables"] if t["table"] == "gold.t")
    assert found["schema"] == {"one": {"old": None, "new": "BIGINT"}}
    assert found["columns"]["customer_id"]["null_share"] == {"old": 0, "new": 0.5}


def test_a_rollback_copies_nothing_and_persists_until_the_inputs_change(shop):
    shop.trade(1, 2)
    shop.build()
    shop.deliver(1, sale(100, 1, "300"))
    shop.deliver(2, sale(200, 2, "300"))
    shop.trade(3)
    shop.build()
    files = data_files(shop)

    result, restored = rollback(shop.workspace, 1, "pence for pounds")

    assert result.release == 3
    assert as_text(restored) == {name: list(march(1, 2, 3)) for name in (SILVER, GOLD)}
    assert shop.revenue() == {1: 3, 2: 3}
    assert shop.revenue(release=2)[1] == 300
    assert data_files(shop) == files
    assert pl.read_delta(str(shop.home / "lake/gold/daily_revenue"))["revenue"].sum() == 6
    assert shop.value(f"SELECT count(*) FROM {BRONZE}") == 11
    again = shop.cli("build", "--select", f"+{GOLD}")
    assert again.status == 0
    assert "Rolled back, so left alone" in again.out
    assert shop.revenue() == {1: 3, 2: 3}
    assert shop.cli("plan", "--select", f"+{GOLD}", "--json").json["stale"] == []

    shop.deliver(1, sale(100, 1, "4"))
    assert shop.build().rolled_back == {SILVER: march(2, 3)}
    assert shop.revenue() == {1: 4, 2: 3}
    shop.build(force=True)
    assert shop.revenue() == {1: 4, 2: 300, 3: 3}


def test_a_rollback_of_bad_code_persists_until_the_code_changes(shop):
    shop.trade(1)
    shop.build()
    shop.declare(DOUBLED)
    shop.build()
    rollback(shop.workspace, 1, "doubled")
    assert shop.build().release is None
    assert shop.revenue() == {1: 3}

    shop.declare(replace(DOUBLED, sql=DOUBLED.sql.replace("* 2", "* 3")))
    shop.build()
    assert shop.revenue() == {1: 9}


def test_a_rolled_back_move_is_never_half_redone(shop):
    shop.deliver(1, sale(1, 1, "5"))
    shop.build()
    shop.deliver(3, sale(1, 2, "5"))
    shop.build()
    rollback(shop.workspace, 1, "wrong day")
    shop.deliver(4, sale(2, 2))
    shop.build()
    assert shop.revenue() == {2: 6}


def test_an_approved_partition_is_published_with_who_when_and_why(shop):
    shop.configure(user="finance-on-call")
    shop.spoil(2)
    shop.build()
    with pytest.raises(UsageError, match="Fix that first"):
        approve(shop.workspace, GOLD, "2011-03-02", "impatient")

    result = approve(shop.workspace, SILVER, "2011-03-02", "the refunds are real")

    assert result.passed
    assert as_text(result.built) == {SILVER: march(2), GOLD: march(2)}
    assert shop.revenue() == {2: 8}
    assert len(shop.quarantine()) == 1
    assert shop.value("SELECT decisions[1] FROM meta.releases WHERE release = 2") == {
        "action": "approve",
        "subject": f"{SILVER}/2011-03-02",
        "reason": "the refunds are real",
        "by": "finance-on-call",
        "at": shop.now,
    }
    assert "by finance-on-call: the refunds are real" in shop.cli("releases").out
    assert shop.build().passed
    assert shop.check().passed()
    assert not shop.check().passed(strict=True)
    assert verify(shop.workspace, shop.scope(), None, 1).passed

    shop.deliver(3, sale(9, 2))  # other rows than those that were approved
    assert shop.build().held[SILVER] == march(2)


def test_approved_gold_keeps_the_rows_that_failed(shop):
    columns = schema(day=date, quantity=pa.Column(int, pa.Check.lt(10)))
    shop.declare(
        lh.Table(
            "gold.t",
            schema=columns,
            inputs=[sales_lines],
            sql=f"SELECT day, quantity FROM {SILVER}",
        )
    )
    shop.deliver(1, sale(1, 1), sale(2, 1, quantity=50))
    shop.build()
    approve(shop.workspace, "gold.t", "2011-03-01", "a bulk order")
    assert shop.value("SELECT sum(quantity) FROM gold.t") == 51


def test_a_withdrawn_delivery_leaves_every_table_but_bronze(shop):
    shop.trade(1)
    shop.deliver(4, sale(100, 2, "900"), sale(400, 4))
    shop.build()
    shop.trade(5)

    result = withdraw(shop.workspace, "2011-03-04.csv", "a test file")

    assert result.release == 2
    assert shop.revenue() == {1: 3}
    assert shop.value(f"SELECT count(*) FROM {BRONZE}") == 5
    shop.build()
    (account,) = verify(shop.workspace, shop.scope(), 1, 1).accounts
    assert shop.revenue() == {1: 3, 5: 3}
    assert account.withdrawn == 2
    assert account.unaccounted == 0


def test_withdrawing_a_replacement_brings_back_the_bytes_before_it(shop):
    shop.trade(2)
    shop.build()
    shop.spoil(2)
    shop.build()
    assert withdraw(shop.workspace, "2011-03-02.csv", "bad export").passed
    assert shop.build().passed
    assert shop.revenue() == {2: 3}
    assert shop.quarantine() == []


def test_staging_nothing_discards_what_was_staged_under_that_name(shop):
    shop.build()
    path = shop.deliver(1, sale(1, 1))
    shop.build(candidate="x")
    path.unlink()
    assert shop.build(candidate="x").candidate is None
    assert shop.workspace.log.candidates() == []

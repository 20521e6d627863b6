"""Each release is recorded once, on any instance."""

import dagster as dg
import pytest

import lakehouse as lh
from lakehouse.cli.results import record_release
from lakehouse.engine.build import BuildResult
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.hashing import hash_of
from lakehouse.progress import no_progress
from lakehouse_tests.lakes import GOLD, march


def recorded_days(run):
    events = run.get_asset_materialization_events()
    return tuple(event.partition for event in events if event.asset_key.path[0] == "gold")


def test_an_instance_with_no_daemon_cursors_keeps_the_bookmark(shop, dagster, monkeypatch):
    as_on_dagster_plus = property(lambda _: NotImplementedError("no daemon cursor storage"))
    monkeypatch.setattr(dg.DagsterInstance, "daemon_cursor_storage", as_on_dagster_plus)
    shop.trade(1)
    assert len(recorded_days(dagster.run("build_stale"))) == 10
    shop.trade(2)
    assert recorded_days(dagster.run("build_stale")) == march(2)
    assert recorded_days(dagster.run("build_stale")) == ()


@pytest.mark.parametrize("lake", ["the same", "recreated"])
def test_a_bookmark_among_the_daemon_cursors_counts_until_a_run_has_one(shop, dagster, lake):
    shop.trade(1)
    shop.build()
    release = shop.workspace.current_release()
    key = f"lakehouse-{hash_of(release.store.location)[:12]}"
    published_at = release.manifest.published_at if lake == "the same" else "2999-01-01"
    dagster.instance.daemon_cursor_storage.set_cursor_values({key: f"1 {published_at}"})
    shop.trade(2)

    expected = march(2) if lake == "the same" else march(*range(1, 11))
    assert recorded_days(dagster.run("build_stale")) == expected
    assert recorded_days(dagster.run("build_stale")) == ()


def test_a_new_key_prefix_starts_a_new_history(shop, dagster):
    shop.trade(1)
    shop.cli("build", "--select", f"+{GOLD}")
    old = shop.workspace.project
    days = {"start": old.start, "end": old.end, "timezone": old.zone.key}
    shop.use(lh.Project([daily_revenue], name=old.name, key_prefix="shop", **days))

    record_release(shop.workspace, BuildResult(""), no_progress)

    assert dagster.facts(f"shop.{GOLD}", "2011-03-01")["dagster/partition_row_count"] == 1

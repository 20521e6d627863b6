"""Files replaced under old releases: an invoice is taken out of packs, a ledger and a delivery."""

import dataclasses
import gzip
import hashlib
import shutil
from contextlib import suppress

import polars as pl
import pytest
from msgspec.structs import replace

from lakehouse.digests import digest
from lakehouse.engine.build import apply_change
from lakehouse.engine.state.change import Change
from lakehouse.errors import RefusedError
from lakehouse.operations import rollback as rollback_module
from lakehouse.operations.rollback import rollback
from lakehouse.storage.data.packs import Packer
from lakehouse.storage.data.parquet import scan, write_rows
from lakehouse.storage.data.ranges import by_file
from lakehouse.storage.gc.vacuum import vacuum
from lakehouse.storage.metadata.inventory import find_damage, inventory
from lakehouse.storage.metadata.log import ORIGINALS
from lakehouse.storage.metadata.rewrite import rewritable, rewriting
from lakehouse.storage.records import RAW, Pin
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, Shop, sale
from lakehouse_tests.orders import standing
from lakehouse_tests.storage.faults import Killed, failing_at
from lakehouse_tests.storage.specimen import LAKES, declared

MARKER = "z" * 12  # the greatest invoice number, so that statistics have it too


class Without:
    """An edit that takes the marker's rows out of every file. It leaves gold's totals alone."""

    def __init__(self, store):
        self.store, self.moved, self.raw = store, {}, {}

    def __call__(self, release):
        edited = {name: self.table(release.table(name)) for name in (BRONZE, SILVER)}
        return {name: state for name, state in edited.items() if state != release.table(name)}

    def table(self, state):
        entries = state.entries.values()
        files = [f for each in (*state.published.values(), *entries) for f in each.files]
        for path, ranges in by_file(f for f in files if f not in self.moved).items():
            self.rewrite_file(path.rpartition("/")[0], ranges)
        partitions = {
            key: replace(part, published=self.version(part.published, bool(entries)))
            for key, part in state.partitions.items()
        }
        deliveries = {key: self.delivery(each) for key, each in state.deliveries.items()}
        entries = {entry.key: self.with_new_files(entry) for entry in entries}
        return dataclasses.replace(
            state, partitions=partitions, deliveries=deliveries, entries=entries
        )

    def rewrite_file(self, folder, ranges):
        old = [scan(self.store, [each]).collect() for each in ranges]
        new = [r.filter(~pl.any_horizontal(pl.col(pl.String).eq_missing(MARKER))) for r in old]
        packer = Packer(self.store, folder)
        if sum(map(len, new)) < sum(map(len, old)):
            list(map(packer.add, new))
            packer.flush()
        self.moved.update(zip(ranges, packer.files or ranges, strict=True))

    def with_new_files(self, record):
        return replace(record, files=tuple(map(self.moved.get, record.files)))

    def version(self, old, is_silver):
        new = self.with_new_files(old)
        if is_silver and new.rows != old.rows:
            return new.with_digests(digest(scan(self.store, new.files).collect()), {})
        return new

    def delivery(self, old):
        content = self.store.read(old.raw_path)
        if MARKER.encode() in content and old.raw_path not in self.raw:
            kept = b"".join(n for n in content.splitlines(True) if MARKER.encode() not in n)
            self.store.create(path := f"{RAW}/00/{self.store.new_name()}", kept)
            sha256 = hashlib.sha256(kept).hexdigest()
            self.raw[old.raw_path] = {"raw_path": path, "sha256": sha256, "size": len(kept)}
        return replace(self.with_new_files(old), **self.raw.get(old.raw_path, {}))


def with_history(shop):
    """Two releases, a pin and a candidate, which share packs that begin with the marker."""
    shop.deliver(1, sale(MARKER, 1), sale(1, 1))
    shop.deliver(2, sale(2, 2), sale(3, 2))
    shop.build()
    shop.workspace.log.pin("close", Pin(1))
    shop.deliver(4, sale(4, 4))
    shop.build()
    shop.deliver(5, sale(5, 5))
    shop.build(candidate="next")
    return shop


def publish_without(shop):
    """Change the current release, by an ordinary commit."""
    edit = Without(shop.workspace.log.store)
    apply_change(shop.workspace, lambda release: Change(tables=edit(release)))


def rewrite_all(shop, edit=None):
    log = shop.workspace.log
    with rewriting(
        log, shop.workspace.decide("test", "an invoice", "it was asked for")
    ) as rewriter:
        edit = edit or Without(log.store)
        return [name for name, path in rewritable(log).items() if rewriter.rewrite(path, edit)]


def invoices(shop, name):
    """Each day's invoices in a release, read a range at a time."""
    release = shop.workspace.log.named(name)
    days = release.table(SILVER).filled.items()
    rows = {key.day.day: scan(release.store, version.files).collect() for key, version in days}
    return {day: sorted(own["invoice_no"]) for day, own in rows.items()}


FIRST = {1: ["1"], 2: ["2", "3"]}
WANTED = {"close": FIRST, "2": {**FIRST, 4: ["4"]}, "next": {**FIRST, 4: ["4"], 5: ["5"]}}


def files_with_marker(store):
    found = []
    for name in (each.name for each in store.walk("")):
        content = store.read(name)
        if name.endswith(".parquet"):
            content = pl.read_parquet(content).write_json().encode()
        elif name.endswith(".gz"):
            content = gzip.decompress(content)
        found += [name] * (MARKER.encode() in content)
    return found


def test_every_release_reads_the_new_files_and_clean_up_takes_the_old(shop_anywhere):
    shop = with_history(shop_anywhere)
    log = shop.workspace.log
    folders = {name.partition("/")[0] for name in files_with_marker(log.store)}
    assert folders == {"_raw", "_ledgers", "_pages", "bronze", "silver"}

    publish_without(shop)
    assert rewrite_all(shop) == ["release 1", "release 2", "environment next"]
    assert rewrite_all(shop) == []
    vacuum(log, None, dry_run=False)

    for name, wanted in WANTED.items():
        assert invoices(shop, name) == wanted
        assert find_damage(log.named(name), [BRONZE, SILVER, GOLD]) == []
        assert [each.reason for each in log.named(name).manifest.rewrites] == ["it was asked for"]
    assert shop.rows(f"SELECT invoice_no FROM {SILVER} WHERE day(day) = 2", 1) == [("2",), ("3",)]
    assert log.store.names(ORIGINALS) == []
    # Only Delta's history is left, and a log that is deleted is written again without it.
    (left,) = files_with_marker(log.store)
    log.store.delete_folder(left.rpartition("/")[0])
    apply_change(shop.workspace, lambda release: Change())
    assert files_with_marker(log.store) == []
    assert sorted(shop.delta(SILVER)["invoice_no"]) == ["1", "2", "3", "4"]


def test_a_kill_at_any_step_leaves_each_release_as_it_was_or_as_it_will_be(shop):
    publish_without(with_history(shop))
    before, outcomes = {name: invoices(shop, name) for name in WANTED}, set()

    def copy(name):
        return Shop(shutil.copytree(shop.home, shop.home.with_name(str(name))))

    # Nothing names a new file until a manifest is moved into place.
    counted = copy("counted")
    with failing_at(None, only="replace") as steps:
        rewrite_all(counted)
    for step in range(len(steps)):
        lake = copy(step)
        with failing_at(step, only="replace"), suppress(Killed):
            rewrite_all(lake)
        vacuum(log := lake.workspace.log, None, dry_run=False)

        is_done = {name: bool(log.named(name).manifest.rewrites) for name in WANTED}
        for name in WANTED:
            assert invoices(lake, name) == (WANTED if is_done[name] else before)[name], step
        outcomes.add(sum(is_done.values()))
        assert len(rewrite_all(lake)) == 3 - sum(is_done.values())
        vacuum(log, None, dry_run=False)
        assert {name: invoices(lake, name) for name in WANTED} == WANTED
        assert all("_delta_log" in name for name in files_with_marker(log.store))
    assert outcomes == {0, 1, 2}


def test_clean_up_spares_the_files_of_a_rollback_that_read_the_original(shop, monkeypatch):
    publish_without(with_history(shop))
    other, restore, done = shop.rival(), rollback_module._moves, []

    def meanwhile(*arguments):
        moves = restore(*arguments)
        done.extend(rewrite_all(other))
        vacuum(other.workspace.log, None, dry_run=False)
        return moves

    monkeypatch.setattr(rollback_module, "_moves", meanwhile)
    assert rollback(shop.workspace, 1, "a race")[0].release == 4
    vacuum(other.workspace.log, None, dry_run=False)

    assert "release 1" in done
    assert invoices(shop, "4")[1] == ["1", MARKER]


def test_of_two_rewriters_the_second_is_refused(shop_anywhere):
    shop = with_history(shop_anywhere)
    publish_without(shop)
    log = shop.workspace.log
    with rewriting(log, shop.workspace.decide("test", "an invoice", "first")) as first:
        assert first.rewrite(rewritable(log)["release 1"], Without(log.store))
        with pytest.raises(RefusedError, match="Another process is rewriting"):
            rewrite_all(shop.rival())
    assert rewrite_all(shop.rival()) == ["release 2", "environment next"]


def test_a_candidate_that_is_discarded_meanwhile_stays_discarded(shop):
    log = with_history(shop).workspace.log
    without = Without(log.store)

    def edit(release):
        if release.number == 3:
            log.discard("next")
        return without(release)

    assert rewrite_all(shop, edit) == ["release 1"]
    assert log.candidates() == []


def test_releases_that_shared_a_page_share_its_replacement(shop):
    shop.deliver(1, sale(MARKER, 1), sale(1, 1))
    shop.build(BRONZE)
    shop.build(SILVER)
    shop.build(GOLD)
    assert rewrite_all(shop) == ["release 1", "release 2"]
    first, second = (shop.workspace.log.release(n).manifest.tables[BRONZE] for n in (1, 2))
    assert first.pages == second.pages


def test_a_release_of_format_1_can_be_rewritten(tmp_path):
    shutil.copytree(LAKES / "format_1", tmp_path / "lake")
    lake = declared(tmp_path)
    log, table = lake.workspace.log, "gold.totals"
    old = {each.path for each in inventory(log.release(1), table)}
    now = standing(lake)

    def doubled(release):
        state, parts = release.table(table), {}
        for key, version in state.filled.items():
            rows = scan(log.store, version.files).with_columns(pl.col("total") * 2).collect()
            files = (write_rows(log.store, "gold/totals", rows),)
            parts[key] = replace(state.partitions[key], published=replace(version, files=files))
        return {table: dataclasses.replace(state, partitions={**state.partitions, **parts})}

    assert rewrite_all(lake, doubled) == ["release 1", "environment next"]
    vacuum(log, None, dry_run=False)

    assert lake.rows(f"SELECT total FROM {table} ORDER BY day", release=1) == [(16,), (0,)]
    assert not any(map(log.store.exists, old))
    assert standing(lake) == now

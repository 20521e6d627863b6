"""Where each delivered row went. Wherever there are files to count, they are counted."""

from dataclasses import dataclass

from lakehouse.engine.compiled import CompiledTable
from lakehouse.engine.deliveries import counting
from lakehouse.engine.draft import Lake
from lakehouse.engine.ledger.reading import Ledger
from lakehouse.engine.recipes import recipes
from lakehouse.storage.parquet import count_rows
from lakehouse.storage.release import Release
from lakehouse.tables.calendar import Calendar


@dataclass(frozen=True)
class Account:
    table: str
    delivered: int
    accepted: int
    quarantined: int
    superseded: int  # by a later version of their key, or of their file
    deletes: int
    filtered: int  # by the table's own query
    withdrawn: int
    waiting: int  # for a partition that is held or not yet built

    @property
    def unaccounted(self) -> int:
        settled = self.accepted + self.quarantined + self.superseded + self.deletes + self.filtered
        return self.delivered - settled - self.withdrawn - self.waiting


def account(table: CompiledTable, release: Release, calendar: Calendar) -> Account:
    state = release.table(table.name)
    deliveries = release.table(str(table.declared.source)).deliveries
    outcomes = dict(
        Ledger(state, release.store).exceptions(state.feeds)["outcome"].value_counts().rows()
    )

    accepted = waiting = replaced = filtered = withdrawn = 0
    counts = counting(deliveries.values(), is_keyed=table.declared.is_keyed)
    for key, delivery in deliveries.items():
        entry = state.entries.get(key)
        if entry and entry.counts and (entry.files or not entry.fault):
            filtered += delivery.rows - entry.rows
        elif delivery.withdrawn:
            withdrawn += delivery.rows
        elif key in counts:
            waiting += delivery.rows
        else:
            replaced += delivery.rows

    wanted = recipes(table, release, calendar)
    for key, recipe in wanted.items():
        version, feed = state.partition(key).published, state.feeds.get(key)
        if version is None or version.recipe.inputs != recipe.inputs:
            waiting += feed.accepted if feed else 0
        elif table.declared.history:  # its changes are folded, so its rows cannot be counted
            accepted += feed.accepted if feed else 0
        else:
            accepted += count_rows(release.store, version.files) - (feed.reversals if feed else 0)
    return Account(
        table.name,
        delivered=count_rows(release.store, {f for d in deliveries.values() for f in d.files})
        + sum(delivery.rows for delivery in deliveries.values() if delivery.expired),
        accepted=accepted,
        quarantined=outcomes.get("quarantined", 0),
        superseded=outcomes.get("superseded", 0) + replaced,
        deletes=outcomes.get("tombstone", 0),
        filtered=filtered,
        withdrawn=withdrawn,
        waiting=waiting,
    )


def unaccounted_in_records(table: CompiledTable, lake: Lake, calendar: Calendar) -> int:
    """The same sum with no file read: from bronze to the ledger, and on to each partition."""
    state, deliveries = lake.table(table.name), lake.table(str(table.declared.source)).deliveries
    entries = [entry for entry in state.entries.values() if entry.counts and entry.files]
    invented = sum(max(0, entry.rows - deliveries[entry.key].rows) for entry in entries)
    feeds = state.feeds.values()
    resolved = sum(f.accepted + f.superseded + f.tombstones + f.quarantined for f in feeds)
    lost = abs(sum(entry.rows for entry in entries) - resolved)
    for key, recipe in () if table.declared.history else recipes(table, lake, calendar).items():
        version, feed = state.partition(key).published, state.feeds.get(key)
        if version and (version.recipe.code, version.recipe.inputs) == (recipe.code, recipe.inputs):
            lost += abs(version.rows - (feed.accepted + feed.reversals if feed else 0))
    return invented + lost

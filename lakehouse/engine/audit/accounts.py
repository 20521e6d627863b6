"""Where each delivered row went. Wherever there are files to count, they are counted."""

from dataclasses import dataclass

from lakehouse.engine.compile.tables import CompiledModel, CompiledTable
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.engine.merge.repeats import counting
from lakehouse.engine.state.deliveries import has_other_source
from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.data.parquet import count_rows
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources
from lakehouse.tables.calendar import Calendar


@dataclass(frozen=True)
class Account:
    """What became of all the rows that were delivered for one table."""

    table: str
    delivered: int
    accepted: int
    quarantined: int
    superseded: int  # by a later version of their key, or of their file
    deletes: int
    filtered: int  # by the table's own query
    withdrawn: int
    waiting: int  # for a partition that is held or not yet built
    unnested: int = 0  # the rows that its query made beyond one for each delivered row
    erased: int = 0

    @property
    def unaccounted(self) -> int:
        placed = self.accepted + self.quarantined + self.superseded + self.deletes + self.filtered
        return self.delivered + self.unnested - placed - self.withdrawn - self.waiting - self.erased


def account(table: CompiledModel, release: Release, calendar: Calendar) -> Account:
    """Account for a merged table's delivered rows, by reading its files."""
    state = release.table(table.name)
    deliveries = Sources(release, table.declared.sources).deliveries
    exceptions = Ledger(state, release.store).exception_files(state.merged).lazy()
    outcomes = dict(exceptions.group_by("outcome").len().collect(engine="streaming").rows())

    accepted = waiting = replaced = filtered = withdrawn = unnested = 0
    counts = counting(table, deliveries.values(), state.entries)
    for delivery in deliveries.values():
        entry = state.entries.get(delivery.key)
        if entry and entry.counts and (entry.files or not entry.fault):
            filtered += delivery.rows - entry.lines
            unnested += entry.unnested or 0
        elif delivery.withdrawn:
            withdrawn += delivery.rows
        elif delivery.key in counts:
            waiting += delivery.rows
        else:
            replaced += delivery.rows

    for key, fingerprint in strategy_for(table).fingerprints(release, calendar).items():
        version, merge = state.partition(key).published, state.merged.get(key)
        if version is None or version.fingerprint.inputs != fingerprint.inputs:
            waiting += merge.accepted if merge else 0
        elif table.declared.history:  # its changes are folded, so its rows cannot be counted
            accepted += merge.accepted if merge else 0
        else:
            accepted += count_rows(release.store, version.files) - (merge.reversals if merge else 0)
    erased = sum(delivery.erased for delivery in deliveries.values())
    expired = sum(delivery.rows for delivery in deliveries.values() if delivery.expired)
    in_bronze = count_rows(release.store, {f for d in deliveries.values() for f in d.files})
    return Account(
        table.name,
        delivered=in_bronze + expired + erased,
        accepted=accepted,
        quarantined=outcomes.get("quarantined", 0),
        superseded=outcomes.get("superseded", 0) + replaced,
        deletes=outcomes.get("tombstone", 0),
        filtered=filtered,
        withdrawn=withdrawn,
        waiting=waiting,
        unnested=unnested,
        erased=erased,
    )


def unaccounted_in_records(table: CompiledTable, lake: LakeState, calendar: Calendar) -> int:
    """Count the rows lost or invented from bronze to the ledger to each partition, by records."""
    state, deliveries = lake.table(table.name), Sources(lake, table.declared.sources).deliveries
    if has_other_source(state, deliveries):
        return 0
    entries = [entry for entry in state.entries.values() if entry.counts and entry.files]
    invented = sum(max(0, entry.lines - deliveries[entry.key].rows) for entry in entries)
    resolved = (
        m.accepted + m.superseded + m.tombstones + m.quarantined for m in state.merged.values()
    )
    lost = abs(sum(entry.rows for entry in entries) - sum(resolved))
    wanted = {} if table.declared.history else strategy_for(table).fingerprints(lake, calendar)
    for key in wanted.keys() & state.published.keys():
        built, merged = state.published[key], state.merged.get(key)
        was, now = built.fingerprint, wanted[key]
        if (was.code, was.inputs) == (now.code, now.inputs):
            lost += abs(built.rows - (merged.accepted + merged.reversals if merged else 0))
    return invented + lost

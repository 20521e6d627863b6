"""Judging each snapshot of a dimension by its size, since it deletes every key that it lacks."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from statistics import median_high

from lakehouse.contracts.catalog import VOLUME, graded
from lakehouse.contracts.validation import as_warnings
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.sources.deliveries import usable
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Delivery, LedgerEntry
from lakehouse.tables.partitioning import WHOLE
from lakehouse.tables.verdict import Verdict

_BASELINE = 7  # snapshots


@dataclass(frozen=True)
class Snapshots:
    """The volume verdict on each snapshot, by its delivery's key, in order of arrival."""

    verdicts: Mapping[str, Verdict]

    @classmethod
    def of(cls, table: CompiledTable, state: TableState, source: TableState) -> "Snapshots":
        """Judge a table's snapshots. There are none unless it has snapshots and a volume."""
        if not (table.declared.history and table.has(VOLUME)):
            return cls({})
        approved = state.partition(WHOLE).approved_snapshots
        return cls(_judge(table, usable(source.deliveries.values()), state.entries, approved))

    @property
    def holding(self) -> list[str]:
        """The failed snapshots that no good one has followed. They hold the table."""
        keys = list(self.verdicts)
        last_good = max((n for n, k in enumerate(keys) if not self.verdicts[k].blocks), default=-1)
        return keys[last_good + 1 :]

    @property
    def skipped(self) -> set[str]:
        """The failed snapshots that a good one has followed. They never take effect."""
        return {key for key, verdict in self.verdicts.items() if verdict.blocks} - {*self.holding}

    def verdict(self, judged_before: Collection[str]) -> Verdict | None:
        """Return the verdict on the latest snapshot, or on a new one before it that warns."""
        if not self.verdicts:
            return None
        *earlier, latest = self.verdicts
        new = (self.verdicts[key] for key in reversed(earlier) if key not in judged_before)
        if self.verdicts[latest].failed:
            return self.verdicts[latest]
        return next((v for v in new if v.failed and not v.blocks), self.verdicts[latest])


def _judge(
    table: CompiledTable,
    deliveries: Iterable[Delivery],
    entries: Mapping[str, LedgerEntry],
    approved: Collection[str],
) -> dict[str, Verdict]:
    verdicts, sizes, limit = {}, list[int](), table.contract.volume
    for delivery in deliveries:
        if (entry := entries.get(delivery.key)) is None or entry.fault:
            continue
        if sizes:
            usual = median_high(sizes[-_BASELINE:])
            fault = (
                f"the {entry.rows:,} rows of the snapshot {delivery.key} are {{}} "
                f"{'above' if entry.rows > usual else 'below'} the usual {usual:,}"
            )
            verdict = VOLUME.judge(abs(entry.rows - usual) / usual, limit, fault)
        else:
            verdict = VOLUME.unmeasured("no snapshot came before it", limit)
        (verdict,) = graded(table.contract, [verdict])
        if delivery.key in approved:  # its size is the usual one from here on
            (verdict,) = as_warnings([verdict])
            if entry.rows:
                sizes = []
        if entry.rows and not verdict.blocks:
            sizes.append(entry.rows)
        verdicts[delivery.key] = verdict
    return verdicts

"""Partitions that a check holds: the delivery or the code at fault, and the way out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from lakehouse.contracts.catalog import DELIVERIES, SCHEMA
from lakehouse.diagnosis import commands
from lakehouse.diagnosis.evidence import Evidence
from lakehouse.diagnosis.reach import delivered_to
from lakehouse.diagnosis.states import Problem
from lakehouse.engine.merge.snapshots import Snapshots
from lakehouse.engine.state.deliveries import delivery_faults
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Hold
from lakehouse.tables.partitioning import PartitionKey

_Remedy = Literal["build", "edit", "withdraw", "approve"]
_SAMPLES = 5

_ADVICE: dict[_Remedy, str] = {
    "build": "Its deliveries or its code have changed since. To try it again, run:",
    "edit": "Its query fails. Correct the code, and then run:",
    "withdraw": (
        "Land a corrected file under the same name, and build. To go on without the file, run:"
    ),
    "approve": "Correct the data or the code, and build. To publish the rows as they are, run:",
}


def held(evidence: Evidence, table: str) -> Iterator[Problem]:
    """Yield a problem for each group of partitions that fail the same checks for a like cause."""
    parts = evidence.partitions(table)
    by_key = {part.key: part.hold for part in parts if part.hold and part.hold.cause == "check"}
    holds = _Holds(evidence, table, by_key)
    groups = defaultdict(list)
    for key, hold in holds.by_key.items():
        failed = tuple(verdict.check for verdict in hold.verdicts if verdict.blocks)
        groups[holds.remedy(key), failed].append(key)
    for (remedy, _), keys in groups.items():
        yield holds.problem(remedy, keys)


@dataclass(frozen=True)
class _Holds:
    """The partitions of one table that its own checks hold."""

    evidence: Evidence
    table: str
    by_key: dict[PartitionKey, Hold]

    @property
    def state(self) -> TableState:
        return self.evidence.release.table(self.table)

    @property
    def sources(self) -> Sources:
        return Sources(self.evidence.release, self.state.header.sources)

    def remedy(self, key: PartitionKey) -> _Remedy:
        if (step := self.evidence.steps[self.table].get(key)) and step.is_work:
            return "build"
        if self.by_key[key].query_failed:
            return "edit"
        faulty = self.faulty[key]
        is_withdrawable = faulty and all(map(self._is_mostly_bad, faulty))
        return "withdraw" if is_withdrawable and not self._has_new_code(key) else "approve"

    def problem(self, remedy: _Remedy, keys: Sequence[PartitionKey]) -> Problem:
        release, holds = self.evidence.release, [self.by_key[key] for key in keys]
        failed = [verdict for hold in holds for verdict in hold.verdicts if verdict.blocks]
        names = sorted({name for key in keys for name in self.faulty[key]})
        faulty = [self.sources.origin(name) for name in names]
        at_fault = tuple(f"{source}/{delivery.key}" for source, delivery in faulty)
        blames_code = remedy == "edit" or any(map(self._has_new_code, keys))
        problem = Problem(
            "held",
            self.table,
            tuple(keys),
            holds[0].reason,
            _ADVICE[remedy],
            commands.BUILD,
            deliveries=at_fault or self._recent_deliveries(keys),
            code=self.evidence.declared_at(self.table) if blames_code else None,
            samples=tuple(sample for verdict in failed for sample in verdict.samples)[:_SAMPLES],
        )
        checks = ", ".join(dict.fromkeys(verdict.check for verdict in failed))
        if remedy == "withdraw":
            reason = f"fails {checks} in {self.table}"
            return replace(problem, command=commands.withdraw(release, faulty, reason))
        if remedy == "approve":
            reason = f"accepted despite {checks}"
            return replace(problem, command=commands.approve(release, self.table, keys, reason))
        return problem

    @cached_property
    def faulty(self) -> dict[PartitionKey, set[str]]:
        """The keys of the deliveries whose own faults hold each partition."""
        state, sources = self.state, self.sources
        found: dict[PartitionKey, set[str]] = {key: set() for key in self.by_key}
        if not sources.names:
            return found
        table = self.evidence.workspace.tables.model(self.table)
        faults = delivery_faults(state, sources)
        for key, hold in self.by_key.items():
            failed = {verdict.check for verdict in hold.verdicts if verdict.blocks}
            if SCHEMA.name in failed and key in state.merged:
                found[key].update(name for name, rows in state.merged[key].invalid.items() if rows)
            if DELIVERIES.name in failed:
                for fault in faults.get(key, ()):
                    if fault.problem or fault.unplaced_share > table.declared.max_invalid:
                        found[key].add(fault.key)
            source = self.evidence.release.table(sources.names[0])  # snapshots have only one
            found[key].update(Snapshots.of(table, state, source).holding)
        return {key: names & sources.deliveries.keys() for key, names in found.items()}

    def _is_mostly_bad(self, delivery: str) -> bool:
        """Return whether withdrawing a delivery would take out few rows that are published."""
        entry = self.state.entries[delivery]
        sound = (k for k in entry.partitions if k in self.state.published and k not in self.by_key)
        return bool(entry.fault) or sum(entry.partitions[key] for key in sound) * 2 <= entry.rows

    def _has_new_code(self, key: PartitionKey) -> bool:
        version, tried = self.state.published.get(key), self.by_key[key].fingerprint
        was = version.fingerprint if version else tried
        return (was.code, was.contract) != (tried.code, tried.contract)

    def _recent_deliveries(self, keys: Sequence[PartitionKey]) -> tuple[str, ...]:
        """Return the deliveries that have reached some partitions since they last passed."""
        versions = map(self.state.published.get, keys)
        since = min(version.release if version else 0 for version in versions)
        return delivered_to(self.evidence, self.table, keys, since)

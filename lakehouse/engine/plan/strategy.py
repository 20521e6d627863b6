"""What the planner needs to know of a kind of table. `materialize.strategies` implements it."""

from collections.abc import Callable
from typing import ClassVar, Protocol

from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Fingerprint
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import Partitioning, PartitionKey

Explain = Callable[[PartitionKey, Fingerprint, Fingerprint], str]


class PlanStrategy(Protocol):
    """The half of a table's strategy that does no I/O."""

    # A changed partition is built even if it is new and out of range.
    builds_unasked: ClassVar[bool]

    def fingerprints(self, lake: LakeState, calendar: Calendar) -> dict[PartitionKey, Fingerprint]:
        """Return what each partition should be built from, given the lake as it stands."""

    def explainer(self, lake: LakeState, calendar: Calendar) -> Explain:
        """Return a function that says why a partition's old and new inputs differ."""

    def outdated(self, lake: LakeState, calendar: Calendar) -> dict[PartitionKey, str]:
        """Return the partitions that are stale whatever their fingerprints, each with why."""

    def gaps(self, state: TableState, partitioning: Partitioning) -> set[PartitionKey]:
        """Return the partitions that a table which reads them must count as missing."""

"""What a plan is made of: one step for each stale partition."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.records import Fingerprint, Partition
from lakehouse.tables.partitioning import PartitionKey

Action = Literal[
    "build",
    "recheck",  # check the published rows again
    "hold",  # because of an input
    "stay_held",  # since nothing about it has changed
    "stay_rolled_back",  # likewise
]
KeysByTable = dict[str, tuple[PartitionKey, ...]]


@dataclass(frozen=True)
class Step:
    """What to do for one partition, and why."""

    table: str
    partition: PartitionKey
    action: Action
    reason: str  # for people
    fingerprint: Fingerprint
    is_forced: bool = False  # write its files again, even if the rows come out the same
    has_moved_dependency: bool = False  # it is stale only since what a check compared has changed
    is_reused: bool = False  # an environment had its rows, so they were only checked

    @property
    def is_work(self) -> bool:
        return self.action not in ("stay_held", "stay_rolled_back")

    def record_in(self, lake: LakeState) -> Partition:
        """Return its partition's record."""
        return lake.table(self.table).partition(self.partition)


def by_table(steps: Iterable[Step]) -> KeysByTable:
    """Return the steps' partitions, in order."""
    keys = defaultdict(set)
    for step in steps:
        keys[step.table].add(step.partition)
    return {table: tuple(sorted(partitions)) for table, partitions in keys.items()}

"""What an operation, such as a rollback or a repair, asks of the next release."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import CodeArchive, Decision, Environment
from lakehouse.tables.partitioning import PartitionKey

PartitionSet = Mapping[str, Set[PartitionKey]]  # by table


@dataclass(frozen=True, kw_only=True)
class Change:
    """A change to a release, as data. A build applies it, then builds what it made stale."""

    tables: Mapping[str, TableState] = field(default_factory=dict)  # records to put in place
    dropped: Set[str] = frozenset()  # tables to publish no longer
    rebuild: PartitionSet = field(default_factory=dict)  # even if they are up to date
    reread: PartitionSet = field(default_factory=dict)  # read their deliveries again
    resync: Set[str] = frozenset()  # sources to pull whole
    kept_from: int | None = None  # let earlier releases expire
    decision: Decision | None = None  # who asked for it, and why
    notes: Sequence[str] = ()  # for the user
    requested: PartitionSet = field(default_factory=dict)  # if stale, even outside the scope
    reusable: Release | None = None  # an environment, in which to look before computing anything
    is_erasure: bool = False
    may_drop: bool = False  # partitions that the project no longer has a place for
    environment: Environment | None = None  # that the release is for, if not for production
    checkout: CodeArchive | None = None  # to record, if not today's files

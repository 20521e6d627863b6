"""What Dagster must record of a release, as plain data that can go to another process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import Grain, PartitionKey
from lakehouse.tables.verdict import Verdict

VerdictsByKey = Mapping[PartitionKey, Sequence[Verdict]]  # TABLE_WIDE has the whole table's


@dataclass(frozen=True)
class Materialized:
    """One published partition, as Dagster records it."""

    digest: str
    code_version: str
    metadata: dict[str, int | bool]
    is_stale: bool  # its inputs have changed since


@dataclass(frozen=True)
class TableChanges:
    """One table's partitions to record as materialized, checked or failed."""

    name: str
    grain: Grain | None
    parents: Sequence[str]
    materialized: Mapping[PartitionKey, Materialized]  # in order
    verdicts: VerdictsByKey
    held_by_this_run: Sequence[PartitionKey]  # apart from those that it was asked for
    failed: Sequence[PartitionKey]  # the rest that are held, damaged or gone, since any time
    standing: VerdictsByKey  # its state, and a failure of each check that holds a partition


@dataclass(frozen=True)
class RunReport:
    """Everything that one Dagster run records."""

    prefix: str  # the project's key prefix
    calendar: Calendar
    tables: Sequence[TableChanges]
    bookmark: dict[str, str]  # to store after the events; empty unless the release is newer
    warnings: Sequence[str] = ()
    problems: Sequence[str] = ()  # which fail the run
    is_transient: bool = False

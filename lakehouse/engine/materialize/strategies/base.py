"""What every kind of table must be able to do, and what the kinds that run a query share."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Generic, TypeVar

from msgspec.structs import replace

from lakehouse.concurrency import batches
from lakehouse.contracts.validation import Rejections
from lakehouse.engine.compile.tables import CompiledModel, CompiledTable
from lakehouse.engine.materialize.recheck import recheck
from lakehouse.engine.materialize.reuse import with_own_files
from lakehouse.engine.materialize.writer import hold_for
from lakehouse.engine.plan.fingerprints import InputHashes
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.plan.strategy import Explain
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.runtime.executor import run_in_batches
from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Fingerprint, Outcome, Partition, TableHeader, Version
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import Partitioning, PartitionKey
from lakehouse.tables.verdict import Verdicts

T = TypeVar("T", bound=CompiledTable)


@dataclass(frozen=True)
class Strategy(ABC, Generic[T]):
    """How one kind of table is planned and built. Methods that take no context do no I/O."""

    table: T
    builds_unasked: ClassVar[bool] = False
    builds_in_plan: ClassVar[bool] = False  # its real rows decide what is stale downstream

    def fingerprints(self, lake: LakeState, calendar: Calendar) -> dict[PartitionKey, Fingerprint]:
        """Return what each partition should be built from, given the lake as it stands."""
        table, inputs = self.table, self.input_hashes(lake, calendar)
        keys = calendar.partitioning(table.grain).keys
        return {
            key: Fingerprint(table.as_of(key).code_hash, inputs.get(key, ""), table.contract_hash)
            for key in keys
        }

    @abstractmethod
    def input_hashes(self, lake: LakeState, calendar: Calendar) -> InputHashes:
        """Hash what each partition reads."""

    def explainer(self, lake: LakeState, calendar: Calendar) -> Explain:
        """Return a function that says why a partition's old and new inputs differ."""
        return lambda key, old, new: "its deliveries changed"

    def outdated(self, lake: LakeState, calendar: Calendar) -> dict[PartitionKey, str]:
        """Return the partitions that are stale whatever their fingerprints, each with why."""
        return {}

    @abstractmethod
    def gaps(self, state: TableState, partitioning: Partitioning) -> set[PartitionKey]:
        """Return the partitions that a table which reads them must count as missing."""

    @abstractmethod
    def ingest(self, context: Context, reread: Set[PartitionKey]) -> None:
        """Bring the records that `input_hashes` reads up to date, before anything is planned."""

    @abstractmethod
    def materialize(self, context: Context, steps: Sequence[Step]) -> Iterable[Outcome]:
        """Build each step's partition, and return the outcomes in order."""

    def reuse(
        self, context: Context, found: Sequence[tuple[Step, Version]]
    ) -> dict[PartitionKey, Outcome]:
        """Return the outcomes of the steps that an environment's versions can stand in for."""
        steps = [step for step, _ in found]
        outcomes = self.materialize(context, steps)
        return dict(zip((step.partition for step in steps), outcomes, strict=True))

    def annotated(
        self, context: Context, keys: Iterable[PartitionKey], outcomes: Iterable[Outcome]
    ) -> list[Outcome]:
        """Give outcomes what they take from the lake as it stands, and no fingerprint shows."""
        return list(outcomes)

    @abstractmethod
    def recheck(self, context: Context, keys: Sequence[PartitionKey]) -> Iterable[Verdicts]:
        """Check published partitions again as they are on disk, and return verdicts in order."""

    @abstractmethod
    def header(self, context: Context) -> TableHeader:
        """Return the shape that the next release should record."""

    @abstractmethod
    def waiting_since(self, context: Context) -> Iterable[datetime]:
        """Return when each input that it has yet to publish became available."""


class ModelStrategy(Strategy[CompiledModel]):
    """A table whose rows come from a query, and are built in batches of partitions."""

    @abstractmethod
    def sizes(self, context: Context) -> Callable[[PartitionKey], int]:
        """Return a function that gives about the bytes that building a partition reads."""

    @abstractmethod
    def stage(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        """Build one batch of partitions. This may run on another thread or machine."""

    @abstractmethod
    def rejections(
        self, context: Context, keys: Sequence[PartitionKey]
    ) -> dict[PartitionKey, Rejections]:
        """Return what is recorded of the rows that published partitions left out."""

    def gaps(self, state: TableState, partitioning: Partitioning) -> set[PartitionKey]:
        parts = state.partitions.values()
        complete = {part.key for part in parts if part.published and not (part.hold or part.gaps)}
        return set(partitioning.keys) - complete

    def materialize(self, context: Context, steps: Sequence[Step]) -> Iterable[Outcome]:
        name, size = self.table.name, self.sizes(context)
        items: dict[Hashable, Step] = {
            (s.partition, s.fingerprint, s.record_in(context.transaction).approved): s
            for s in steps
        }
        return run_in_batches(context, name, self._stage, items, size=lambda s: size(s.partition))

    @classmethod
    def _stage(cls, context: Context, name: str, steps: list[Step]) -> list[Outcome]:
        return cls(context.tables.model(name)).stage(context, steps)

    def reuse(
        self, context: Context, found: Sequence[tuple[Step, Version]]
    ) -> dict[PartitionKey, Outcome]:
        """Check an environment's rows as if they had just been built."""
        name = self.table.name
        own = {step.partition: with_own_files(context, step, version) for step, version in found}
        versions = {key: version for key, version in own.items() if version}
        trial = context.transaction.copy()
        trial.set_header(name, self.table.header)
        trial.put(name, (Partition(key, version) for key, version in versions.items()))
        checked = self.recheck(dataclasses.replace(context, transaction=trial), list(versions))
        return {
            key: hold_for(version.fingerprint, verdicts, version.rejects)
            or replace(version, release=0, published_at=None).with_verdicts(verdicts)
            for (key, version), verdicts in zip(versions.items(), checked, strict=True)
        }

    def recheck(self, context: Context, keys: Sequence[PartitionKey]) -> Iterator[Verdicts]:
        published, done = context.state(self.table.name).published, 0
        for batch in batches(keys, lambda key: published[key].memory, context.runtime.batch_bytes):
            yield from recheck(context, self.table, self.rejections(context, batch))
            done += len(batch)
            context.runtime.progress(f"{self.table.name}: checks", done, len(keys))

    def header(self, context: Context) -> TableHeader:
        table, last_day = self.table, self.table.contract.last_day
        if last_day is None or context.calendar.today <= last_day:
            return table.header
        fix = f"Query {', '.join(read.name for read in table.reads)} instead."
        return replace(table.header, retired=f"{table.name} was kept until {last_day}. {fix}")

    def behind(self, context: Context) -> dict[PartitionKey, Version | None]:
        """Return the partitions whose inputs have moved on, each with what it has published."""
        published = context.state(self.table.name).published
        wanted = self.fingerprints(context.transaction, context.calendar)
        built = {key: version.fingerprint.inputs for key, version in published.items()}
        return {
            key: published.get(key) for key in wanted if wanted[key].inputs != built.get(key, "")
        }

"""Bronze: a source's deliveries as they came, filed by the day on which they arrived."""

from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from datetime import datetime

from lakehouse.contracts.validation import readable
from lakehouse.engine.compile.tables import CompiledSource
from lakehouse.engine.ingest.bronze import read_deliveries
from lakehouse.engine.ingest.poll import poll_source
from lakehouse.engine.materialize.strategies.base import Strategy
from lakehouse.engine.plan.fingerprints import InputHashes, delivery_hashes
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.deliveries import deliveries_by_day
from lakehouse.engine.state.transaction import LakeState
from lakehouse.errors import UsageError
from lakehouse.hashing import hash_of
from lakehouse.sources.connectors import connector_for
from lakehouse.sources.connectors.files import new_files
from lakehouse.sources.deliveries import unreadable
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Delivery, Fingerprint, Outcome, TableHeader, Version
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import Partitioning, PartitionKey
from lakehouse.tables.verdict import Verdicts


class RawStrategy(Strategy[CompiledSource]):
    """Ingesting writes the files, so building only lists them. Bronze is never held."""

    builds_unasked = builds_in_plan = True

    def input_hashes(self, lake: LakeState, calendar: Calendar) -> InputHashes:
        return delivery_hashes(lake.table(self.table.name))

    def gaps(self, state: TableState, partitioning: Partitioning) -> set[PartitionKey]:
        # A source takes all its deliveries at once, so once built, its other days are just empty.
        failed = {key for key, p in state.partitions.items() if any(v.blocks for v in p.verdicts)}
        return failed if state.partitions else set(partitioning.keys)

    def ingest(self, context: Context, reread: Set[PartitionKey]) -> None:
        if (quiet_for := context.request.scope.quiet_for) is not None:
            poll_source(context, self.table.declared, quiet_for)
        read_deliveries(context, self.table, reread)

    def materialize(self, context: Context, steps: Sequence[Step]) -> Iterator[Outcome]:
        days = deliveries_by_day(context.state(self.table.name))
        return (listing_of(days.get(step.partition, []), step.fingerprint) for step in steps)

    def recheck(self, context: Context, keys: Sequence[PartitionKey]) -> Iterable[Verdicts]:
        return (context.state(self.table.name).published[key].verdicts for key in keys)

    def header(self, context: Context) -> TableHeader:
        return context.state(self.table.name).header  # its deliveries decide its columns

    def waiting_since(self, context: Context) -> Iterable[datetime]:
        source, poll = self.table.declared, context.transaction.polls.get(self.table.name)
        if source.kafka or source.changes:
            return [] if poll else self._waiting_in_log(context)
        if poll:
            files = poll.listed
        else:
            files = connector_for(source, context.workspace.settings).list_files()
        known = context.state(source.name).deliveries.values()
        return (file.landed_at for file in new_files(files, known))

    def _waiting_in_log(self, context: Context) -> list[datetime]:
        """Return the time of the first message that has not been read, if there is one."""
        connector = connector_for(self.table.declared, context.workspace.settings)
        known = context.state(self.table.name).deliveries.values()
        with overlay(context.store) as store, suppress(UsageError):  # a build or a probe will say
            lag = connector.peek(known, store, context.calendar).lag
            return [lag.oldest] if lag and lag.oldest else []
        return []


def listing_of(filed: Sequence[Delivery], fingerprint: Fingerprint) -> Version:
    """Return the partition of bronze that some deliveries make."""
    return Version(
        fingerprint,
        digest=hash_of([(d.key, d.sha256, d.reading) for d in filed]) if filed else "",
        files=tuple(dict.fromkeys(file for delivery in filed for file in delivery.files)),
        newest_event=max((delivery.arrived_at for delivery in filed), default=None),
    ).with_verdicts([readable(unreadable(filed))])

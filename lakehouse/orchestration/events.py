"""The translation of a run report into Dagster events, for each partition and each clause."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import dagster as dg

from lakehouse.orchestration.asset_checks import by_check, outcome
from lakehouse.orchestration.compat import private
from lakehouse.orchestration.compat.event_log import BulkEventLog, store_events
from lakehouse.orchestration.compat.event_rows import Evaluation, Materialization, Target
from lakehouse.orchestration.compat.private import Event
from lakehouse.orchestration.keys import asset_key, partition_key, partitions
from lakehouse.orchestration.run_report import RunReport, TableChanges, VerdictsByKey
from lakehouse.orchestration.run_tags import write_bookmarks
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import TABLE_WIDE, WHOLE, Grain, PartitionKey

# A partition is stale to Dagster if an input has a new version since the event that it points at.
_BEFORE_ANY_EVENT = 1
_BATCH = 1000  # partitions in one query
_ANY_ASSET = dg.AssetKey("lakehouse")
_Targets = dict[PartitionKey, Target]


@dataclass(frozen=True)
class Reporter:
    """A source of Dagster events for one running op."""

    context: dg.OpExecutionContext
    prefix: str  # the project's key prefix
    quietly: bool = False  # store events in the log, instead of yielding them

    def events(self, report: RunReport) -> Iterator[Event]:
        """Yield all of a report's events."""
        yield from self.changes(report)
        yield from self.standing(report)

    def standing(self, report: RunReport) -> Iterator[Event]:
        """Yield the evaluations that must come last, since a check is shown by its newest."""
        for changes in report.tables:
            yield from self.evaluations(changes.name, changes.standing)

    def changes(self, report: RunReport) -> Iterator[Event]:
        """Yield what has changed, then move the bookmark and mark the failed partitions."""
        instance = self.context.instance
        for changes in report.tables:
            yield from self._send(self._materializations(changes))
            yield from self.evaluations(changes.name, changes.verdicts)
        self._mark_failed(report)
        instance.has_asset_key(_ANY_ASSET)  # a read, so that all the above is written
        write_bookmarks(self.context, report.bookmark)
        for warning in report.warnings:
            self.context.log.warning(warning)
        for changes in report.tables:
            held = [(self._asset(changes.name), partition_key(k)) for k in changes.held_by_this_run]
            private.mark_planned(self.context, self.context.run_id, held)

    def evaluations(self, table: str, verdicts: VerdictsByKey) -> Iterator[Event]:
        """Yield a check evaluation for each clause of each partition.

        Each points at its partition's newest materialization, or the UI would not show it.
        """
        targets = self._newest_materializations(table, [k for k in verdicts if k != TABLE_WIDE])
        if TABLE_WIDE in verdicts and (newest := self._newest_materializations(table, [WHOLE])):
            targets[TABLE_WIDE] = newest[WHOLE]
        # A check's headline is its newest evaluation, so failures go last.
        asset = self._asset(table)
        yield from self._send(
            Evaluation(asset, partition_key(key), name, targets.get(key), **outcome(own))
            for key in sorted(verdicts, key=lambda key: any(v.failed for v in verdicts[key]))
            for name, own in by_check(verdicts[key], key).items()
        )

    def as_evaluation(self, table: str, result: dg.AssetCheckResult) -> dg.AssetCheckEvaluation:
        """Return a check's result as an evaluation of the table's newest materialization."""
        return Evaluation(
            self._asset(table),
            None,
            str(result.check_name),
            self._newest_materializations(table, [WHOLE]).get(WHOLE),
            result.passed,
            result.severity,
            result.description,
            result.metadata,
        ).to_dagster()

    def _send(self, events: Iterable[Materialization | Evaluation]) -> Iterator[Event]:
        if self.quietly:
            store_events(self.context, events)
        else:
            yield from (event.to_dagster() for event in events)

    def _asset(self, table: str) -> dg.AssetKey:
        return asset_key(table, self.prefix)

    def _mark_failed(self, report: RunReport) -> None:
        """Show what is held or damaged as failed, in a separate run so that this one can pass."""
        missed = []
        for changes in (changes for changes in report.tables if changes.failed):
            shown = self.statuses(changes.name, changes.grain, report.calendar)
            keys = (k for k in changes.failed if shown.get(k, "MATERIALIZED") == "MATERIALIZED")
            missed += [(self._asset(changes.name), partition_key(key)) for key in keys]
        if missed:
            why = "These partitions are held, damaged or rolled back. See each asset's state check."
            private.add_failed_run(self.context, missed, why)

    def statuses(
        self, table: str, grain: Grain | None, calendar: Calendar
    ) -> dict[PartitionKey, str]:
        """Return how Dagster shows each partition: MATERIALIZED, FAILED or IN_PROGRESS."""
        instance, asset = self.context.instance, self._asset(table)
        if (definition := partitions(grain, calendar)) is None:
            return {WHOLE: "FAILED"} if private.has_failed(instance, asset) else {}
        keys = list(map(str, calendar.partitioning(grain).keys))
        shown = instance.get_status_by_partition(asset, keys, definition) or {}
        return {PartitionKey.parse(key): status.name for key, status in shown.items() if status}

    def _materializations(self, changes: TableChanges) -> Iterator[Materialization]:
        current = {self._asset(p): self._input(p) for p in changes.parents if changes.materialized}
        outdated = dict.fromkeys(current, (_BEFORE_ANY_EVENT, "older"))
        asset = self._asset(changes.name)
        for key, each in changes.materialized.items():
            inputs = outdated if each.is_stale else current
            tags = private.version_tags(each.digest or "empty", each.code_version, inputs)
            yield Materialization(asset, partition_key(key), each.metadata, tags)

    def _input(self, table: str) -> tuple[int, str]:
        """Return the event id and the data version of an input's newest materialization."""
        for record in self.context.instance.fetch_materializations(self._asset(table), 1).records:
            tags = record.asset_materialization.tags if record.asset_materialization else None
            return record.storage_id, (tags or {}).get(private.DATA_VERSION_TAG, "INITIAL")
        return _BEFORE_ANY_EVENT, "NULL"

    def _newest_materializations(self, table: str, keys: list[PartitionKey]) -> _Targets:
        """Find each partition's newest materialization. WHOLE stands for any partition."""
        log, asset = self.context.instance.event_log_storage, self._asset(table)
        targets: _Targets = {}
        if isinstance(log, BulkEventLog):  # which knows this run's without a query
            own = log.materializations(self.context.run_id, asset)
            targets = {key: own[str(key)] for key in keys if str(key) in own}
        keys = [key for key in keys if key not in targets]
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            expected = len(targets) + len(batch)
            texts = None if batch == [WHOLE] else list(map(str, batch))
            wanted = dg.AssetRecordsFilter(asset, texts)
            cursor = None
            while len(targets) < expected:
                page = self.context.instance.fetch_materializations(wanted, len(batch), cursor)
                for record in page.records:  # newest first
                    key = PartitionKey.parse(str(record.partition_key)) if texts else WHOLE
                    target = Target(record.storage_id, record.run_id, record.timestamp)
                    targets.setdefault(key, target)
                if not page.has_more:
                    break
                cursor = page.cursor
        return targets

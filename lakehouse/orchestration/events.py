"""A run's report as Dagster events, one for each partition and each of its clauses."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import dagster as dg

from lakehouse.orchestration.asset_checks import by_check, outcome
from lakehouse.orchestration.compat import private
from lakehouse.orchestration.keys import asset_key, partition_key, partitions
from lakehouse.orchestration.run_report import RunReport, TableChanges, VerdictsByKey
from lakehouse.tables.partitioning import TABLE_WIDE, WHOLE, PartitionKey

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation


# A partition is stale to Dagster if an input has a new version since the event that it points at.
_BEFORE_ANY_EVENT = 1
_ANY_ASSET = dg.AssetKey("lakehouse")
_Type = dg.DagsterEventType
_Targets = dict[PartitionKey, private.CheckTarget]


def read_bookmark(instance: dg.DagsterInstance, key: str) -> str:
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key, "")


@dataclass(frozen=True)
class Reporter:
    context: dg.OpExecutionContext

    def events(self, report: RunReport) -> Iterator[Event]:
        instance = self.context.instance
        for changes in report.tables:
            yield from self._materializations(changes)
            yield from self.evaluations(changes.name, changes.verdicts)
        self._mark_missed_holds(report)
        instance.has_asset_key(_ANY_ASSET)  # a read, so that all the above is written
        if report.bookmark:
            instance.daemon_cursor_storage.set_cursor_values(report.bookmark)
        for warning in report.warnings:
            self.context.log.warning(warning)
        for changes in report.tables:
            for key in changes.held_by_this_run:
                self._mark_failed(changes.name, key, self.context.run_id)

    def evaluations(self, table: str, verdicts: VerdictsByKey) -> Iterator[Event]:
        """Each points at its partition's newest materialization, or the UI would not show it."""
        targets = self._newest_materializations(table, [k for k in verdicts if k != TABLE_WIDE])
        if TABLE_WIDE in verdicts and (newest := self._newest_materializations(table, [WHOLE])):
            targets[TABLE_WIDE] = newest[WHOLE]
        # A check's headline is its newest evaluation, so failures go last.
        for key in sorted(verdicts, key=lambda key: any(v.failed for v in verdicts[key])):
            for name, own in by_check(verdicts[key], key).items():
                yield dg.AssetCheckEvaluation(
                    asset_key(table),
                    name,
                    target_materialization_data=targets.get(key),
                    blocking=False,  # the run decides for itself which verdicts fail it
                    partition=partition_key(key),
                    **outcome(own),
                )

    def store(self, each: Event) -> None:
        """In place of yielding it, which also logs it, and so takes twice as long."""
        kind, data = _Type.ASSET_CHECK_EVALUATION, cast(Any, each)
        if isinstance(each, dg.AssetMaterialization):
            kind, data = _Type.ASSET_MATERIALIZATION, private.StepMaterializationData(each)
        step = self.context.get_step_execution_context().step
        event = dg.DagsterEvent(
            kind.value,
            self.context.job_name,
            step.handle,
            event_specific_data=data,
            step_key=step.key,
        )
        self.context.instance.report_dagster_event(event, self.context.run_id, logging.DEBUG)

    def _mark_failed(self, table: str, key: PartitionKey, run_id: str) -> None:
        """A partition shows as failed if a run that planned it fails without materializing it."""
        planned = private.AssetMaterializationPlannedData(asset_key(table), partition_key(key))
        event = dg.DagsterEvent.build_asset_materialization_planned_event(
            self.context.job_name, self.context.op_handle.name, planned
        )
        self.context.instance.report_dagster_event(event, run_id)

    def _mark_missed_holds(self, report: RunReport) -> None:
        """Another build's holds must not fail this run, so they get a failed run of their own."""
        instance, missed = self.context.instance, []
        for changes in (changes for changes in report.tables if changes.held_by_others):
            keys, definition = changes.held_by_others, partitions(changes.grain, report.calendar)
            shown = definition and instance.get_status_by_partition(
                asset_key(changes.name), list(map(str, keys)), definition
            )
            for key in keys:
                status = (shown or {}).get(str(key))
                if status is None or status.name == "MATERIALIZED":
                    missed.append((changes.name, key))
        if missed:
            started = dg.DagsterRun(self.context.job_name, status=dg.DagsterRunStatus.STARTED)
            run = instance.add_run(started)
            for name, key in missed:
                self._mark_failed(name, key, run.run_id)
            instance.report_run_failed(
                run, "These partitions were held by a build that Dagster missed."
            )

    def _materializations(self, changes: TableChanges) -> Iterator[dg.AssetMaterialization]:
        inputs = {parent: self._input(parent) for parent in changes.parents if changes.materialized}
        for key, each in changes.materialized.items():
            tags = {
                private.DATA_VERSION_TAG: each.digest or "empty",
                private.DATA_VERSION_IS_USER_PROVIDED_TAG: "true",
                private.CODE_VERSION_TAG: each.code_version,
            }
            for parent, current in inputs.items():
                pointer, version = (_BEFORE_ANY_EVENT, "older") if each.is_stale else current
                tags[private.get_input_event_pointer_tag(asset_key(parent))] = str(pointer)
                tags[private.get_input_data_version_tag(asset_key(parent))] = version
            yield dg.AssetMaterialization(
                asset_key(changes.name),
                partition=partition_key(key),
                metadata=each.facts,
                tags=tags,
            )

    def _input(self, table: str) -> tuple[int, str]:
        """The id and the data version of an input's newest materialization."""
        for record in self.context.instance.fetch_materializations(asset_key(table), 1).records:
            tags = record.asset_materialization.tags if record.asset_materialization else None
            return record.storage_id, (tags or {}).get(private.DATA_VERSION_TAG, "INITIAL")
        return _BEFORE_ANY_EVENT, "NULL"

    def _newest_materializations(self, table: str, keys: list[PartitionKey]) -> _Targets:
        """Find each partition's newest materialization. WHOLE stands for any partition."""
        targets: _Targets = {}
        for start in range(0, len(keys), 1000):
            batch, cursor, found = keys[start : start + 1000], None, len(targets)
            texts = None if batch == [WHOLE] else list(map(str, batch))
            wanted = dg.AssetRecordsFilter(asset_key(table), texts)
            while len(targets) - found < len(batch):
                page = self.context.instance.fetch_materializations(wanted, len(batch), cursor)
                for record in page.records:  # newest first
                    key = PartitionKey.parse(str(record.partition_key)) if texts else WHOLE
                    target = private.CheckTarget(
                        storage_id=record.storage_id,
                        run_id=record.run_id,
                        timestamp=record.timestamp,
                    )
                    targets.setdefault(key, target)
                if not page.has_more:
                    break
                cursor = page.cursor
        return targets

"""A lake's real Dagster instance, asked the questions that the UI asks."""

import gc
from contextlib import contextmanager

import dagster as dg
from dagster._core.asset_graph_view.asset_graph_view import AssetGraphView
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus

from lakehouse.orchestration.definitions import definitions_for
from lakehouse.orchestration.instance import open_instance

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def asset_key(table):
    return dg.AssetKey(table.split("."))


def range_tags(first, last):
    return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}


def failure_of(run):
    """Return the error of a failed run's one failed step, as text."""
    assert not run.success
    (failure,) = run.get_step_failure_events()
    return failure.step_failure_data.error.to_string()


class Dagster:
    def __init__(self, lake, instance):
        self.lake, self.instance = lake, instance

    @classmethod
    @contextmanager
    def beside(cls, lake):
        with open_instance(lake.workspace.settings) as instance:
            yield cls(lake, instance)
            # A sensor's or schedule's context resets Dagster's current instance as it is collected.
            # If that happened in a later test, it would put back this one, which is gone by then.
            gc.collect()

    @property
    def definitions(self):
        return definitions_for(self.lake.workspace)

    def run(self, job, first=None, last=None, select=(), definitions=None):
        return (
            (definitions or self.definitions)
            .resolve_job_def(job)
            .execute_in_process(
                run_config=QUIET,
                instance=self.instance,
                tags=range_tags(first, last) if first else {},
                asset_selection=[asset_key(table) for table in select] or None,
                raise_on_error=False,
            )
        )

    def statuses(self, table):
        """MATERIALIZED or FAILED, for each partition that is either."""
        partitions = self.definitions.resolve_asset_graph().get(asset_key(table)).partitions_def
        found = self.instance.get_status_by_partition(
            asset_key(table), partitions.get_partition_keys(), partitions
        )
        return {key: status.name for key, status in found.items() if status}

    def failed(self, table):
        return tuple(key for key, status in self.statuses(table).items() if status == "FAILED")

    def materialization(self, table, partition):
        wanted = dg.AssetRecordsFilter(asset_key(table), asset_partitions=partition and [partition])
        return self.instance.fetch_materializations(wanted, 1).records[0]

    def facts(self, table, partition):
        metadata = self.materialization(table, partition).asset_materialization.metadata
        return {name: value.value for name, value in metadata.items()}

    def evaluation(self, table, check, partition):
        key = dg.AssetCheckKey(asset_key(table), check)
        history = self.instance.event_log_storage.get_asset_check_execution_history(key, 1000)
        return next(
            (r.evaluation for r in history if r.partition == partition and r.evaluation), None
        )

    def stale(self):
        """The partitions that the UI marks as unsynced, by table."""
        definitions, found = self.definitions, {}
        view = AssetGraphView.for_test(definitions, self.instance)
        resolver = CachingStaleStatusResolver(self.instance, view.asset_graph, view)
        for table in self.lake.workspace.project.tables:
            for key in sorted(self.lake.state(table).published):
                if (
                    resolver.get_status(asset_key(table), None if key == "all" else key)
                    == StaleStatus.STALE
                ):
                    found[table] = (*found.get(table, ()), key)
        return found

"""Small functions over the Dagster internals that have no public equivalent."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import dagster as dg
from dagster._core.definitions import data_version
from dagster._core.definitions.assets.definition.assets_definition import (
    stringify_asset_key_to_input_name,
)
from dagster._core.definitions.utils import is_valid_name
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.storage.daemon_cursor import DaemonCursorStorage
from dagster._core.utils import is_valid_email

DATA_VERSION_TAG = data_version.DATA_VERSION_TAG
Event = dg.AssetMaterialization | dg.AssetCheckEvaluation
AssetPartition = tuple[dg.AssetKey, str | None]


class CheckSpec(dg.AssetCheckSpec):
    """A check whose op output cannot have the name of a table's.

    Dagster would call both the table `gold.fuel_cost` and the check `cost` of `gold.fuel`
    "gold__fuel_cost". No table's name has a capital letter.
    """

    def get_python_identifier(self) -> str:
        return self.asset_key.to_python_identifier(f"CHECK_{self.name}")


def can_depend_on(key: dg.AssetKey) -> bool:
    """Return whether Dagster accepts the name that it gives to an op's input for this asset."""
    return is_valid_name(stringify_asset_key_to_input_name(key))


def is_email(owner: str) -> bool:
    """Return whether Dagster accepts an owner as an e-mail address."""
    return is_valid_email(owner)


def version_tags(
    data: str, code: str, inputs: Mapping[dg.AssetKey, tuple[int, str]]
) -> dict[str, str]:
    """Return the tags from which Dagster decides whether a materialization is stale.

    `inputs` has the event id and the data version of each input that it was built from.
    """
    tags = {
        DATA_VERSION_TAG: data,
        data_version.DATA_VERSION_IS_USER_PROVIDED_TAG: "true",
        data_version.CODE_VERSION_TAG: code,
    }
    for key, (event_id, version) in inputs.items():
        tags[data_version.get_input_event_pointer_tag(key)] = str(event_id)
        tags[data_version.get_input_data_version_tag(key)] = version
    return tags


def daemon_cursor(instance: dg.DagsterInstance, key: str) -> str:
    """Return the daemon cursor that an instance stores under a key, or "" if it has none."""
    with suppress(NotImplementedError):
        # Dagster+ has no such storage, and returns an error object in its place.
        if isinstance(storage := instance.daemon_cursor_storage, DaemonCursorStorage):
            return storage.get_cursor_values({key}).get(key, "")
    return ""


def mark_planned(
    context: dg.OpExecutionContext, run_id: str, held: Iterable[AssetPartition]
) -> None:
    """Record that a run planned some partitions, so that they show as failed if the run fails."""
    for key, partition in held:
        event = dg.DagsterEvent.build_asset_materialization_planned_event(
            context.job_name,
            context.op_handle.name,
            AssetMaterializationPlannedData(key, partition),
        )
        context.instance.report_dagster_event(event, run_id)


def add_failed_run(context: dg.OpExecutionContext, held: list[AssetPartition], why: str) -> None:
    """Record a separate, failed run of the same job, so that some partitions show as failed."""
    started = dg.DagsterRun(context.job_name, status=dg.DagsterRunStatus.STARTED)
    run = context.instance.add_run(started)
    mark_planned(context, run.run_id, held)
    context.instance.report_run_failed(run, why)


def has_failed(instance: dg.DagsterInstance, key: dg.AssetKey) -> bool:
    """Return whether the last run that planned an asset ended without materializing it."""
    planned = instance.get_latest_planned_materialization_info(key)
    made = instance.fetch_materializations(key, 1).records
    if planned is None or (made and made[0].storage_id > planned.storage_id):
        return False
    run = instance.get_run_by_id(planned.run_id)
    return run is not None and run.is_finished


def last_evaluations(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, tuple[int, dg.AssetCheckEvaluation | None]]:
    """Return the id and the result of each check's newest execution, for those that have one."""
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    return {key: (record.id, record.evaluation) for key, record in records.items()}


def awaited_assets(context: dg.AssetExecutionContext) -> set[dg.AssetKey]:
    """Return the assets that the other steps of this run depend on."""
    layer = context.job_def.asset_layer
    others = layer.executable_asset_keys - context.selected_asset_keys
    return {parent for key in others for parent in layer.get(key).parent_keys}


def unexpected_error(run: dg.ExecuteInProcessResult) -> str:
    """Return the message of a run's first error that is not a deliberate `Failure`, or ""."""
    errors = (event.step_failure_data.error for event in run.get_step_failure_events())
    causes = [error.cause or error for error in errors if error]
    return next((cause.message.strip() for cause in causes if cause.cls_name != "Failure"), "")

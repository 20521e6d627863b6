"""Small functions over the Dagster internals that have no public equivalent."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg
from dagster._core.definitions import data_version
from dagster._core.definitions.asset_checks import asset_check_evaluation
from dagster._core.events import AssetMaterializationPlannedData, StepMaterializationData

CheckTarget = asset_check_evaluation.AssetCheckEvaluationTargetMaterializationData
DATA_VERSION_TAG = data_version.DATA_VERSION_TAG
Event = dg.AssetMaterialization | dg.AssetCheckEvaluation
AssetPartition = tuple[dg.AssetKey, str | None]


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


def read_bookmark(instance: dg.DagsterInstance, key: str) -> str:
    """Return the bookmark that an instance stores under a key, or "" if it has none."""
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key, "")


def write_bookmarks(instance: dg.DagsterInstance, bookmarks: Mapping[str, str]) -> None:
    instance.daemon_cursor_storage.set_cursor_values(bookmarks)


def store_event(context: dg.OpExecutionContext, event: Event) -> None:
    """Write an op's event to the event log. Yielding it also logs it, and takes twice as long."""
    data: Any
    if isinstance(event, dg.AssetMaterialization):
        kind, data = dg.DagsterEventType.ASSET_MATERIALIZATION, StepMaterializationData(event)
    else:
        kind, data = dg.DagsterEventType.ASSET_CHECK_EVALUATION, event
    step = context.get_step_execution_context().step
    stored = dg.DagsterEvent(
        kind.value, context.job_name, step.handle, event_specific_data=data, step_key=step.key
    )
    context.instance.report_dagster_event(stored, context.run_id, logging.DEBUG)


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

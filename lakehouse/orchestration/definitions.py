"""The assembly of a project's `Definitions`. Each piece is defined in its own module."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dagster as dg

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.orchestration import automation, keys, specs
from lakehouse.orchestration.job import stale_job
from lakehouse.orchestration.landing import landing
from lakehouse.orchestration.resource import published_tables
from lakehouse.orchestration.runs import measuring_job, run_assets
from lakehouse.orchestration.supervision import supervised
from lakehouse.settings import read_settings
from lakehouse.tables.partitioning import GRAINS
from lakehouse.tables.project import Project

NIGHTLY = "0 2 * * *"


def dagster_definitions(
    project: Project,
    *,
    nightly: str | None = NIGHTLY,
    automate: bool = False,
    resource: str | None = None,
    **settings: Any,
) -> dg.Definitions:
    """Return a project's assets, checks, jobs, schedules, sensors and `duckdb` resource.

    Args:
        project: The project. Its `key_prefix`, if any, goes before each of those names.
        nightly: When the schedule builds whatever is stale, as cron in the project's zone.
            None leaves that schedule out.
        automate: Start the schedules and sensors without anyone switching them on.
        resource: Another key for the `duckdb` resource, if you have your own of that name.
        settings: Values that replace LAKEHOUSE_* variables, such as `home="data/shop"`. With
            `env="pr-12"` its runs build that environment, and it has no sensors.
    """
    workspace = Workspace(project, read_settings(**settings).for_dagster())
    return definitions_for(workspace, nightly=nightly, automate=automate, resource=resource)


def definitions_for(
    workspace: Workspace,
    *,
    nightly: str | None = NIGHTLY,
    automate: bool = False,
    resource: str | None = None,
) -> dg.Definitions:
    """Return the definitions of an open workspace. See `dagster_definitions` for the options."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # checks on partitions are a preview
        warnings.simplefilter("ignore", dg.BetaWarning)  # so is a window that starts too early
        assets = _assets(workspace)
    prefix = workspace.project.key_prefix
    builder = partial(automation.build_stale, workspace)
    stale = stale_job(builder, prefix, partial(supervised, workspace))
    measuring = measuring_job(workspace)
    schedules = [automation.nightly(workspace, stale, nightly, running=automate)] if nightly else []
    schedules.append(automation.hourly(workspace, measuring, running=automate))
    sensors = []
    if not workspace.settings.env:  # an environment takes no delivery, and alerts nobody
        sensors = [
            landing(workspace, stale, running=automate),
            automation.health(workspace, measuring, running=automate),
        ]
    return dg.Definitions(
        assets=[assets],
        jobs=[stale, measuring, *_asset_jobs(workspace)],
        schedules=schedules,
        sensors=sensors,
        resources={resource or keys.prefixed("duckdb", prefix): published_tables(workspace)},
    )


def lazy_definitions(open_workspace: Callable[[], Workspace]) -> Callable[..., dg.Definitions]:
    """Return definitions that are built when Dagster loads them, not when they are imported."""

    @dg.definitions
    def defs() -> dg.Definitions:
        # All the tables are one step, so a process for it would add only the time to start one.
        executor = dg.Definitions(executor=dg.in_process_executor)
        return dg.Definitions.merge(definitions_for(open_workspace()), executor)

    return defs


def _assets(workspace: Workspace) -> dg.AssetsDefinition:
    """Return all the tables as one multi-asset, of which a run may select any subset."""
    calendar, tables = workspace.calendar(workspace.current_release()), workspace.tables.values()
    grains = {table.grain for table in tables}
    partitions = {grain: keys.partitions(grain, calendar) for grain in grains}
    prefix = workspace.project.key_prefix

    @dg.multi_asset(
        name=keys.prefixed("lakehouse", prefix),
        specs=[specs.asset_spec(t, workspace, partitions[t.grain]) for t in tables],
        check_specs=[
            spec for t in tables for spec in specs.check_specs(t, prefix, partitions[t.grain])
        ],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def assets(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with supervised(workspace, context.op_execution_context):
            yield from run_assets(context, workspace)

    return assets


def _asset_jobs(workspace: Workspace) -> Iterator[Any]:
    """Yield a build job and a check job for each grain. Unpartitioned tables go with the days."""
    tables, prefix = workspace.project.tables.items(), workspace.project.key_prefix
    for grain, rule in GRAINS.items():
        suffix = "" if grain == "day" else f"_{rule.adjective}"
        own = [
            keys.asset_key(name, prefix)
            for name, table in tables
            if (table.grain or "day") == grain
        ]
        if own:
            assets = dg.AssetSelection.assets(*own)
            yield dg.define_asset_job(
                keys.prefixed(f"build{suffix}", prefix),
                assets,
                description="Builds what is stale in a partition range.",
                tags={"dagster/priority": "-1"},
            )
            yield dg.define_asset_job(
                keys.prefixed(f"check{suffix}", prefix),
                assets - assets.without_checks(),
                description="Checks what is published, and fails on a broken contract.",
            )

"""Dagster's names for a project's tables, jobs and partitions. `prefix` is its `key_prefix`."""

from datetime import timedelta

import dagster as dg

from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import GRAINS, TABLE_WIDE, WHOLE, Grain, PartitionKey


def asset_key(table: str, prefix: str) -> dg.AssetKey:
    return dg.AssetKey([*filter(None, [prefix]), *table.split(".")])


def table_name(key: dg.AssetKey) -> str:
    return ".".join(key.path[-2:])


def prefixed(name: str, prefix: str) -> str:
    """Return the name of a project's job, op, schedule, sensor, group or resource."""
    return f"{prefix}_{name}" if prefix else name


def partitions(grain: Grain | None, calendar: Calendar) -> dg.PartitionsDefinition[str] | None:
    """Return a grain's partitions as Dagster defines them, with the same keys as ours."""
    if grain is None:
        return None
    partitioning, rule = calendar.partitioning(grain), GRAINS[grain]
    # Dagster stops before the current period unless told how many more to include.
    ahead = sum(end > calendar.now - timedelta(minutes=1) for end in partitioning.ends)
    form = "%Y-%m-%d" if rule.first_day else "%Y-%m-%d-%H:%M"
    return dg.TimeWindowPartitionsDefinition(
        start=str(partitioning.keys[0]),
        end=f"{partitioning.ends[-1].astimezone(calendar.zone):{form}}" if calendar.end else None,
        fmt=form,
        cron_schedule=rule.cron,
        timezone=calendar.zone.key,
        end_offset=ahead if calendar.end else 1,
    )


def partition_key(key: PartitionKey) -> str | None:
    """Return Dagster's key for a partition, or None for a whole table."""
    return None if key in (WHOLE, TABLE_WIDE) else str(key)

"""Taking samples and quoted values out of the events that Dagster has stored of our runs.

Dagster has no call that edits an event, so its own tables are updated.
"""

import json
import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    SqlEventLogStorageTable,
)

from lakehouse.contracts.masking import TELLTALES, Scrubber, without_values


def scrub_history(
    instance: dg.DagsterInstance, jobs: Collection[str], tables: Collection[str], scrubber: Scrubber
) -> None:
    """Scrub the runs of some jobs, and those that have checked any of some tables."""
    log: Any = instance.event_log_storage
    events, checks = SqlEventLogStorageTable.c, AssetCheckExecutionsTable.c
    runs = {run for job in jobs for run in instance.get_run_ids(dg.RunsFilter(job_name=job))}
    with log.index_connection() as db:
        found = db.execute(sa.select(checks.asset_key, checks.run_id).distinct())
        runs |= {run for key, run in found if run and ".".join(json.loads(key)[-2:]) in tables}
    own = events.run_id.in_(runs)
    _scrub(
        log.index_connection,
        scrubber,
        (checks.evaluation_event, checks.run_id.in_(runs)),
        (events.event, own),
    )
    for run in runs:
        if log.is_run_sharded:
            _scrub(partial(log.run_connection, run), scrubber, (events.event, events.run_id == run))
    for folder in (Path(instance.storage_directory(), run, "compute_logs") for run in runs):
        for path in folder.glob("*.err"):
            lines = path.read_text(errors="replace").splitlines(keepends=True)
            path.write_text("".join(map(without_values, lines)))


def _scrub(connect: Callable[[], Any], scrubber: Scrubber, *columns: tuple[Any, Any]) -> None:
    """Rewrite some columns of JSON, each where a condition holds."""
    has_changed = False
    with connect() as db:
        engine = db.engine
        if engine.name == "sqlite":
            db.exec_driver_sql("PRAGMA secure_delete = ON")
        for column, is_own in columns:
            table, may_change = column.table, sa.or_(*(column.contains(w) for w in TELLTALES))
            for number, content in db.execute(
                sa.select(table.c.id, column).where(is_own, may_change)
            ).all():
                if cleaned := scrubber.json(content):
                    db.execute(table.update().where(table.c.id == number).values({column: cleaned}))
                    has_changed = True
    if has_changed and engine.name == "sqlite":  # whose free pages and journal have old rows
        with closing(
            sqlite3.connect(engine.url.database, isolation_level=None, timeout=60)
        ) as file:
            file.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

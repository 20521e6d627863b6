"""The storage of bookmarks as tags on runs, which every kind of instance keeps."""

import time
from collections.abc import Mapping

import dagster as dg

from lakehouse.orchestration.compat.private import daemon_cursor

_LAKE, _BOOKMARK, _WRITTEN_AT = "lakehouse/lake", "lakehouse/release", "lakehouse/recorded_at"
_RUNS_COMPARED = 20  # runs do not end in the order in which they began


def read_bookmark(instance: dg.DagsterInstance, key: str) -> str:
    """Return the bookmark that was last written under a key, or "" if there is none."""
    runs = instance.get_run_records(dg.RunsFilter(tags={_LAKE: key}), limit=_RUNS_COMPARED)
    if not runs:
        return daemon_cursor(instance, key)  # where version 0.1 kept it
    tags = (run.dagster_run.tags for run in runs)
    return max(tags, key=lambda own: own.get(_WRITTEN_AT, "")).get(_BOOKMARK, "")


def write_bookmarks(context: dg.OpExecutionContext, bookmarks: Mapping[str, str]) -> None:
    """Tag the current run with the release that it has recorded."""
    for key, bookmark in bookmarks.items():
        tags = {_LAKE: key, _BOOKMARK: bookmark, _WRITTEN_AT: f"{time.time():.6f}"}
        context.instance.add_run_tags(context.run_id, tags)

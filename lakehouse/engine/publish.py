"""Publish: a draft as the one entry in the release log that makes it visible."""

import platform
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace as replace_state
from datetime import datetime
from functools import cache
from importlib.metadata import version

import msgspec
from msgspec.structs import replace

from lakehouse.engine.activity import record_activity
from lakehouse.engine.clauses.measure import measure
from lakehouse.engine.code import code_of
from lakehouse.engine.context import Context
from lakehouse.engine.gaps import mark_gaps
from lakehouse.engine.plan import Step
from lakehouse.engine.result import by_table, part_of
from lakehouse.storage.records import FORMAT_VERSION, CheckResult, Manifest
from lakehouse.storage.release import TableState

_LIBRARIES = ("lakehouse", "duckdb", "polars", "pandera", "pyarrow", "deltalake", "sqlglot")


@cache
def library_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def has_news(context: Context) -> bool:
    old, new = context.draft.base.manifest.identity, context.workspace.identity(context.draft.base)
    has_new_calendar = old and old != replace(new, location=old.location, landing=old.landing)
    has_expired = context.draft.kept_from != context.draft.base.manifest.kept_from
    return bool(context.draft.changed or context.decisions or has_new_calendar or has_expired)


def manifest_of(context: Context, steps: Sequence[Step], run_id: str, *, staged: bool) -> Manifest:
    """The draft as the next release, with its records written."""
    draft, workspace = context.draft, context.workspace
    if not context.candidate:  # a candidate comes with its marks
        mark_gaps(workspace.tables, draft, context.calendar)
    now, tables = workspace.clock(), dict(draft.base.manifest.tables)
    changed = draft.changed
    usage = {
        name: record_activity(context, name, steps, None if staged else now) for name in changed
    }
    measured = measure(context, [name for name in workspace.tables if name in changed])
    for name in changed:
        state = _stamped(draft.table(name), now)
        tables[name] = replace(
            state.header, pages=draft.base.write_pages(state), release=draft.number
        )
    done = list({(step.table, step.partition): step for step in steps if step.is_work}.values())
    builds = defaultdict(list)
    for step in (step for step in done if step.action == "build"):
        builds[step.table].append(step)
    judged = [
        CheckResult(step.table, step.partition, verdict)
        for step in done
        for verdict in part_of(draft, step).verdicts
    ]
    if candidate := context.candidate:  # the project may have changed since it was staged
        code, checkout = candidate.code, candidate.checkout
    else:
        code = {name: code_of(workspace.tables[name], draft, own) for name, own in builds.items()}
        checkout = workspace.files.keep(draft.store)
    return Manifest(
        FORMAT_VERSION,
        draft.number,
        published_at=now,
        identity=candidate.identity if candidate else workspace.identity(draft.base),
        days=(context.calendar.start, context.calendar.end),
        run_id=run_id,
        tables=tables,
        built=dict(by_table(s for s in done if s.action == "build" and not part_of(draft, s).hold)),
        held=dict(by_table(step for step in done if part_of(draft, step).hold)),
        checks=msgspec.Raw(msgspec.json.encode([*judged, *measured])),
        usage=usage,
        code=code,
        checkout=checkout,
        decisions=tuple(context.decisions),
        kept_from=draft.kept_from,
        libraries=candidate.libraries if candidate else library_versions(),
    )


def _stamped(state: TableState, now: datetime) -> TableState:
    fresh = {
        key: replace(part, published=replace(part.published, published_at=now))
        for key, part in state.partitions.items()
        if part.published and part.published.published_at is None
    }
    return replace_state(state, partitions={**state.partitions, **fresh})

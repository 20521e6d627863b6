"""Turning a transaction into a manifest, the one entry in the release log that publishes it."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from lakehouse.engine.audit.tables import audit_tables
from lakehouse.engine.commit.activity import record_activity
from lakehouse.engine.commit.packs import rewrite_broken_packs
from lakehouse.engine.commit.results import mark_gaps
from lakehouse.engine.plan.steps import Step, by_table
from lakehouse.engine.runtime.context import Context
from lakehouse.installation import library_versions
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import FORMAT_VERSION, CheckResult, Code, Manifest, encode


def has_changes(context: Context) -> bool:
    """Return whether a transaction has anything for a release to record."""
    transaction, base = context.transaction, context.transaction.base.manifest
    old, new = base.identity, context.workspace.identity(transaction.base)
    has_new_calendar = old and old != replace(new, location=old.location, landing=old.landing)
    has_expired = transaction.kept_from != base.kept_from
    has_new_views = base.tables and context.tables.views != base.views
    has_new_settings = has_new_calendar or has_expired or has_new_views
    change = transaction.change
    is_decided = change.decision and not change.reusable  # a promotion may have nothing to publish
    return bool(transaction.changed or is_decided or has_new_settings)


def prepare_manifest(context: Context, steps: Sequence[Step]) -> Manifest:
    """Check the changed tables, write their records, and return the next release's manifest."""
    transaction, workspace = context.transaction, context.workspace
    base, change = transaction.base.manifest, transaction.change
    mark_gaps(context)
    now, changed = workspace.clock(), transaction.changed
    for name in changed:
        with context.runtime.metered(name):
            rewrite_broken_packs(transaction, name)
    shown_at = None if change.environment else now
    unusual = [step for step in steps if step.is_forced or step.is_reused]
    usage = {
        name: record_activity(context, name, [s for s in unusual if s.table == name], shown_at)
        for name in changed
    }
    measured = audit_tables(context, [name for name in workspace.tables if name in changed])
    tables = dict(base.tables)
    for name in changed:
        state = transaction.table(name)
        pages = transaction.base.write_pages(_with_publication_time(state, now))
        tables[name] = replace(state.header, pages=pages, release=transaction.number)
    tables = {name: header for name, header in tables.items() if name not in change.dropped}
    gone = base.dropped | dict.fromkeys(change.dropped, transaction.number)
    done = {(step.table, step.partition): step for step in steps if step.is_work}.values()
    builds = [step for step in done if step.action == "build"]
    checks = [
        CheckResult(s.table, s.partition, v)
        for s in done
        for v in s.record_in(transaction).verdicts
    ]
    return Manifest(
        FORMAT_VERSION,
        transaction.number,
        published_at=now,
        days=(context.calendar.start, context.calendar.end),
        run_id=context.request.run_id,
        tables=tables,
        built=by_table(step for step in builds if not step.record_in(transaction).hold),
        held=by_table(step for step in done if step.record_in(transaction).hold),
        checks=msgspec.Raw(encode([*checks, *measured])),
        usage=usage,
        decisions=(change.decision,) if change.decision else (),
        kept_from=transaction.kept_from,
        dropped={name: number for name, number in sorted(gone.items()) if name not in tables},
        identity=workspace.identity(transaction.base),
        code=_code(context, builds),
        views=context.tables.views,
        checkout=change.checkout or workspace.files.keep(transaction.store),
        libraries=library_versions(),
        environment=change.environment,
        last_erasure=transaction.number if change.is_erasure else base.last_erasure,
    )


def _code(context: Context, builds: Sequence[Step]) -> dict[str, Code]:
    """Return the code that built each table, with how many partitions had each cause."""
    causes: dict[str, Counter[str]] = defaultdict(Counter)
    for step in builds:
        part, new = step.record_in(context.transaction.base), step.fingerprint
        if (last := part.hold or part.published) is None:
            cause = "first build"
        elif last.fingerprint.code != new.code:
            cause = "new code"
        else:
            cause = "retry" if last.fingerprint.inputs == new.inputs else "new input"
        causes[step.table][cause] += 1
    return {n: replace(context.tables[n].recorded_code, causes=dict(causes[n])) for n in causes}


def _with_publication_time(state: TableState, now: datetime) -> TableState:
    fresh = {
        key: replace(state.partitions[key], published=replace(version, published_at=now))
        for key, version in state.published.items()
        if version.published_at is None
    }
    return dataclasses.replace(state, partitions={**state.partitions, **fresh})

"""Keeping the lake small: compaction, retention, and removing what nothing needs."""

from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from lakehouse.engine.build import BuildResult, apply_change
from lakehouse.engine.merge.load import entry_code
from lakehouse.engine.merge.repeats import counting
from lakehouse.engine.runtime.context import Context, open_context
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.operations.compaction import (
    compact_ledger,
    compact_table,
    expire_deliveries,
    forget_raw_values,
)
from lakehouse.operations.environments import drop_environment, expired
from lakehouse.storage.gc.vacuum import vacuum
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.durations import parse_duration
from lakehouse.tables.source import Source


@dataclass(frozen=True)
class Maintenance:
    """What `maintain` did, or in a dry run would do."""

    dry_run: bool
    compacted_files: int  # how many fewer the current release has
    expired_releases: int
    expired_deliveries: dict[str, list[str]]
    removed_files: int
    removed_bytes: int
    expired_environments: list[str]


@dataclass(frozen=True, kw_only=True)
class _Compaction(Change):
    saved_files: int
    expired_releases: int
    expired_deliveries: dict[str, list[str]]


def _compact(workspace: Workspace, release: Release) -> _Compaction:
    project, edit = workspace.project, Transaction(release, release.store)
    saved = 0  # files
    expired = {}
    with open_context(workspace, edit) as context:
        for name, source in project.sources.items():
            if expiring := _expiring(context, source):
                expired[name] = sorted(expiring)
                expire_deliveries(context, name, expiring)
            for child in project.children(name):
                prefix = context.sources(child).prefix(name)
                forget_raw_values(context, child, [prefix + key for key in expiring])
                saved += compact_ledger(context, child)
        saved += sum(compact_table(context, name) for name in project.tables)
    kept_from = _oldest_kept(workspace, release)
    return _Compaction(
        tables=edit.tables,
        kept_from=kept_from,
        saved_files=saved,
        expired_releases=kept_from - release.manifest.kept_from,
        expired_deliveries=expired,
    )


def maintain(
    workspace: Workspace, *, dry_run: bool, vacuums: bool = True
) -> tuple[BuildResult, Maintenance]:
    """Compact and expire in one release, and then remove the files that nothing needs."""
    release = workspace.published_release()
    if dry_run:
        with overlay(release.store) as store:
            result, done = BuildResult(""), _compact(workspace, Release(store, release.manifest))
    else:
        result, done = apply_change(workspace, partial(_compact, workspace))
    environments = expired(workspace.settings, workspace.clock())
    if not dry_run:
        for name in environments:
            drop_environment(workspace.settings, name)
    kept_from = done.kept_from if dry_run else None
    removed = vacuum(workspace.log, kept_from, dry_run=dry_run) if vacuums else (0, 0)
    counts = done.saved_files, done.expired_releases, done.expired_deliveries
    return result, Maintenance(dry_run, *counts, *removed, environments)


def _oldest_kept(workspace: Workspace, release: Release) -> int:
    """Return the first release that was replaced less than `keep_releases` ago."""
    keep, number = workspace.project.keep_releases, release.manifest.kept_from
    while keep is not None and number < release.number:
        # If the clock had stepped back, a release would seem replaced before it was published.
        times = [workspace.log.release(n).manifest.published_at for n in (number, number + 1)]
        if None in times or workspace.clock() - max(filter(None, times)) < keep:
            break
        number += 1
    return number


def _expiring(context: Context, source: Source) -> set[str]:
    """Return the deliveries that are old enough, and that each table which reads them has read."""
    if source.keep is None:
        return set()
    cut_off = context.calendar.now - parse_duration(source.keep, source.name)
    deliveries = context.state(source.name).deliveries
    # None is older than one that an earlier release took, whatever the clock said.
    in_turn = sorted(deliveries.values(), key=lambda d: (d.release, d.seen_at))
    old = {d.key for d in takewhile(lambda d: d.seen_at <= cut_off, in_turn) if not d.expired}
    for table in map(context.tables.model, context.workspace.project.children(source.name)):
        entries, sources = context.state(table.name).entries, context.sources(table.name)
        prefix = sources.prefix(source.name)
        counts = counting(table, sources.deliveries.values(), entries)
        for key in [key for key in old if prefix + key in counts]:
            entry = entries.get(prefix + key)
            is_current = entry and entry.code == entry_code(table, deliveries[key], entry.arrival)
            if not entry or entry.fault or not is_current:
                old.remove(key)
    return old

"""Rebuilding partitions from bronze somewhere else, and comparing them with what is published."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl
import polars.selectors as cs

from lakehouse.contracts.masking import hiding
from lakehouse.engine.build import plan
from lakehouse.engine.build.runner import BuildRunner
from lakehouse.engine.plan.scope import NOTHING, Scope
from lakehouse.engine.plan.steps import by_table
from lakehouse.engine.runtime.context import open_context
from lakehouse.engine.runtime.request import BuildRequest
from lakehouse.engine.state.change import PartitionSet
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import one_line
from lakehouse.progress import Progress, no_progress
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import raise_unless_damaged
from lakehouse.storage.data.sizes import batch_bytes
from lakehouse.storage.data.spill import hash_of_columns, in_shares
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources
from lakehouse.tables.partitioning import PartitionKey

_FLOAT_DIGITS = 10  # a sum of floats depends on the order in which threads add them
_SAMPLES = 3
_COPIES = "_copies"


@dataclass(frozen=True)
class Difference:
    """How a partition's rebuilt rows differ from its published ones, with samples."""

    message: str
    only_published: tuple[dict[str, Any], ...] = ()
    only_rebuilt: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class Mismatch:
    """A partition whose rebuild differs, and the likely cause."""

    table: str
    partition: PartitionKey
    cause: str
    difference: Difference

    def __str__(self) -> str:
        return f"{self.table} {self.partition}: {self.difference.message}. {self.cause}"


def replayable(workspace: Workspace) -> dict[str, set[PartitionKey]]:
    """Return the partitions that a replay should match: up to date, with their deliveries kept."""
    release, models = workspace.published_release(), workspace.project.models
    found = {}
    stale = by_table(plan(workspace, Scope(tuple(models))).steps)
    for name, table in models.items():
        state, delivered = release.table(name), Sources(release, table.sources).deliveries
        expired = {key for key, delivery in delivered.items() if delivery.expired}
        lost = (key for key, m in state.merged.items() if not expired.isdisjoint(m.deliveries))
        found[name] = set(state.published).difference(stale.get(name, ()), lost)
    return found


@contextmanager
def replay(
    workspace: Workspace,
    release: Release,
    targets: PartitionSet,
    *,
    one_at_a_time: bool = False,
    progress: Progress = no_progress,
) -> Iterator[Transaction]:
    """Provide a release with its targets built afresh, each from the others' replayed rows."""
    request = BuildRequest(NOTHING, "replay", one_at_a_time=one_at_a_time)
    with overlay(release.store) as store:
        with open_context(workspace, Transaction(release, store), request, progress) as context:
            runner = BuildRunner(context)
            runner.ingest([name for name in workspace.tables if name in targets], reread=targets)
            runner.build(targets, forced=targets)
        yield context.transaction


def difference(
    key: PartitionKey,
    published: Release | Transaction,
    rebuilt: Transaction,
    table: str,
    memory: int,
) -> Difference | None:
    """Compare one partition's rows, and return None if they are the same."""
    old, new = published.table(table), rebuilt.table(table)
    if hold := new.partition(key).hold:
        return Difference(f"its rebuild is held: {hold.reason}")
    # The published files are not verified, to show what was altered.
    sides = old.rows(published.store.unverified(), [key]), new.rows(rebuilt.store, [key])
    hidden = {*old.header.personal, *new.header.personal}
    counts = [0, 0]  # of the rows that only the published side has, and only the rebuilt
    samples: list[list[dict[str, Any]]] = [[], []]
    try:
        for side, rows in _unmatched(sides, batch_bytes(memory)):
            counts[side] += int(rows[_COPIES].sum())
            for row in rows.head(_SAMPLES).to_dicts():
                copies = min(row.pop(_COPIES), _SAMPLES - len(samples[side]))
                samples[side] += [hiding(row, hidden)] * copies
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise_unless_damaged(published.store, old.rows(published.store, [key]).files, error)
        return Difference(f"its rows cannot be read: {one_line(error)}")
    if any(counts):
        message = f"{counts[0]:,} published rows and {counts[1]:,} rebuilt rows have no match"
        return Difference(message, *map(tuple, samples))
    is_same = old.published[key].known_hours == new.published[key].known_hours
    return None if is_same else Difference("what was known over time differs")


def _unmatched(sides: Sequence[FileSet], limit: int) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield a side's number, with some rows that it has more `_copies` of than the other has."""
    names = list(sides[0].columns)

    def counted(side: FileSet, sign: int) -> Iterator[pl.DataFrame]:
        # A small one is read whole, since it may have more rows than were recorded.
        for rows in side.pieces(limit) if side.memory > limit else [side.lazy()]:
            rounded = rows.with_columns(cs.float().round_sig_figs(_FLOAT_DIGITS))
            total = (pl.len().cast(pl.Int64) * sign).alias(_COPIES)
            yield rounded.group_by(cs.by_name(names), maintain_order=True).agg(total).collect()

    both = chain(counted(sides[0], 1), counted(sides[1], -1))
    count = 1 + max(side.memory for side in sides) // limit
    for (rows,) in in_shares([both], hash_of_columns(names), count):
        net = rows.group_by(cs.by_name(names), maintain_order=True).agg(pl.sum(_COPIES))
        for side, copies in enumerate((pl.col(_COPIES), -pl.col(_COPIES))):
            yield side, net.with_columns(copies).filter(pl.col(_COPIES) > 0)


def differ(
    table: str, key: PartitionKey, one: Transaction, other: Transaction, memory: int
) -> bool:
    """Return whether two replays of a partition came out differently."""
    holds = [each.table(table).partition(key).hold for each in (one, other)]
    if any(holds):
        return not all(holds)
    return difference(key, one, other, table, memory) is not None


def explain_differences(
    workspace: Workspace,
    targets: PartitionSet,
    rebuilt: Transaction,
    wrong: Mapping[tuple[str, PartitionKey], Difference],
    otherwise: Callable[[str, PartitionKey], str],
    *,
    one_at_a_time: bool = False,
) -> Iterator[Mismatch]:
    """Yield each difference with its likely cause.

    That is an input which differs too, or else chance if a second replay differs from the first, or
    else what `otherwise` says.
    """
    if not wrong:
        return
    at_fault = {name for name, _ in wrong}
    with replay(workspace, rebuilt.base, targets, one_at_a_time=one_at_a_time) as again:
        for (name, key), found in wrong.items():
            if at_fault.intersection(workspace.project.parents(name)):
                cause = "An input differs too."
            elif differ(name, key, rebuilt, again, workspace.settings.memory):
                cause = "The query is not deterministic: two rebuilds differ."
            else:
                cause = otherwise(name, key)
            yield Mismatch(name, key, cause, found)

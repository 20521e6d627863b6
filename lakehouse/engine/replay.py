"""Rebuilding partitions from bronze somewhere else, and comparing them with what is published."""

from collections.abc import Iterator, Mapping, Set
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import polars.selectors as cs

from lakehouse.engine.build import plan
from lakehouse.engine.context import Context, Progress, no_progress
from lakehouse.engine.draft import Draft
from lakehouse.engine.scope import Scope
from lakehouse.engine.walk import Walk
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import one_line
from lakehouse.storage.parquet import raise_unless_damaged
from lakehouse.storage.release import Release, TableState
from lakehouse.storage.store import Store
from lakehouse.tables.table import Table

Targets = Mapping[str, Set[str]]  # partitions by table

_FLOAT_DIGITS = 10  # a sum of floats depends on the order in which threads add them
_SAMPLES = 3


@dataclass(frozen=True)
class Difference:
    message: str
    only_published: tuple[dict[str, Any], ...] = ()
    only_rebuilt: tuple[dict[str, Any], ...] = ()


def replayable(workspace: Workspace) -> dict[str, set[str]]:
    """The partitions that a replay should match: up to date, with their deliveries still kept."""
    release = workspace.published_release()
    tables = {n: t for n, t in workspace.project.tables.items() if isinstance(t, Table)}
    stale = {(step.table, step.partition) for step in plan(workspace, Scope(tuple(tables)))}
    found = {}
    for name, table in tables.items():
        state, delivered = release.table(name), release.table(table.source or "").deliveries
        lost = {
            k
            for k, feed in state.feeds.items()
            if any(delivered[d].expired for d in feed.deliveries)
        }
        found[name] = {key for key in state.published if (name, key) not in stale} - lost
    return found


@contextmanager
def replay(
    workspace: Workspace,
    release: Release,
    targets: Targets,
    *,
    one_at_a_time: bool = False,
    progress: Progress = no_progress,
) -> Iterator[Draft]:
    """The release with its targets built afresh, each from the replayed rows of the others."""
    with release.store.scratch() as store:
        draft, calendar = Draft(release, store), workspace.calendar(release)
        context = Context(workspace, draft, calendar, progress, targets, targets, one_at_a_time)
        with closing(context):
            walk = Walk(context, compares=False)
            walk.take_in([name for name in workspace.tables if name in targets], settled_for=None)
            walk.build(targets)
        yield draft


def difference(
    key: str, published: Release | Draft, rebuilt: Draft, table: str
) -> Difference | None:
    old, new = published.table(table), rebuilt.table(table)
    if hold := new.partition(key).hold:
        return Difference(f"its rebuild is held: {hold.reason}")
    try:
        were, are = _counted(old, published.store, key), _counted(new, rebuilt.store, key)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise_unless_damaged(published.store, old.rows(published.store, [key]).files, error)
        return Difference(f"its rows cannot be read: {one_line(error)}")
    lost, gained = (
        a.join(b, on=a.columns, how="anti", nulls_equal=True) for a, b in ((were, are), (are, were))
    )
    if lost.height or gained.height:
        return Difference(
            f"{lost.height:,} published rows and {gained.height:,} rebuilt rows have no match",
            *(tuple(rows.drop("_copy").head(_SAMPLES).to_dicts()) for rows in (lost, gained)),
        )
    known = [
        version.timeline and version.timeline.hours
        for version in (old.published[key], new.published[key])
    ]
    return Difference("what was known over time differs") if known[0] != known[1] else None


def _counted(state: TableState, store: Store, key: str) -> pl.DataFrame:
    """Rows with their repeats numbered, so that a join compares them as a bag."""
    rows = state.rows(store, [key]).lazy().with_columns(cs.float().round_sig_figs(_FLOAT_DIGITS))
    names = rows.collect_schema().names()
    return rows.with_columns(_copy=pl.int_range(pl.len()).over(names)).collect()

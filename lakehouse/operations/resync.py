"""Pulling a source whole again, and for a database finding the rows that its cursor had missed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from lakehouse.contracts.masking import hiding
from lakehouse.engine.build import BuildResult, apply_change
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.state.change import Change
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.progress import Progress, no_progress
from lakehouse.quoting import identifier, literal_list
from lakehouse.sources.deliveries import usable
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Delivery
from lakehouse.tables.source import Source

_SAMPLES = 10


@dataclass(frozen=True)
class Resync:
    """What a resync found. With no `delivery`, the table had not changed or could not be read."""

    source: str
    delivery: str | None = None
    pulled: int = 0
    missed: int = 0  # rows behind the cursor, with values that no earlier pull had
    samples: tuple[dict[str, Any], ...] = ()  # the first of those, as text
    expired: int = 0  # earlier pulls whose rows are gone from bronze, and so count as missed


def resync(
    workspace: Workspace, name: str, progress: Progress = no_progress
) -> tuple[BuildResult, Resync]:
    """Pull all of a source's rows, or all that a topic still has unread, and build on that."""
    source = workspace.project.source(name)
    if not (source.database or source.log):
        problem = f"{source.name} reads files, so it has no cursor. Run `lakehouse build`."
        raise UsageError(problem, table=source.name)
    together = workspace.project.with_whole_transactions([source.name])
    scope = Scope(workspace.project.select(f"{each}+" for each in {source.name, *together}))
    result, _ = apply_change(workspace, lambda _: Change(resync={source.name}), scope, progress)
    if result.release is None:
        return result, Resync(source.name)
    return result, _compare(workspace.log.release(result.release), source)


def _compare(release: Release, source: Source) -> Resync:
    """Compare the pull that a release took with all the earlier ones, by the declared columns."""
    state = release.table(source.name)
    pulls = usable(state.deliveries.values())
    if not (pull := next((d for d in pulls if d.release == release.number), None)):
        return Resync(source.name)
    found = Resync(source.name, pull.name, sum(d.rows for d in pulls if d.release == pull.release))
    if not pull.cursor or not pull.cursor.passed:
        return found
    names = [*source.columns] or [name for name in pull.columns if not name.startswith("_")]

    def rows_of(deliveries: Iterable[Delivery]) -> str:
        keys = literal_list(delivery.key for delivery in deliveries)
        return f"FROM ({state.rows(release.store).sql()}) WHERE _delivery IN {keys}::TEXT[]"

    earlier, (first, last) = [d for d in pulls if d is not pull], pull.cursor.passed
    same = " AND ".join(f"new.{n} IS NOT DISTINCT FROM old.{n}" for n in map(identifier, names))
    with Connection("UTC", release.store) as db:
        rows = db.rows(f"""
            SELECT count(*) OVER (), {", ".join(map(identifier, names))}
            FROM ({rows_of([pull])} AND _line BETWEEN {first} AND {last}) AS new
            ANTI JOIN ({rows_of(earlier)}) AS old ON {same}
            ORDER BY _line LIMIT {_SAMPLES}
        """)
    samples = tuple(dict(zip(names, values, strict=True)) for _, *values in rows)
    samples = tuple(hiding(row, {*source.personal}) for row in samples)
    expired = sum(delivery.expired for delivery in earlier)
    return replace(found, missed=rows[0][0] if rows else 0, samples=samples, expired=expired)

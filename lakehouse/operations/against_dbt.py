"""Running dbt on a copy of a project, and comparing each of its tables with ours."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import duckdb

from lakehouse.contracts.masking import MASK
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError, one_line
from lakehouse.projects.dbt import is_dbt_project
from lakehouse.projects.dbt.cache import OWN_FOLDERS
from lakehouse.projects.dbt.compilation import run_driver
from lakehouse.projects.dbt.declarations import DbtTable
from lakehouse.projects.dbt.landing import landed
from lakehouse.quoting import identifier, literal
from lakehouse.storage.io.connection import Connection, limited_to
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.names import layer_of

Outcome = Literal[
    "equal", "differs", "depends on the time", "depends on ties", "not built", "dbt fails"
]

_FLOATS = ("FLOAT", "DOUBLE")
_ROUNDED = "printf('%.11g', {} + 0.0)"
_SAMPLES = 3


@dataclass(frozen=True)
class Comparison:
    """How one of dbt's seeds, models or snapshots compares with what is published."""

    node: str
    table: str | None
    outcome: Outcome
    detail: str = ""
    samples: Sequence[str] = ()  # of rows that only one side has

    @property
    def passed(self) -> bool:
        return self.outcome in ("equal", "depends on the time", "depends on ties")


def compare_with_dbt(workspace: Workspace, select: Sequence[str] | None) -> list[Comparison]:
    """Return a comparison for each selected table. With no selection, for all that dbt makes."""
    settings, project = workspace.settings, workspace.project
    folder = Path(workspace.location or "")
    if not (workspace.location and is_dbt_project(folder)):
        raise UsageError("--against-dbt is for a dbt project. Set LAKEHOUSE_PROJECT to its folder.")
    release, chosen = workspace.published_release(), project.select(select or ())
    ours = {t.model.node: t for t in project.models.values() if isinstance(t, DbtTable)}
    with TemporaryDirectory(dir=settings.home.expanduser().absolute() / ".dbt") as name:
        copy = _copy(folder.resolve(), Path(name, "copy"), settings.home.expanduser().resolve())
        offered = dict(landed(settings))
        for table in project.models.values():
            if layer_of(table.name) == "silver" and not table.is_imported:
                offered[table.name] = _rows_sql(release, table.name)
        errors = run_driver(
            "build", copy, Path(name), settings, dict[str, str], project.zone.key, offered
        )
        with Connection(project.zone.key, release.store, **limited_to(settings.memory)) as db:
            db.rows(f"ATTACH {literal(f'{name}/made.duckdb')} AS dbt (READ_ONLY)")
            return [
                _compare(db, workspace, release, node, ours.get(node), error)
                for node, error in sorted(errors.items())
                if not node.startswith("operation.")
                if not select or (node in ours and ours[node].name in chosen)
            ]


def _rows_sql(release: Release, table: str) -> str:
    """Return a subquery of a table's published rows."""
    return f"({release.table(table).rows(release.store).sql()})"


def _copy(folder: Path, target: Path, home: Path) -> Path:
    """Copy a project, with links to what lies beside it, so that relative paths still work."""

    def skipped(parent: str, names: list[str]) -> Iterator[str]:
        for path in (Path(parent, name) for name in names):
            is_output = path.parent == folder and path.name in ("target", "logs", ".git")
            is_ours = path.parent == home and path.name in {*OWN_FOLDERS} - {"landing"}
            if is_output or is_ours or Path(path, "pyvenv.cfg").exists():
                yield path.name

    copy = target / folder.relative_to(folder.anchor)
    shutil.copytree(folder, copy, symlinks=True, ignore=skipped)
    for original, place in zip(folder.parents, copy.parents, strict=False):
        for entry in (each for each in original.iterdir() if not (place / each.name).exists()):
            (place / entry.name).symlink_to(entry)
    return copy


def _compare(
    db: Connection,
    workspace: Workspace,
    release: Release,
    node: str,
    table: DbtTable | None,
    error: str,
) -> Comparison:
    name = table.name if table else None
    if error:
        return Comparison(node, name, "dbt fails", " ".join(error.split()))
    if not (name and name in release.manifest.tables and release.table(name).published):
        return Comparison(node, name, "not built")
    ours, theirs = _rows_sql(release, name), f"dbt.{identifier(node)}"
    try:
        detail, samples = _difference(db, ours, theirs)
    except duckdb.ConversionException as failure:
        detail, samples = one_line(failure), []
    if not detail:
        return Comparison(node, name, "equal")
    if workspace.tables[name].personal:
        samples = [MASK] * len(samples)
    upstream = workspace.tables.models(workspace.project.ancestry(name))
    orders = [model.row_order for model in upstream.values()]
    if clauses := [clause for each in orders for clause in (*each.settled, *each.unsettled)]:
        detail += f". The order of rows decides {', '.join(dict.fromkeys(clauses))}"
        if samples and _is_reshuffled(db, ours, theirs):
            return Comparison(node, name, "depends on ties", detail, samples)
    extracts = filter(None, (source.extract for source in workspace.project.sources_of(name)))
    is_timed = any(each.accumulates or (each.daily and each.setup) for each in extracts)
    return Comparison(node, name, "depends on the time" if is_timed else "differs", detail, samples)


def _is_reshuffled(db: Connection, ours: str, theirs: str) -> bool:
    """Return whether each column has the same values in both tables, if in other rows."""
    columns = map(identifier, _column_types(db, theirs))
    pairs = ([f"(SELECT {name} FROM {side})" for side in (ours, theirs)] for name in columns)
    return not any(_difference(db, *pair)[0] for pair in pairs)


def _difference(db: Connection, ours: str, theirs: str) -> tuple[str, list[str]]:
    """Say how two tables differ, if they do, and give some rows that only one has."""
    own, types = _column_types(db, ours), _column_types(db, theirs)
    if list(own) != list(types):
        return f"it has the columns {', '.join(own)}, and dbt's has {', '.join(types)}", []
    # The last digits of a sum of floats depend on the order in which it was added up.
    forms = {name: _ROUNDED if kind in _FLOATS else f"{{}}::{kind}" for name, kind in types.items()}
    values = ", ".join(
        f"{form.replace('{}', identifier(name), 1)} AS {identifier(name)}"
        for name, form in forms.items()
    )
    counts, samples = [], []
    for side, a, b in (("ours", ours, theirs), ("dbt's", theirs, ours)):
        only = f"(SELECT {values} FROM {a} EXCEPT ALL SELECT {values} FROM {b}) AS only_here"
        found = db.rows(f"SELECT count(*) OVER (), only_here::TEXT FROM {only} LIMIT {_SAMPLES}")
        if found:
            counts.append(f"{found[0][0]:,} rows are only in {side}")
        samples += [f"{side}: {row}" for _, row in found]
    return ", and ".join(counts), samples


def _column_types(db: Connection, table: str) -> dict[str, str]:
    return {name: kind for name, kind, *_ in db.rows(f"DESCRIBE FROM {table}")}

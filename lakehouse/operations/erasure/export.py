"""Writing out all that the current release holds on one person."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path

import polars as pl
import polars.selectors as cs

from lakehouse.engine.compile.subjects import identifying_columns
from lakehouse.engine.ingest.finder import Finder, finders
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.operations.erasure.erase import checked_search, only
from lakehouse.operations.erasure.links import find_linked_keys
from lakehouse.sources.chunk import TYPED
from lakehouse.storage.data.parquet import scan
from lakehouse.storage.data.ranges import by_file, whole_file
from lakehouse.storage.data.sizes import PIECE_BYTES
from lakehouse.storage.metadata.release import Release


@dataclass(frozen=True)
class Holdings:
    """What is held on a person."""

    release: int
    rows: dict[str, int]  # by table
    files: list[Path]
    unidentified: list[str]  # tables that are made from their rows, and do not say whose each is


def holdings(workspace: Workspace, kind: str, value: str, folder: Path | None) -> Holdings:
    """Count a person's rows in each table, and with `folder` write them there as JSON Lines.

    Bronze has every row that was delivered, rejected and replaced ones too.
    """
    checked_search(workspace, kind, [value])
    if folder and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder. Choose another.", value=folder)
    release, tables = workspace.published_release(), workspace.tables
    own = finders(workspace, release.store, only(workspace, kind, [value]), release)
    find_linked_keys(tables, release, own)
    found = {name: _delivered(release, name, finder) for name, finder in own.items()}
    expired = {n for n in own if any(d.expired for d in release.table(n).deliveries.values())}
    reached = workspace.project.downstream(n for n in own if found[n].height or n in expired)
    unidentified = []
    for name in (name for name in workspace.project.models if name in reached):
        columns = [
            each
            for each in identifying_columns(name, tables.subjects, tables)
            if each[1].kind == kind
        ]
        state = release.table(name)
        if not (columns := [each for each in columns if each[2] in state.header.columns]):
            unidentified.append(name)
            continue
        parts = []
        for rows in map(pl.LazyFrame.collect, state.rows(release.store).pieces(PIECE_BYTES)):
            owners = (
                own[source].owners(subject, rows[n]).is_not_null() for source, subject, n in columns
            )
            parts.append(rows.filter(reduce(or_, owners)))
        found[name] = pl.concat(parts) if parts else pl.DataFrame()

    found, files = {name: rows for name, rows in found.items() if rows.height}, []
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        for name, rows in found.items():
            files.append(folder / f"{name}.jsonl")
            rows.with_columns(cs.binary().bin.encode("hex")).write_ndjson(files[-1])
    return Holdings(
        release.number, {name: rows.height for name, rows in found.items()}, files, unidentified
    )


def _delivered(release: Release, name: str, finder: Finder) -> pl.DataFrame:
    files = by_file(file for d in release.table(name).deliveries.values() for file in d.files)
    parts = [
        scan(release.store, [whole_file(ranges[0])]).collect()[found["row"]]
        for ranges in files.values()
        if (found := finder.rows_in(ranges[0])).height
    ]
    return pl.concat(parts, how="diagonal").drop(TYPED, strict=False) if parts else pl.DataFrame()

"""Finding the keys that link other sources' rows to a person, such as their orders' numbers."""

from collections.abc import Mapping
from contextlib import suppress

import polars as pl

from lakehouse.engine.compile.project import CompiledProject
from lakehouse.engine.compile.subjects import delivered_as, identifying_columns
from lakehouse.engine.ingest.finder import Finder
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.errors import DamagedFileError
from lakehouse.storage.data.ranges import by_file
from lakehouse.storage.data.sizes import PIECE_BYTES
from lakehouse.storage.metadata.release import Release


def find_linked_keys(
    tables: CompiledProject, release: Release, finders: Mapping[str, Finder]
) -> set[str]:
    """Suppress the keys that a release links to people. Returns the sources that cannot tell."""
    untold = set()
    for name, finder in finders.items():
        deliveries = release.table(name).deliveries.values()
        for ranges in by_file(file for d in deliveries for file in d.files).values():
            with suppress(DamagedFileError):  # its redaction will say so
                finder.rows_in(ranges[0])
        for column, kind, _ in (
            finder.links if any(d.expired and d.rows for d in deliveries) else ()
        ):
            if not _link_by_ledgers(tables, release, finder, kind, column):
                untold.add(name)
    return untold


def _link_by_ledgers(
    tables: CompiledProject, release: Release, finder: Finder, kind: str, column: str
) -> bool:
    """Search the rows that expired deliveries have left, and say if any table has both columns."""
    source, is_told = finder.source.name, False
    for name in (name for name in tables if source in release.table(name).header.sources):
        state = release.table(name)
        stored = tables[name].columns.keys() & state.header.columns
        keys = [own for own in stored if delivered_as(name, own, tables) == (source, column)]
        for origin, subject, own in (
            identifying_columns(name, tables.subjects, tables) if keys else ()
        ):
            if (origin, subject.kind) == (source, kind) and own in stored:
                is_told, entries = True, [entry for entry in state.entries.values() if entry.files]
                pieces = Ledger(state, release.store).pieces(entries, PIECE_BYTES)
                for rows in map(pl.LazyFrame.collect, pieces):
                    finder.link(kind, column, rows[keys[0]], finder.owners(subject, rows[own]))
    return is_told

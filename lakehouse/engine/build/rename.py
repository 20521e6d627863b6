"""Giving a renamed table files of its own. Its records come with the release that it starts on."""

from contextlib import suppress
from functools import cache

import polars as pl
from msgspec.structs import replace

from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.renames import refused_renames
from lakehouse.errors import DeclarationError
from lakehouse.storage.data.parquet import are_intact, ledger_folder, scan, table_folder, write_rows
from lakehouse.storage.records import DataFile, Partition
from lakehouse.tables.project import Project


def check_renames(project: Project, transaction: Transaction) -> None:
    """Raise DeclarationError for a rename that cannot be done, and note one of no table."""
    base, published = transaction.base, transaction.base.manifest.tables
    for name, problem in refused_renames(project, base).items():
        raise DeclarationError(name, problem)
    transaction.notes += [
        f"{name} starts empty: the lake has no table {table.renamed_from} to rename."
        for name, table in project.tables.items()
        if table.renamed_from and published and name not in published
    ]


def move_files(transaction: Transaction) -> None:
    """Copy the files that a table has under a former name, since Delta reads only its folder."""
    for name in transaction.changed:
        if transaction.table(name).header.renames:
            _move_files(transaction, name)


def _move_files(transaction: Transaction, name: str) -> None:
    state, store = transaction.table(name), transaction.store
    is_new = name in transaction.base.renaming.values()

    @cache  # many records point into one pack
    def copy(path: str) -> str:
        if path.startswith(f"{table_folder(name)}/"):
            return path
        new = f"{table_folder(name)}/{store.new_name()}.parquet"
        with suppress(FileNotFoundError):  # it stays missing, for `repair` to find
            store.create(new, store.read(path))
        return new

    def copied(file: DataFile) -> DataFile:
        return replace(file, path=copy(file.path))

    def relabelled(file: DataFile | None) -> DataFile | None:
        """Quarantined rows name their table. A damaged file is left for `repair`."""
        folder = ledger_folder(name, "exceptions")
        if file is None or file.path.startswith(f"{folder}/") or not are_intact(store, [file]):
            return file
        rows = scan(store, [file]).with_columns(table_name=pl.lit(name))
        return write_rows(store, folder, rows.collect())

    def moved(part: Partition) -> Partition:
        version, hold = part.published, part.hold
        if version:
            files = tuple(map(copied, version.files))
            version = replace(version, files=files, rejects=relabelled(version.rejects))
        hold = hold and replace(hold, rejects=relabelled(hold.rejects))
        release = transaction.number if is_new else part.release  # so that Dagster hears of it
        return replace(part, published=version, hold=hold, release=release)

    transaction.update(
        name,
        partitions={key: moved(part) for key, part in state.partitions.items()},
        deliveries={
            key: replace(delivery, files=tuple(map(copied, delivery.files)))
            for key, delivery in state.deliveries.items()
        },
        merged={
            k: replace(m, exceptions=relabelled(m.exceptions)) for k, m in state.merged.items()
        },
    )

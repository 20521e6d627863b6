"""Keeping every published file whole, since a Delta reader takes all of a file or none of it."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from lakehouse.engine.state.transaction import Transaction
from lakehouse.storage.data.packs import repack
from lakehouse.storage.data.parquet import are_intact, table_folder
from lakehouse.storage.data.ranges import by_file, unbroken
from lakehouse.storage.records import DataFile


def rewrite_broken_packs(transaction: Transaction, name: str) -> None:
    """Copy what is left of each pack that has lost a range. A damaged one waits for `repair`."""
    runs = left_of_packs(transaction, name)
    substitute(transaction, name, repack(transaction.store, table_folder(name), runs))


def left_of_packs(transaction: Transaction, name: str) -> list[list[DataFile]]:
    """Return each run of ranges that is left in a pack which has lost one, and can be read."""
    versions, store = transaction.table(name).published.values(), transaction.store
    packs = by_file(file for version in versions for file in version.files if file.pack_rows)
    broken = (own for own in packs.values() if sum(file.rows for file in own) < own[0].pack_rows)
    # Each side of a gap gets its own file, so that no two files' dates overlap.
    return [run for own in broken if are_intact(store, own[:1]) for run in unbroken(own)]


def substitute(transaction: Transaction, name: str, moved: Mapping[DataFile, DataFile]) -> None:
    """Point a table's records at new copies of some of their rows."""

    def now(files: Sequence[DataFile]) -> tuple[DataFile, ...]:
        return tuple(dict.fromkeys(moved.get(file, file) for file in files))

    if moved:
        state = transaction.table(name)
        versions = ((k, v) for k, v in state.published.items() if moved.keys() & v.files)
        parts = [
            replace(state.partitions[k], published=replace(v, files=now(v.files)))
            for k, v in versions
        ]
        deliveries = {key: replace(d, files=now(d.files)) for key, d in state.deliveries.items()}
        transaction.put(name, parts)
        transaction.update(name, deliveries=deliveries)

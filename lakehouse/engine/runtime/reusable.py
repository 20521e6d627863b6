"""The work that an environment has done, for a build to take instead of doing it again."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from lakehouse.engine.state.transaction import Transaction
from lakehouse.errors import DamagedFileError
from lakehouse.storage.data.parquet import are_intact
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import DataFile


class Reusable:
    """Offers an environment's records to a transaction, and makes sure of their files.

    A lookup is by all that went into the work, so it does not matter how old the environment is.
    """

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._release = transaction, transaction.change.reusable
        self._paths: dict[str, str | None] = {}  # in the transaction's store. None if it is lost

    def table(self, name: str) -> TableState:
        """Return the environment's records of a table, which are empty if they cannot be read."""
        with suppress(DamagedFileError, FileNotFoundError):
            return self._release.table(name) if self._release else TableState()
        return TableState()

    def has_work_on(self, name: str) -> bool:
        return bool(self._release and name in self._release.changed)

    def take(self, files: Iterable[DataFile]) -> tuple[DataFile, ...] | None:
        """Return the same rows in files that can be published, or None if any is lost."""
        taken = []
        for file in files:
            if file.path not in self._paths:
                self._paths[file.path] = self._path_for(file)
            if (path := self._paths[file.path]) is None:
                return None
            taken.append(replace(file, path=path))
        return tuple(taken)

    def _path_for(self, file: DataFile) -> str | None:
        assert self._release is not None
        source, target = self._release.store, self._transaction.store
        if not are_intact(source, [file]):
            return None
        if source.location == target.location:
            return file.path
        # Even one of production's own is copied, since its clean-up may be about to remove it.
        path = f"{file.path.rpartition('/')[0]}/{target.new_name()}.parquet"
        target.copy_from(source, file.path, path)
        return path

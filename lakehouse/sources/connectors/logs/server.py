"""What reading a database's changes asks of its server, whatever its kind."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from lakehouse.storage.records import LogPosition
from lakehouse.tables.logs import Changes

UNCHANGED: Any = object()  # in place of a large value that an update did not send again


@dataclass(frozen=True)
class Definition:
    """A table as the server has it now."""

    id: object  # what its changes are known by in the log
    columns: tuple[str, ...]  # those whose changes the log has
    key: tuple[str, ...]
    version: str  # changes whenever its rows may have, with no word of that in the log
    storage: str = ""  # changes likewise, but also with a truncate, which the log has

    @property
    def state(self) -> str:
        return f"{self.version} {self.storage}"


class Change(NamedTuple):
    """One row's change, or a truncate. A value is text, None or UNCHANGED."""

    table: object  # the id of its definition
    at: int  # in the log: where its transaction commits, or anywhere within that
    transaction: int  # the same for all changes that commit together
    time: int  # in microseconds
    op: str
    columns: tuple[str, ...] = ()
    old: Sequence[Any] | None = None  # all values, or only the key's
    new: Sequence[Any] | None = None
    is_old_whole: bool = False


ALTERED = "altered"  # an op: the table may have changed in a way that the log does not spell out


class Server(Protocol):
    """An open connection. A place in its log is a number, which only grows."""

    def problems(self, tables: Sequence[Changes]) -> list[str]:
        """Return each setting or grant that is missing, with the SQL that fixes it."""

    def define(self, table: Changes) -> Definition: ...

    def end(self) -> int:
        """Return the place after the last commit."""

    def now(self) -> int:
        """Return the time in microseconds."""

    def origin(self, at: int) -> str:
        """Return a text that tells the log which has this place from any other."""

    def gap(self, position: LogPosition) -> str:
        """Say why the log cannot be read on from a position, if it cannot."""

    def keep_log(self) -> None:
        """Have the server keep its log for us from now on, unless it does already."""

    def drop_slot(self) -> bool:
        """Have it keep its log for us no longer. Returns whether it did."""

    def held_bytes(self) -> int | None:
        """Return how much log it is keeping for us, if it keeps any."""

    def changes(
        self, start: int, end: int, tables: Mapping[Changes, Definition], limit: int | None
    ) -> Iterator[Change]:
        """Yield the committed changes between two places in order, or at least `limit` of them."""

    def snapshot(self, tables: Set[Changes]) -> AbstractContextManager[int]:
        """Provide a place. Meanwhile, `define` and `copy` see the tables as they were there."""

    def copy(self, table: Changes, definition: Definition) -> Iterator[pa.Table]:
        """Yield a table's rows as text, in the form that its changes have."""

    def release(self, at: int) -> None:
        """Let the server drop its log before a place."""

"""Where the lake is in a log: where its last delivery ended, or further on if nothing lay between.

A log can move on with nothing for us, which makes no release. A small file then records how far.
It is written before the log is told, so a log that is further on than that has lost something.
"""

from contextlib import suppress
from pathlib import PurePosixPath

from lakehouse.errors import DamagedFileError
from lakehouse.sources.connectors.base import State
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.storage.records import Delivery, LogPosition

POSITIONS = "_positions"


def last_of(state: State) -> Delivery | None:
    """Return the delivery that was read from a log last. It counts even if it is withdrawn."""
    return max((d for d in state if d.position), key=_number, default=None)


def position_of(state: State, store: ObjectStore) -> LogPosition | None:
    """Return where to go on from, or None if nothing has been read."""
    if (last := last_of(state)) is None:
        return None
    while names := _names(store, last):
        with suppress(FileNotFoundError):  # another build has just put a later one in its place
            try:
                return read_record(store, f"{POSITIONS}/{names[-1]}", LogPosition)
            except DamagedFileError:
                break
    return last.position


def record_progress(state: State, store: ObjectStore, position: LogPosition) -> None:
    """Note that a log has nothing for us between its last delivery and a position."""
    if (last := last_of(state)) is None or last.position is None:
        return
    name = f"{_prefix(last)}{sum(position.offsets.values()):024d}.json"
    known = store.names(POSITIONS)
    if position.offsets != last.position.offsets and name not in known:
        store.write(f"{POSITIONS}/{name}", with_checksum(position))
    earlier = {_prefix(d) for d in state if d.position and d is not last}
    for other in known:
        prefix = other.partition("-")[0] + "-"
        if prefix in earlier or (prefix == _prefix(last) and other < name):
            store.delete(f"{POSITIONS}/{other}")


def _names(store: ObjectStore, last: Delivery) -> list[str]:
    return [name for name in store.names(POSITIONS) if name.startswith(_prefix(last))]


def _prefix(delivery: Delivery) -> str:
    path = delivery.redaction.first_path if delivery.redaction else delivery.raw_path
    return f"{PurePosixPath(path).name}-"


def _number(delivery: Delivery) -> int:
    return delivery.position.number if delivery.position else 0

"""Who is writing to the lake right now. A lease keeps nobody out: it tells clean-up what to spare.

It is a file that its holder keeps locked, so it ends with the holder's process, however that ends.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from uuid import uuid4

from lakehouse.storage.log import ReleaseLog
from lakehouse.storage.store import Store

RUNNING = "_running"


@dataclass(frozen=True)
class Lease:
    release: int  # its holder may read this release, and any later one
    since: float  # and may own any file written from then on, by the file system's clock


@contextmanager
def leased(log: ReleaseLog) -> Iterator[None]:
    path = log.store.root / RUNNING / uuid4().hex
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    try:
        with draft.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(log.latest_number(), file=file, flush=True)
            draft.replace(path)
            yield
    finally:
        draft.unlink(missing_ok=True)
        path.unlink(missing_ok=True)


def live_leases(store: Store) -> list[Lease]:
    """Those of writers that have died are removed on the way."""
    leases = []
    for path in (store.root / RUNNING).glob("[!.]*"):
        with suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                leases.append(Lease(int(file.read()), path.stat().st_mtime))
    return leases

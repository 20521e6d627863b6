"""Who is writing to the lake right now. A lease keeps nobody out: it tells clean-up what to spare.

On disk it is a file that its holder keeps locked, so it ends with the holder's process.
On S3 it is an object that its holder puts again each minute, and that lapses after ten.
"""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Thread
from uuid import uuid4

from lakehouse.errors import StorageError
from lakehouse.settings import is_local
from lakehouse.storage.log import ReleaseLog
from lakehouse.storage.store import Store

RUNNING = "_running"
# Seconds. The time between the last two is for a commit that is under way, with its retries.
_RENEWED_EVERY, _TRUSTED_FOR, _LAPSES_AFTER = 60, 300, 600


@dataclass(frozen=True)
class Lease:
    release: int  # its holder may read this release, and any later one
    since: float  # and may own any file written from then on, by the file system's clock


Confirm = Callable[[], None]


def leased(log: ReleaseLog) -> AbstractContextManager[Confirm]:
    """Call what it gives before relying on any file that was staged under it."""
    return _locked(log) if is_local(log.store.location) else _renewed(log)


def live_leases(store: Store) -> list[Lease]:
    """Those of writers that have died are removed on the way. The caller must hold one."""
    return _still_locked(store) if is_local(store.location) else _still_renewed(store)


@contextmanager
def _locked(log: ReleaseLog) -> Iterator[Confirm]:
    path = log.store.root / RUNNING / uuid4().hex
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    try:
        with draft.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(log.known_number(), file=file, flush=True)
            draft.replace(path)
            yield lambda: None
    finally:
        draft.unlink(missing_ok=True)
        path.unlink(missing_ok=True)


def _still_locked(store: Store) -> list[Lease]:
    leases = []
    for path in (store.root / RUNNING).glob("[!.]*"):
        with suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                leases.append(Lease(int(file.read()), path.stat().st_mtime))
    return leases


@contextmanager
def _renewed(log: ReleaseLog) -> Iterator[Confirm]:
    """The first object says since when, by the store's clock. The second says that it lives."""
    name, ended = f"{RUNNING}/{log.known_number()}-{uuid4().hex}", Event()
    start = renewed = time.time()  # not monotonic, which stands still while a machine sleeps

    def confirm() -> None:
        if time.time() - renewed > _TRUSTED_FOR:
            raise StorageError(
                f"This writer lost touch with {log.store.location} for minutes, so `maintain` may "
                "have removed the files that it staged. They were not published. Run it again."
            )

    def renew() -> None:
        nonlocal renewed
        while not ended.wait(_RENEWED_EVERY):
            with suppress(StorageError):
                began = time.time()
                log.store.write(f"{name}.alive", b"")
                confirm()  # once in doubt, it stays so
                renewed = began

    log.store.write(name, b"")
    (renewing := Thread(target=renew, daemon=True)).start()
    try:
        yield confirm
    finally:
        ended.set()
        renewing.join()
        with suppress(StorageError):  # it will lapse
            log.store.delete(name)
            if time.time() - start >= _RENEWED_EVERY:
                log.store.delete(f"{name}.alive")


def _still_renewed(store: Store) -> list[Lease]:
    times = {each.name: each.modified for each in store.walk(RUNNING)}
    now, leases = max(times.values(), default=0), []
    for name, since in times.items():
        if times.get(f"{name}.alive", since) < now - _LAPSES_AFTER:
            store.delete(name)
        elif not name.endswith(".alive"):
            leases.append(Lease(int(name.removeprefix(f"{RUNNING}/").partition("-")[0]), since))
    return leases

"""A lock that keeps a machine's writers fair. The release log, not this, keeps them safe."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from lakehouse.settings import Settings

if TYPE_CHECKING:
    from filelock import BaseFileLock

_LONGEST_WAIT = 10  # seconds


class CommitLock:
    """Lets a writer that has lost a race make others wait, so that none can starve it."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.views_path.with_name(".turn.lock")

    @cached_property
    def _lock(self) -> "BaseFileLock":
        from filelock import FileLock  # slow to import, and only a commit needs it

        return FileLock(self._path)

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Hold the lock, or go on without it if it cannot be had soon."""
        with ExitStack() as held:
            with suppress(OSError):  # a time-out is one
                held.enter_context(self._lock.acquire(_LONGEST_WAIT, poll_interval=0.01))
            yield

    def wait(self) -> None:
        with self.taken():
            pass

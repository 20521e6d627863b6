"""A build that dies, or meets an error, at its nth step on the disk."""

import errno
import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from lakehouse.storage import delta, store, views


class Killed(BaseException):
    """From here on, nothing more reaches the disk."""


@contextmanager
def failing_at(step, error=None, times=None):
    """Yields the names of the steps taken. With no `error`, it is as if the process were killed."""
    taken = []

    def guarded(name, function):
        def guard(*arguments, **keywords):
            taken.append(name)
            if step is not None and step <= len(taken) - 1 < step + (times or 10**9):
                raise OSError(error, os.strerror(error)) if error else Killed
            return function(*arguments, **keywords)

        return guard

    with ExitStack() as stack:
        for owner, name in [
            *((os, name) for name in ("fsync", "link", "replace")),
            (store.Path, "write_bytes"),
            (delta, "_commit_difference"),
            (views, "create_views"),
        ]:
            stack.enter_context(patch.object(owner, name, guarded(name, getattr(owner, name))))
        if not error:  # a killed process tidies nothing
            stack.enter_context(
                patch.object(store.Path, "unlink", guarded("unlink", store.Path.unlink))
            )
        yield taken


FULL_DISK, HICCUP = errno.ENOSPC, errno.EIO

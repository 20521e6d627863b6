"""A build that dies, or meets an error, at its nth step on the disk."""

import errno
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from lakehouse.storage.serving import delta, views


class Killed(BaseException):
    """From here on, nothing more reaches the disk."""


class Crash(Exception):
    """An error that the product does not expect."""


def crash(*arguments):
    raise Crash


@contextmanager
def failing_at(step, error=None, times=None, only=None):
    """Yield the names of the steps taken, and assert on leaving that the fault fired.

    With no `error`, it is as if the process were killed. With no `step`, nothing fails. With
    `only`, steps of other names are not counted until the fault.
    """
    taken, fired = [], []

    def guarded(name, function):
        def guard(*arguments, **keywords):
            if only not in (None, name) and not fired:
                return function(*arguments, **keywords)
            taken.append(name)
            if step is not None and step <= len(taken) - 1 < step + (times or 10**9):
                fired.append(name)
                raise OSError(error, os.strerror(error)) if error else Killed
            return function(*arguments, **keywords)

        return guard

    with ExitStack() as stack:
        for owner, name in [
            *((os, name) for name in ("fsync", "link", "replace")),
            (Path, "write_bytes"),
            (delta, "_commit_difference"),
            (views, "create_views"),
        ]:
            stack.enter_context(patch.object(owner, name, guarded(name, getattr(owner, name))))
        if not error:  # a killed process tidies nothing
            stack.enter_context(patch.object(Path, "unlink", guarded("unlink", Path.unlink)))
        yield taken
    if step is not None:
        assert len(fired) >= (times or 1), f"the fault at step {step} did not fire: {taken}"


def without_checksum(path):
    """A record's text as earlier versions wrote it, which a test may edit."""
    return path.read_text().rpartition(',"checksum":')[0] + "}"


def flip(path, chance):
    """Flip one of a file's bits, and return its position."""
    content = bytearray(path.read_bytes())
    bit = chance.randrange(8 * len(content))
    content[bit // 8] ^= 1 << bit % 8
    path.write_bytes(content)
    return bit


FULL_DISK, IO_ERROR = errno.ENOSPC, errno.EIO

"""Retrying after an error that may not happen again. A full disk is not one."""

import errno
import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")

_TRANSIENT = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ESTALE, errno.ETIMEDOUT}
_ATTEMPTS = 4


def has_transient_errno(error: BaseException) -> bool:
    """Return whether the operating system reported an error that may pass."""
    return getattr(error, "errno", None) in _TRANSIENT


def with_retries(action: Callable[[], T], *also_transient: type[Exception]) -> T:
    """Call `action`, and again with backoff while it raises a transient error."""
    for attempt in range(1, _ATTEMPTS):
        try:
            return action()
        except Exception as error:
            if not (isinstance(error, also_transient) or has_transient_errno(error)):
                raise
        logger.info("Attempt %d failed; retrying", attempt)
        time.sleep(0.1 * (3 ** (attempt - 1) + random.random()))
    return action()

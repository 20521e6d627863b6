"""Retrying after an error that may not happen again. A full disk is not one."""

import errno
import logging
from collections.abc import Callable
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential_jitter

logger = logging.getLogger(__name__)
T = TypeVar("T")

_TRANSIENT = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ESTALE, errno.ETIMEDOUT}
_ATTEMPTS = 4


def has_transient_errno(error: BaseException) -> bool:
    """Return whether the operating system reported an error that may pass."""
    return getattr(error, "errno", None) in _TRANSIENT


def with_retries(action: Callable[[], T], *also_transient: type[Exception]) -> T:
    """Call `action`, and again with backoff while it raises a transient error."""

    def is_transient(error: BaseException) -> bool:
        return isinstance(error, also_transient) or has_transient_errno(error)

    return Retrying(
        retry=retry_if_exception(is_transient),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=wait_exponential_jitter(multiplier=0.1, exp_base=3, jitter=0.1),
        before_sleep=lambda call: logger.info("Attempt %d failed; retrying", call.attempt_number),
        reraise=True,
    )(action)

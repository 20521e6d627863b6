"""Retrying after an error that may not happen again. A full disk is not one."""

import errno
import logging
from collections.abc import Callable
from typing import TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")

_TRANSIENT = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ESTALE, errno.ETIMEDOUT}
_RETRIES = 3


def has_transient_errno(error: BaseException) -> bool:
    """Return whether the operating system reported an error that may pass."""
    return getattr(error, "errno", None) in _TRANSIENT


def with_retries(action: Callable[[], T], *also_transient: type[Exception]) -> T:
    """Call `action`, and again with backoff while it raises a transient error."""

    def is_transient(error: BaseException) -> bool:
        return isinstance(error, also_transient) or has_transient_errno(error)

    try:
        return action()
    except Exception as error:
        if not is_transient(error):
            raise
        logger.info("Retrying after %r", error)
    import tenacity  # slow to import, and few builds need a second attempt

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        stop=tenacity.stop_after_attempt(_RETRIES),
        wait=tenacity.wait_exponential(0.3, exp_base=3) + tenacity.wait_random(0, 0.1),
        before_sleep=tenacity.before_sleep_log(logger, logging.INFO),
        reraise=True,
    )(action)

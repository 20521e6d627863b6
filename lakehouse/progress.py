"""How long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # a task's name, how much is done, and of how much


def no_progress(task: str, done: int, total: int) -> None:
    """Report nothing. This is the default `Progress`."""

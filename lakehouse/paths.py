"""Paths that libraries misread, because they take a path for a URL."""

from pathlib import Path


def is_plain_path(path: Path) -> bool:
    """Return whether a path has none of the characters that are special in a URL."""
    return set(str(path)).isdisjoint("%?#\\")

"""Keeping what was worked out from a table's records, for as long as they are the same objects."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
R = TypeVar("R")

_KEPT = 8  # each holds on to its records


class _Same:
    """A value that equals only itself. Holding it keeps its `id` from being used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def cached_by_identity(function: Callable[[*Arguments], R]) -> Callable[[*Arguments], R]:
    """Cache a pure function of mappings of records, which are replaced and never changed."""
    unwrapped: Callable[..., R] = function
    cached = lru_cache(_KEPT)(lambda *same: unwrapped(*(each.value for each in same)))
    return lambda *arguments: cached(*map(_Same, arguments))

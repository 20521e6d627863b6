"""Where a declaration was written, and how a project loads past one that is faulty.

A faulty declaration raises at once. Inside `collecting()` it keeps its error instead, and so does
any that it is a part of. `Project` then raises them together.
"""

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from lakehouse.errors import DeclarationError, FileLine

P = ParamSpec("P")
T = TypeVar("T")

_OWN_MODULES = ("lakehouse.tables.", "dataclasses")


@dataclass
class Collected:
    """The result of loading a project without stopping at its first faulty declaration."""

    faults: list[DeclarationError] = field(default_factory=list)
    sound_part: Any = None  # a Project, without the faulty tables and those that need them
    unchecked: list[str] = field(default_factory=list)  # those that need them


@dataclass(frozen=True)
class _Faulty:
    """What a function returns in place of a declaration that it cannot make."""

    name: str
    _fault: DeclarationError


_collected: ContextVar[Collected | None] = ContextVar("collected", default=None)
_place: ContextVar[FileLine | None] = ContextVar("place", default=None)


@contextmanager
def collecting() -> Iterator[Collected]:
    """Collect the errors of the declarations that are made meanwhile."""
    token = _collected.set(found := Collected())
    try:
        yield found
    finally:
        _collected.reset(token)


def collected() -> Collected:
    """Return what is being collected. Outside `collecting()`, nobody reads it."""
    return _collected.get() or Collected()


@contextmanager
def declaring_at(place: FileLine) -> Iterator[None]:
    """Have the declarations that are made meanwhile come from a file that is not Python."""
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)


def caller() -> FileLine:
    """Return the line that is declaring something, and the top-level line that led to it."""
    if given := _place.get():
        return given
    frames = [
        (frame, line)
        for frame, line in traceback.walk_stack(sys._getframe())
        if not frame.f_globals.get("__name__", "").startswith(_OWN_MODULES)
    ]
    places = [FileLine(frame.f_code.co_filename, line) for frame, line in frames]
    for (frame, _), place in zip(frames, places, strict=True):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return place if place == places[0] else places[0]._replace(called_from=place)
    return places[0]


def fault_of(declaration: object) -> DeclarationError | None:
    """Return the error that a declaration kept, if it is faulty."""
    fault: DeclarationError | None = getattr(declaration, "__dict__", {}).get("_fault")
    return fault


def parts_of(declaration: object) -> Iterator[Any]:
    """Yield what a declaration was given, with the items of its lists and mappings."""
    for value in list(vars(declaration).values()):
        if isinstance(value, Mapping):
            yield from value.values()
        elif isinstance(value, list | tuple):
            yield from value
        else:
            yield value


def checks_declaration(post_init: Callable[[T], None]) -> Callable[[T], None]:
    """Decorate a `__post_init__`, so that its error has a file and line and can be collected."""

    @wraps(post_init)
    def run(self: T) -> None:
        try:
            # A faulty input is reported for itself. Any other part makes its owner faulty.
            for part in parts_of(self):
                if (fault := fault_of(part)) and not hasattr(part, "declared_at"):
                    raise _as_part_of(self, fault)
            post_init(self)
        except DeclarationError as error:
            object.__setattr__(self, "_fault", _keep(error))

    return run


def makes_declaration(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function, so that its error has a file and line and can be collected."""

    @wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except DeclarationError as error:
            return cast(T, _Faulty(error.subject, _keep(error)))

    return run


def _as_part_of(owner: object, fault: DeclarationError) -> DeclarationError:
    """Return a part's error as that of the table which has it, in place of the part's own."""
    faults = collected().faults
    faults[:] = [other for other in faults if other is not fault]
    if (name := vars(owner).get("name")) is None:
        return fault
    problem = f"{fault.subject}: {fault.problem}"
    error = DeclarationError(name, problem, column=fault.column, value=fault.value)
    return error.at(fault.declared_at)


def _keep(error: DeclarationError) -> DeclarationError:
    """Add an error to those being collected. Raises it if none are."""
    error.at(caller())
    if (found := _collected.get()) is None:
        raise error
    found.faults.append(error)
    return error

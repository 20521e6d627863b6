"""Bytecode for the methods that dataclasses and named tuples generate, kept as a `.pyc` is.

Python compiles those anew in each process, which is a sixth of the time that our libraries take to
import. The cache is keyed by their source text, so it cannot be out of date.
"""

import collections
import dataclasses
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import MAGIC_NUMBER, cache_from_source
from typing import Any

_MOST_KEPT = 10_000  # each project adds its own classes
_GENERATORS = ((dataclasses, exec), (collections, eval))  # each module, and how it runs its text


@contextmanager
def cached_bytecode(name: str) -> Iterator[None]:
    """Reuse and extend the cache of this name. One that cannot be read or written is no fault."""
    path = cache_from_source(os.path.join(os.path.dirname(__file__), f"generated_for_{name}.py"))
    known = _read(path)
    count = len(known)

    def run(function: Callable[..., Any], source: Any, *namespaces: Any) -> Any:
        if isinstance(source, str):
            if (key := (function.__name__, source)) not in known:
                known[key] = compile(source, "<string>", function.__name__, dont_inherit=True)
            source = known[key]
        return function(source, *namespaces)

    for module, function in _GENERATORS:  # a module's own name hides the built-in one
        setattr(module, function.__name__, partial(run, function))
    try:
        yield
    finally:
        for module, function in _GENERATORS:
            vars(module).pop(function.__name__, None)
        if len(known) > count and not sys.dont_write_bytecode:
            _write(path, known if len(known) < _MOST_KEPT else {})


def _read(path: str) -> dict[tuple[str, str], Any]:
    with suppress(OSError, EOFError, ValueError, TypeError), open(path, "rb") as file:
        if file.read(len(MAGIC_NUMBER)) == MAGIC_NUMBER:
            return dict(marshal.loads(file.read()))
    return {}


def _write(path: str, known: dict[tuple[str, str], Any]) -> None:
    temporary = f"{path}.{os.getpid()}"
    with suppress(OSError):
        with open(temporary, "wb") as file:
            file.write(MAGIC_NUMBER + marshal.dumps(known))
        os.replace(temporary, path)

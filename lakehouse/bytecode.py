"""Bytecode for the text that the standard library compiles at import, kept as a `.pyc` is.

That text is the methods of dataclasses and named tuples, and annotations in quotes. Compiling it
anew takes a fifth of a build with nothing to do. The text is the key, so no entry goes out of date.
"""

import collections
import dataclasses
import marshal
import os
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import MAGIC_NUMBER, cache_from_source
from typing import Any

_MOST_KEPT = 10_000  # each project adds its own classes


@contextmanager
def cached_bytecode(name: str) -> Iterator[None]:
    """Reuse and extend the cache of this name. One that cannot be read or written is no fault."""
    path = cache_from_source(os.path.join(os.path.dirname(__file__), f"generated_for_{name}.py"))
    known = _read(path)
    count = len(known)

    def compiled(*arguments: str) -> Any:
        if arguments not in known:
            source, file, mode = arguments
            known[arguments] = compile(source, file, mode, dont_inherit=True)
        return known[arguments]

    def run(function: Callable[..., Any], source: str, *namespaces: Any) -> Any:
        return function(compiled(source, "<string>", function.__name__), *namespaces)

    # A module's own name hides the built-in one.
    stand_ins = [
        (dataclasses, "exec", partial(run, exec)),
        (collections, "eval", partial(run, eval)),
        (typing, "compile", compiled),
    ]
    for module, built_in, stand_in in stand_ins:
        setattr(module, built_in, stand_in)
    try:
        yield
    finally:
        for module, built_in, _ in stand_ins:
            vars(module).pop(built_in, None)
        if len(known) > count and not sys.dont_write_bytecode:
            _write(path, known.copy() if len(known) < _MOST_KEPT else {})


def _read(path: str) -> dict[tuple[str, ...], Any]:
    with suppress(OSError, EOFError, ValueError, TypeError), open(path, "rb") as file:
        if file.read(len(MAGIC_NUMBER)) == MAGIC_NUMBER:
            return dict(marshal.loads(file.read()))
    return {}


def _write(path: str, known: dict[tuple[str, ...], Any]) -> None:
    temporary = f"{path}.{os.getpid()}"
    with suppress(OSError):
        try:
            with open(temporary, "wb") as file:
                file.write(MAGIC_NUMBER + marshal.dumps(known))
            os.replace(temporary, path)
        finally:
            os.unlink(temporary)  # if the disk was full

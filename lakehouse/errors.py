"""The errors that the package raises on purpose.

A message tells a person what is wrong, where, and how to fix it. Code goes by the type and the
attributes, never by the message.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, Self


class LakehouseError(Exception):
    """The base class. `table`, `column` and `value` are None where they do not apply."""

    exit_status = 2

    def __init__(
        self,
        *args: object,
        table: str | None = None,
        column: str | None = None,
        value: object = None,
    ) -> None:
        super().__init__(*args)
        self.table, self.column, self.value = table, column, value

    def __reduce__(self) -> tuple[Any, ...]:  # subclasses take other arguments than they keep
        return Exception.__new__, (type(self), *self.args), vars(self)


class UsageError(LakehouseError):
    """A wrong argument or setting."""


class NotFoundError(UsageError):
    """A name that matches no table, pin, delivery or the like. `value` is that name."""

    def __init__(self, kind: str, name: str, known: Iterable[str]) -> None:
        super().__init__(f"There is no {kind} {name}. {suggest(name, known)}", value=name)


class FileLine(NamedTuple):
    """Where something is declared, and where the function that declares it is called, if one is."""

    file: str
    line: int
    called_from: "FileLine | None" = None
    narrow: "Callable[[DeclarationError], FileLine] | None" = None  # to the line of one error

    def __str__(self) -> str:
        path, here = Path(self.file), Path.cwd()
        place = f"{path.relative_to(here) if path.is_relative_to(here) else path}:{self.line}"
        return f"{place}, called from {self.called_from}" if self.called_from else place


class DeclarationError(LakehouseError):
    """A declaration that cannot work. `subject` is its table, or else the class being declared."""

    def __init__(
        self, subject: str, problem: str, *, column: str | None = None, value: object = None
    ) -> None:
        table = subject if re.fullmatch(r"[a-z]\w*\.(?!py$)\w+", subject) else None
        super().__init__(f"{subject}: {problem}", table=table, column=column, value=value)
        self.subject, self.problem = subject, problem
        self.declared_at: FileLine | None = None

    def __str__(self) -> str:
        message = super().__str__()
        return f"{message} ({self.declared_at})" if self.declared_at else message

    @property
    def faults(self) -> Sequence["DeclarationError"]:
        """Each error that this one reports."""
        return [self]

    def at(self, place: FileLine | None) -> Self:
        """Note where the declaration is, unless that is known, and return the error."""
        if place and not self.declared_at:
            self.declared_at = place.narrow(self) if place.narrow else place
        return self


class MultipleDeclarationError(DeclarationError):
    """Several faulty declarations, one to a line. Its other attributes are those of the first."""

    def __init__(self, faults: Sequence[DeclarationError], unchecked: Sequence[str]) -> None:
        first = faults[0]
        super().__init__(first.subject, first.problem, column=first.column, value=first.value)
        self.declared_at = first.declared_at
        self._faults, self.unchecked = faults, unchecked

    def __str__(self) -> str:
        return "\n".join([*map(str, self.faults), self.summary])

    @property
    def faults(self) -> Sequence[DeclarationError]:
        return self._faults

    @property
    def summary(self) -> str:
        rest = f" Not checked until they are fixed: {', '.join(self.unchecked)}."
        return f"{len(self.faults)} declarations are faulty.{rest if self.unchecked else ''}"


def combine(errors: Iterable[DeclarationError], unchecked: Sequence[str] = ()) -> DeclarationError:
    """Return one error that reports each of several once, by file and line."""
    faults = {str(fault): fault for error in errors for fault in error.faults}.values()
    ordered = sorted(
        faults, key=lambda fault: fault.declared_at[:2] if fault.declared_at else ("~", 0)
    )
    return ordered[0] if len(ordered) == 1 else MultipleDeclarationError(ordered, unchecked)


class RefusedError(LakehouseError):
    """A valid request that would leave the lake wrong."""

    exit_status = 1


class ServiceError(LakehouseError):
    """Something that we depend on failed. Trying again may help."""

    exit_status = 3


class MemoryLimitError(LakehouseError):
    """Work that cannot be done in pieces, and that does not fit in LAKEHOUSE_MEMORY."""

    def __init__(self, table: str | None, problem: str, memory: int, fix: str = "") -> None:
        setting = f"LAKEHOUSE_MEMORY, which is {memory / 2**20:,.0f} MiB"
        subject = f"{table}: {problem}" if table else problem
        advice = f"Raise that, or {fix}." if fix else "Raise that."
        super().__init__(
            f"{subject} does not fit in {setting}. {advice}", table=table, value=memory
        )


class OutageError(ServiceError):
    """A source, or one of its files, cannot be reached. The other sources are still built."""

    def __init__(self, source: str, problem: str) -> None:
        super().__init__(f"{source}: {problem}", table=source)


class StorageError(ServiceError):
    """The lake is damaged or cannot be reached."""


class DamagedFileError(StorageError):
    """A file in the lake is not as it was written. `value` is its path."""

    def __init__(
        self, path: str, fix: str = "Run `lakehouse repair`.", *, table: str | None = None
    ) -> None:
        super().__init__(f"{path} is damaged. {fix}", table=table, value=path)


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that points from a wrong name to the right ones."""
    names = list(known)
    swapped = [name for name in names if name != word and sorted(name) == sorted(word)]
    if close := get_close_matches(word, names, n=1, cutoff=0.75) or swapped:
        return f"Did you mean {close[0]}?"
    more = ", ..." if len(names) > 12 else ""
    return f"Choose from {', '.join(names[:12])}{more}." if names else "There are none."


def one_line(error: BaseException) -> str:
    """Return a library's error message without the query plan or excerpt that follows it."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))  # colours
    return " ".join(text.strip().split("\n\n")[0].split()) or type(error).__name__

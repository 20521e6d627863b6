"""Errors that a user can act on. Each says what is wrong, where, and how to mend it."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class LakehouseError(Exception):
    """The base of every error that this package raises on purpose."""

    exit_status = 2


class UsageError(LakehouseError):
    """A wrong argument or setting."""


class DeclarationError(LakehouseError):
    """A table or project that cannot work as it is declared."""

    def __init__(self, subject: str, problem: str) -> None:
        super().__init__(f"{subject}: {problem}")


class Refused(LakehouseError):
    """A sound request that would leave the lake wrong."""

    exit_status = 1


class ServiceError(LakehouseError):
    """Something that we depend on failed. Trying again may help."""

    exit_status = 3


class StorageError(ServiceError):
    """The lake is damaged or out of reach."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the right ones."""
    names = list(known)
    if close := get_close_matches(word, names, n=1, cutoff=0.75):
        return f"Did you mean {close[0]}?"
    more = ", ..." if len(names) > 12 else ""
    return f"Choose from {', '.join(names[:12])}{more}." if names else "There are none."


def one_line(error: BaseException) -> str:
    """The gist of a library's error, without the query plan or excerpt that follows it."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))  # colours
    return " ".join(text.strip().split("\n\n")[0].split()) or type(error).__name__

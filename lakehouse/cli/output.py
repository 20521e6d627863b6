"""The functions that format and print an answer, as text or as JSON."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lakehouse.errors import DeclarationError, MultipleDeclarationError, UsageError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.diagnosis import Problem

_MAX_LINES = 10


def plain(value: Any) -> Any:
    """Return a value as JSON can hold it: decimals as strings, dates and times in ISO form.

    A record's field names become its keys, less any `is_` prefix.
    """
    if names := _fields(value):
        return {name.removeprefix("is_"): plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _fields(value: Any) -> Sequence[str]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [field.name for field in dataclasses.fields(value)]
    return getattr(value, "__struct_fields__", ())


def print_json(value: object) -> None:
    print(json.dumps(plain(value)))


def print_answer(as_json: bool, value: object, text: str) -> None:
    """Print `value` as JSON if that was asked for, and otherwise `text`."""
    print(json.dumps(plain(value)) if as_json else text)


def write_file(path: Path, content: bytes) -> Path:
    """Write a file and any missing folders, and return its path."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except (IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError) as error:
        problem = f"Cannot write {path}: {error.strerror}. Choose another path."
        raise UsageError(problem, value=path) from None
    return path


def print_error(message: str, as_json: bool) -> None:
    """Print an error to standard error, and with `--json` to standard output as well."""
    print(f"error: {printable(message)}", file=sys.stderr)
    if as_json:
        print_json({"error": message})


def print_faults(error: DeclarationError, as_json: bool) -> None:
    """Print each faulty declaration as `print_error` does, with its file and line in the JSON."""
    faults = []
    for fault in error.faults:
        print_error(str(fault), as_json=False)
        file, line = fault.declared_at[:2] if fault.declared_at else (None, None)
        message = f"{fault.subject}: {fault.problem}"
        faults.append({"table": fault.table, "file": file, "line": line, "message": message})
    if isinstance(error, MultipleDeclarationError):
        print(printable(error.summary), file=sys.stderr)
    if as_json:
        print_json({"error": str(error), "faults": faults})


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], end: str = "") -> None:
    """Print a table, with numbers aligned right, and then `end`.

    Nothing is cut off: on a narrow terminal, cells wrap.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, name in enumerate(columns):
        is_numeric = any(type(row[position]) in (int, float, Decimal, Count) for row in rows)
        justify: Literal["left", "right"] = "right" if is_numeric else "left"
        table.add_column(Text(printable(name)), justify=justify, overflow="fold")
    for row in rows:
        cells = (cell if isinstance(cell, Count) else plain(cell) for cell in row)
        table.add_row(*(Text("" if cell is None else printable(cell)) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 10_000, highlight=False).print(table)
    print(end=end)


class Count(int):
    """An integer that is printed with thousands separators."""

    def __str__(self) -> str:
        return f"{int(self):,}"


def print_lines(lines: Sequence[str], rest: str = "see --json.") -> None:
    """Print the first few lines. If there are more, `rest` says where to find them."""
    for line in lines[:_MAX_LINES]:
        print(printable(line))
    if len(lines) > _MAX_LINES:
        print(f"... and {len(lines) - _MAX_LINES:,} more; {rest}")


def print_problems(problems: Sequence["Problem"]) -> None:
    """Print the worst few problems, each with its cause, its effects and its command."""
    for problem in problems[:_MAX_LINES]:
        print(*map(printable, problem.lines), sep="\n", end="\n\n")
    if len(problems) > _MAX_LINES:
        print(f"... and {counted(len(problems) - _MAX_LINES, 'more problem')}; see --json.")


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 deliveries"."""
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def span(keys: Sequence[object]) -> str:
    """Return a few partitions as a list, or many as the first and the last."""
    return ", ".join(map(str, keys)) if len(keys) <= 3 else f"{keys[0]} ... {keys[-1]}"


def revision(commit: str | None, is_dirty: bool | None) -> str:
    """Return a short git revision, marked if the checkout had uncommitted changes."""
    if not commit:
        return "none"
    return f"{commit[:10]} with changes" if is_dirty else commit[:10]

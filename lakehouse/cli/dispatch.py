"""Running the command that some arguments name, and turning its errors into an exit status."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from threading import Event

import typer

from lakehouse.cli.app import root_command
from lakehouse.cli.output import print_error, print_faults, write_file
from lakehouse.errors import DeclarationError, LakehouseError, one_line


def dispatch(arguments: Sequence[str], recorder: object, interrupted: Event) -> int:
    """Run one command and return its exit status. An expected error is printed as one line."""
    as_json = "--json" in arguments
    try:
        with _failing_in_junit(arguments):
            words = [*arguments] or ["-h"]
            command = root_command(words[0])
            status = command.main(words, "lakehouse", standalone_mode=False, obj=recorder)
        return int(status or 0)
    except DeclarationError as error:
        print_faults(error, as_json)
        return error.exit_status
    except LakehouseError as error:
        print_error(str(error), as_json)
        return error.exit_status
    except typer.TyperException as error:
        print_error(f"{error.format_message()} See `lakehouse --help`.", as_json)
        return 2
    except BrokenPipeError:  # `| head` has all that it wants
        return 0
    except (OSError, MemoryError) as error:
        is_missing = isinstance(error, FileNotFoundError)
        advice = "Try `lakehouse repair`." if is_missing else "Run it again once that is fixed."
        print_error(f"I/O error: {one_line(error)}. {advice}", as_json)
        return 3
    except Exception as error:  # Python would exit with 1, which here means a failed check
        if interrupted.is_set():
            return 130
        if _is_storage_fault(error):
            print_error(f"{one_line(error)} If a file is damaged, try `lakehouse repair`.", as_json)
            return 3
        traceback.print_exc()
        print_error(f"Unexpected {type(error).__name__}: {one_line(error)}", as_json)
        return 3


def _is_storage_fault(error: Exception) -> bool:
    from duckdb import IOException, OutOfMemoryException
    from polars.exceptions import ComputeError
    from pyarrow import ArrowInvalid

    return isinstance(error, IOException | OutOfMemoryException | ComputeError | ArrowInvalid)


@contextmanager
def _failing_in_junit(arguments: Sequence[str]) -> Iterator[None]:
    """Write a failure if `check --junit` ends in an error, even one in its other arguments."""
    try:
        yield
    except Exception as error:
        words: list[str] = []
        for argument in arguments:
            words += argument.split("=", 1) if argument.startswith("--") else [argument]
        path = next((path for name, path in pairwise(words) if name == "--junit"), None)
        if path and "check" in words:
            from lakehouse.reporting.junit import failure_as_junit

            write_file(Path(path), failure_as_junit(one_line(error)))
        raise

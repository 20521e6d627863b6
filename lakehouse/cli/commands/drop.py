"""The `drop` command."""

from typing import Annotated

import typer

from lakehouse.cli.options import Json, Reason
from lakehouse.cli.output import print_answer
from lakehouse.cli.results import record_release
from lakehouse.cli.session import open_session


def drop(
    tables: Annotated[list[str], typer.Argument(help="Tables that the project no longer has.")],
    reason: Reason = "none given",
    as_json: Json = False,
) -> None:
    """Stop publishing tables, in a release that can be rolled back."""
    from lakehouse.operations.drop import drop

    names = sorted(set(tables))
    with open_session() as (workspace, progress):
        number = record_release(workspace, drop(workspace, names, reason), progress).releases[-1]
    text = (
        f"Published release {number}, without {', '.join(names)}. "
        f"To undo it, run `lakehouse rollback {number - 1}`."
    )
    print_answer(as_json, {"release": number, "dropped": names}, text)

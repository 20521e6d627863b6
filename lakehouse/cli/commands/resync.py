"""The `resync` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Json
from lakehouse.cli.output import counted, plain, print_json, print_table
from lakehouse.cli.results import exit_status, print_result, record_release
from lakehouse.cli.session import open_session

if TYPE_CHECKING:
    from lakehouse.operations.resync import Resync


def resync(
    source: Annotated[str, typer.Argument(help="A source that reads a database or a log.")],
    as_json: Json = False,
) -> int:
    """Pull a database table whole again, or accept a gap in a topic."""
    from lakehouse.operations.resync import resync

    with open_session() as (workspace, progress):
        result, found = resync(workspace, source, progress)
        result = record_release(workspace, result, progress)
    if as_json:
        print_json(plain(result) | plain(found))
    else:
        if (found.delivery or result.passed) and workspace.project.sources[found.source].database:
            _print_missed(found)
        print_result(workspace, result)
    return exit_status(result)


def _print_missed(found: "Resync") -> None:
    pulled = f"Pulled {counted(found.pulled, 'row')}" if found.delivery else "No row has changed"
    print(f"{pulled} in {found.source}. The cursor had missed {counted(found.missed, 'row')}.")
    if found.missed and found.expired:
        print(f"That includes the rows of {counted(found.expired, 'expired pull')}.")
    if found.samples:
        print_table([*found.samples[0]], [[*row.values()] for row in found.samples], end="\n")

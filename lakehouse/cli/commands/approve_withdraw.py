"""The `withdraw` and `approve` commands."""

from typing import Annotated

import typer

from lakehouse.cli.options import Json, Reason
from lakehouse.cli.results import report_result
from lakehouse.cli.session import open_session


def withdraw(
    delivery: Annotated[
        list[str], typer.Argument(help="One or more names, as in meta.deliveries.")
    ],
    reason: Reason,
    as_json: Json = False,
) -> int:
    """Dismiss a bad or unreadable delivery. Its rows leave every table but bronze."""
    from lakehouse.operations.decisions import withdraw

    with open_session() as (workspace, progress):
        result = withdraw(workspace, delivery, reason, progress)
    return report_result(workspace, result, as_json)


def approve(
    table: Annotated[str, typer.Argument(help="The table whose check failed.")],
    partition: Annotated[
        str, typer.Argument(help="The held partition, or several: A,B or FIRST..LAST.")
    ],
    reason: Reason,
    as_json: Json = False,
) -> int:
    """Release a held partition although its check failed, and build what waited for it."""
    from lakehouse.operations.decisions import approve

    with open_session() as (workspace, progress):
        result = approve(workspace, table, partition, reason, progress)
    return report_result(workspace, result, as_json)

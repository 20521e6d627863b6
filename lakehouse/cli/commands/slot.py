"""The `slot` command."""

from typing import Annotated

import typer

from lakehouse.cli.options import Json, flag
from lakehouse.cli.output import print_answer
from lakehouse.cli.session import open_session


def slot(
    source: Annotated[str, typer.Argument(help="A source that reads PostgreSQL's changes.")],
    drop: Annotated[bool, flag("--drop", "Drop it. To read on will then take a resync.")] = False,
    as_json: Json = False,
) -> None:
    """Show how much of a database's log our replication slot holds back, or drop the slot."""
    from lakehouse.operations.slots import slot

    with open_session() as (workspace, _):
        found = slot(workspace, source, drop=drop)
    sources = ", ".join(found.sources)
    if found.held_bytes is None:
        text = f"The database has no slot for {sources}."
    elif found.dropped:
        text = f"Dropped {found.name}. To read on, run `lakehouse resync {found.sources[0]}`."
    else:
        text = f"{found.name} holds back {found.held_bytes / 1e6:,.1f} MB of log for {sources}."
    print_answer(as_json, found, text)

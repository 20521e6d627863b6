"""Options that several commands share."""

import random
from datetime import date
from typing import Annotated

import typer


def parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text} is no date. Write it as YYYY-MM-DD.") from None


Select = Annotated[
    list[str] | None,
    typer.Option(
        "--select",
        "-s",
        metavar="TABLE",
        help="A table or a glob. +TABLE adds all upstream, TABLE+ all downstream. May repeat.",
    ),
]
Tables = Annotated[
    list[str] | None, typer.Argument(metavar="[TABLE]...", help="As --select. By default, all.")
]
First = Annotated[
    date | None, typer.Option("--from", parser=parse_day, metavar="DAY", help="The first day.")
]
Last = Annotated[
    date | None,
    typer.Option("--to", parser=parse_day, metavar="DAY", help="The last day, included."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Force = Annotated[
    bool,
    typer.Option(
        "--force", help="Rebuild what is not stale too, and allow a change that drops partitions."
    ),
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. The release records it, with who.")]


Which = Annotated[
    str | None,
    typer.Option(
        "--release", metavar="N", help="A release's number or name. By default, the last."
    ),
]
Sample = Annotated[int, typer.Option(min=1, metavar="N", help="Partitions of each table.")]
Every = Annotated[bool, typer.Option("--all", help="Every partition, not a sample.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Repeat a sample.")]


def seed_or_any(seed: int | None) -> int:
    return random.randrange(10_000) if seed is None else seed

"""The options that several commands share, and short ways to declare one."""

import random
from datetime import date
from typing import Annotated, Any

import typer

from lakehouse.errors import UsageError


def flag(name: str, help: str, *aliases: str, **rules: Any) -> Any:
    """Return an option that takes no value, and has no `--no-` form."""
    return typer.Option(name, *aliases, help=help, metavar="", **rules)  # or it shows as <bool>


def option(metavar: str, help: str, *names: str, **rules: Any) -> Any:
    """Return an option that takes a value. By default, it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=help, **rules)


def day_option(help: str, *names: str) -> Any:
    """Return an option that takes a date, written as YYYY-MM-DD."""
    return option("DAY", help, *names, parser=_parse_day)


def _parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text} is not a valid date. Write it as YYYY-MM-DD.") from None


def _parse_zone(name: str) -> str:
    from zoneinfo import available_timezones

    if name not in available_timezones():
        problem = f"{name} is not a valid time zone. Use an IANA name, such as Europe/London."
        raise UsageError(problem, value=name)
    return name


def seed_or_random(seed: int | None) -> int:
    return random.randrange(10_000) if seed is None else seed


_SELECT = "A table or a glob. +TABLE adds all upstream, TABLE+ all downstream. May repeat."
_FORCE = "Rebuild what is not stale too, and allow a change that drops partitions."
_RELEASE = "A release's number or name. By default, the last."

Select = Annotated[list[str] | None, option("TABLE", _SELECT, "--select", "-s")]
First = Annotated[date | None, day_option("The first day.", "--from")]
Last = Annotated[date | None, day_option("The last day, included.", "--to")]
Json = Annotated[bool, flag("--json", "Print one JSON value and nothing else.")]
Force = Annotated[bool, flag("--force", _FORCE)]
Reason = Annotated[str, option("TEXT", "Why. The release records it, with your name.")]
ReleaseName = Annotated[str | None, option("N", _RELEASE, "--release")]
Named = Annotated[str | None, typer.Argument(help="A release's number, a pin, or a candidate.")]
Env = Annotated[str | None, option("NAME", "An environment, in place of production.", "--env")]
Sample = Annotated[int, option("N", "How many partitions of each table.", min=1)]
Every = Annotated[bool, flag("--all", "Every partition, not a sample.")]
Seed = Annotated[int | None, option("N", "Repeat the sample that had this seed.")]
Zone = Annotated[str, option("ZONE", "The zone of a file's times.", callback=_parse_zone)]

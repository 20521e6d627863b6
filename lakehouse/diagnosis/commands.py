"""The commands that fix problems, written so that they can be pasted into a shell."""

import shlex
from collections.abc import Iterable, Sequence

from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Delivery
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey

BUILD, REPAIR = "lakehouse build", "lakehouse repair"
BUILD_ADVICE = "To bring it up to date, run:"


def withdraw(release: Release, deliveries: Iterable[tuple[str, Delivery]], reason: str) -> str:
    """Return the command that withdraws some deliveries, each of which comes with its source."""
    names = []
    for source, delivery in deliveries:
        name = f"{source}/{delivery.key}"
        is_replaced = f"{delivery.key}#2" in release.table(source).deliveries
        names.append(f"{name}#1" if is_replaced else name)  # a bare name means the latest revision
    return _command("withdraw", *names, "--reason", reason)


def approve(release: Release, table: str, keys: Sequence[PartitionKey], reason: str) -> str:
    """Return the command that approves some held partitions, as a range if that is exact."""
    holds = release.table(table).holds.items()
    between = {key for key, hold in holds if hold.cause == "check" and keys[0] <= key <= keys[-1]}
    is_range = len(keys) > 3 and between == set(keys)
    written = f"{keys[0]}..{keys[-1]}" if is_range else ",".join(map(str, keys))
    return _command("approve", table, written, "--reason", reason)


def force(table: str, keys: Iterable[PartitionKey], calendar: Calendar) -> str:
    """Return the command that builds some partitions again, and all that is downstream of them."""
    days = [max(key.day, calendar.start) for key in keys if key.day]
    limits = ("--from", str(min(days)), "--to", str(max(days))) if days else ()
    return _command("build", "--force", "--select", f"{table}+", *limits)


def drop(tables: Iterable[str]) -> str:
    return _command("drop", *tables, "--reason", "no longer in the project")


def _command(*words: str) -> str:
    return shlex.join(["lakehouse", *words])

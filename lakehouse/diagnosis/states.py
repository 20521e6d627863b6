"""What a diagnosis is made of: states, and the problems that cause them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from lakehouse.engine.plan.steps import KeysByTable, Step
from lakehouse.errors import LakehouseError
from lakehouse.storage.metadata.inventory import Damage
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.project import Project

State = Literal[
    "damaged",  # a file is missing, or is not as it was written
    "held",  # newer rows failed a check, or wait for some that did
    "rolled_back",  # a person went back to earlier rows, and builds leave them alone
    "incomplete",  # it lacks a delivery, or rests on a partition that is not sound
    "stale",  # a build has work to do on it
    "orphaned",  # it is published, but no longer in the project
    "good",
]
STATES: tuple[State, ...] = get_args(State)  # worst first


def worst(states: Iterable[State]) -> State:
    return min(states, key=STATES.index, default="good")


def in_words(state: State) -> str:
    return state.replace("_", " ")


class Mark(NamedTuple):
    """The state of a partition that is not good, and why."""

    state: State
    reason: str


@dataclass(frozen=True)
class Problem:
    """One cause, with all that follows from it and what to do about it."""

    state: State
    table: str
    partitions: tuple[PartitionKey, ...]  # TABLE_WIDE stands for what belongs to no partition
    cause: str
    advice: str  # what to know or do before the command
    command: str
    deliveries: tuple[str, ...] = ()  # at fault, as `source/name`
    code: str | None = None  # the file and line of a declaration that is at fault
    samples: tuple[dict[str, Any], ...] = ()  # of the rows that failed
    affected: KeysByTable = field(default_factory=dict)  # other partitions, by table
    owner: str | None = None
    consumers: tuple[str, ...] = ()  # of its table and of those affected

    @property
    def where(self) -> str:
        """Its first partition and the number of others, or nothing for a whole table."""
        dated = [key for key in self.partitions if key.day]
        others = f" and {len(dated) - 1:,} more" if len(dated) > 1 else ""
        return f"{dated[0]}{others}" if dated else ""

    @property
    def summary(self) -> str:
        """What is wrong, in one line."""
        verb = "are" if sum(key.day is not None for key in self.partitions) > 1 else "is"
        subject = f"{self.table} {self.where}".strip()
        return f"{subject} {verb} {in_words(self.state)}: {self.cause}"

    @property
    def lines(self) -> list[str]:
        """All that it says, as a summary and then indented lines."""
        details = {
            "Delivery": _some(self.deliveries),
            "Code": self.code,
            "Affects": _some([name for name in self.affected if name != self.table]),
            "Consumers": ", ".join(self.consumers),
        }
        named = [f"  {label}: {text}" for label, text in details.items() if text]
        return [self.summary, *named, f"  {self.advice}", f"    {self.command}"]

    def touches(self, table: str) -> set[PartitionKey]:
        """Return a table's partitions that have this problem, or are affected by it."""
        own = self.partitions if table == self.table else ()
        return {*own, *self.affected.get(table, ())}


@dataclass(frozen=True)
class LogLag:
    """How far a source is behind its log. Only `problem` is known of one that cannot be read."""

    source: str
    messages: int | None = None  # or changes, that the lake does not have
    seconds: float | None = None  # since the oldest of those
    held_bytes: int | None = None  # of its log, that PostgreSQL is keeping for our slot
    problem: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    """The state of some tables in one release."""

    project: Project
    release: Release
    calendar: Calendar
    problems: Sequence[Problem]  # worst first
    marks: Mapping[str, Mapping[PartitionKey, Mark]]  # by table. A good partition has none
    steps: Sequence[Step]  # what a build would do
    damage: Sequence[Damage]
    obstacles: Sequence[LakehouseError]  # what kept it from looking for new deliveries
    logs: Sequence[LogLag] = ()

    def problems_of(self, *tables: str) -> list[Problem]:
        """Return the problems that begin in any of these tables, or reach one."""
        return [each for each in self.problems if any(map(each.touches, tables))]

    def state(self, table: str) -> State:
        """Return the worst state that a problem gives to any part of a table.

        A period that has not ended is incomplete, but that is no problem.
        """
        return worst(self.unsound(table).values())

    def unsound(self, table: str) -> dict[PartitionKey, State]:
        """Return the state of each of a table's partitions that a problem touches."""
        keys = {key for problem in self.problems for key in problem.touches(table)}
        return {key: self.partition_state(table, key) for key in keys}

    def partition_state(self, table: str, key: PartitionKey) -> State:
        return self.marks[table][key].state if key in self.marks[table] else "good"


def _some(names: Sequence[str], limit: int = 8) -> str:
    others = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + others

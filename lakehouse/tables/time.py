"""How a table treats time: rows that come late, and values that change."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Literal

from lakehouse.errors import DeclarationError
from lakehouse.tables.durations import parse_duration
from lakehouse.tables.faults import checks_declaration
from lakehouse.tables.names import as_names


@dataclass(frozen=True)
class Lateness:
    """What happens to a row that arrives after its partition has closed.

    Args:
        after: How long a partition stays open once its period has ended, such as "3d".
        policy: "revise" rebuilds the partition. "correct" leaves it as it is, and books the row
            and a reversal of what it replaces where it arrived. "quarantine" rejects the row.
        reverse: For "correct": the columns that add up, which a reversal negates.
    """

    after: str | timedelta
    policy: Literal["revise", "correct", "quarantine"] = "revise"
    _: KW_ONLY
    reverse: Sequence[str] = ()

    @checks_declaration
    def __post_init__(self) -> None:
        object.__setattr__(self, "reverse", as_names(self.reverse))
        parse_duration(self.after, "Lateness")
        if self.policy not in ("revise", "correct", "quarantine"):
            problem = f"{self.policy!r} is not a valid policy. Use revise, correct or quarantine."
            raise DeclarationError("Lateness", problem, value=self.policy)
        if (self.policy == "correct") != bool(self.reverse):
            problem = "policy='correct' and reverse=[the columns that add up] go together."
            raise DeclarationError("Lateness", f"{problem} Give both or neither.")

    @property
    def horizon(self) -> timedelta:
        return parse_duration(self.after, "Lateness")


@dataclass(frozen=True, kw_only=True)
class History:
    """Makes a table a type 2 dimension, with `valid_from`, `valid_to` and `is_current`.

    Args:
        changed_at: For a change feed: the query's column that says when a change took effect. By
            default that is its time in a log, or else when its delivery arrived.
        snapshots: Each delivery is the whole dimension as it stood on arrival.
        known_at: For an archive: the query's column that says when a change became known.
            By default that is when its delivery arrived.
    """

    changed_at: str | None = None
    snapshots: bool = False
    known_at: str | None = None

    @checks_declaration
    def __post_init__(self) -> None:
        if self.snapshots and self.changed_at is not None:
            problem = "give changed_at for a change feed or snapshots=True, and not both."
            raise DeclarationError("History", problem)
        if self.snapshots and self.known_at:
            problem = "a snapshot is known when it arrives. Remove known_at."
            raise DeclarationError("History", problem)

"""What a table promises to those who read it."""

from dataclasses import dataclass
from datetime import timedelta

from lakehouse.errors import DeclarationError
from lakehouse.tables.durations import parse_duration


@dataclass(frozen=True, kw_only=True)
class Contract:
    """Changing a contract checks the published rows again, and rewrites none.

    Args:
        owner: The team or e-mail address that answers for the table.
        max_invalid: The share of a partition's rows that may be quarantined before the partition
            is held. 5% by default. Gold allows none.
        wait: Hold a partition while any input that it reads is missing or held, rather than
            publish it as incomplete.
        replay_day, replay_month: How long it may take to recover that much from bronze.
            `lakehouse drill` measures it.
    """

    owner: str | None = None
    max_invalid: float | None = None
    wait: bool = False
    replay_day: str | timedelta = "15m"
    replay_month: str | timedelta = "2h"

    def __post_init__(self) -> None:
        self.replay_time("day")
        self.replay_time("month")
        share = self.max_invalid
        if share is not None and not (isinstance(share, int | float) and 0 <= share <= 1):
            raise DeclarationError(
                "Contract", f"max_invalid={share!r} is no share. Write 5% as 0.05."
            )

    def replay_time(self, extent: str) -> timedelta:
        return parse_duration(self.replay_day if extent == "day" else self.replay_month, "Contract")

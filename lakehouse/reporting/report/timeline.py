"""A table's days, as the report draws them in its calendar and in the strip beside its name."""

from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any

from lakehouse.diagnosis import STATES, Diagnosis
from lakehouse.diagnosis.states import in_words
from lakehouse.reporting.report.concerns import LEVEL_OF
from lakehouse.tables.partitioning import Grain

# The class in page.css for each state of a day, from best to worst.
_LOOKS = {
    "empty": "empty",
    "good": "good",
    "restated": "restated",
    "still open": "open",
} | {in_words(state): LEVEL_OF[state] for state in reversed(STATES) if state != "good"}
_RANKS = {state: rank for rank, state in enumerate(_LOOKS)}


@dataclass(frozen=True)
class Run:
    """Consecutive days in one state."""

    offset: int  # of the first, in days from the calendar's start
    state: str
    look: str
    rows: list[int | None]  # published in each day's partitions. None if none is published


@dataclass(frozen=True)
class Timeline:
    """Every day of the calendar, in the state of the worst partition that overlaps it."""

    first: date
    days: int
    runs: list[Run]

    @property
    def doubted(self) -> list[Run]:
        """The runs that are not good, with the worst last so that they are drawn on top."""
        runs = (run for run in self.runs if run.look in ("caution", "bad"))
        return sorted(runs, key=lambda run: _RANKS[run.state])

    @property
    def key(self) -> list[tuple[str, str]]:
        """Each state that occurs, with its look."""
        states = {run.state for run in self.runs}
        return [(state, look) for state, look in _LOOKS.items() if state in states]

    def as_json(self) -> dict[str, Any]:
        return {"first": str(self.first), "runs": [vars(run) for run in self.runs]}


def timeline(diagnosis: Diagnosis, name: str, grain: Grain) -> Timeline:
    """Return a table's timeline."""
    calendar, parts = diagnosis.calendar, diagnosis.release.table(name).partitions
    own, daily = calendar.partitioning(grain), calendar.partitioning("day")
    # Only a period that has not ended has a mark and no problem.
    states = dict.fromkeys(diagnosis.marks[name], "still open")
    states |= {key: in_words(state) for key, state in diagnosis.unsound(name).items()}
    days: list[tuple[str, int | None]] = []
    for day in daily.keys:
        worst, total = "empty", None
        for key in (day,) if grain == "day" else own.within(daily.period(day)):
            state, part = "empty", parts.get(key)
            if part and part.published:
                total = (total or 0) + part.published.rows
                if part.restated:
                    state = "restated"
                elif total:
                    state = "good"
            worst = max(worst, states.get(key, state), key=_RANKS.__getitem__)
        days.append((worst, total))
    runs, offset = [], 0
    for state, group in groupby(days, lambda day: day[0]):
        runs.append(Run(offset, state, _LOOKS[state], [rows for _, rows in group]))
        offset += len(runs[-1].rows)
    return Timeline(calendar.start, len(days), runs)

"""The report's answer to whether a table can be trusted, in an analyst's words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lakehouse.diagnosis import Diagnosis, State
from lakehouse.diagnosis.states import in_words, worst
from lakehouse.reporting.report.concerns import LEVEL_OF, LEVELS, Concern, Level, where


@dataclass(frozen=True)
class Reason:
    """How one concern bears on one table."""

    level: Level
    text: str
    number: int  # of the concern, from 1


@dataclass(frozen=True)
class Trust:
    """A table's state and how far it can be trusted, with the most serious reason first."""

    state: State
    level: Level
    reasons: list[Reason]


def trust(diagnosis: Diagnosis, concerns: Sequence[Concern], name: str) -> Trust:
    """Rate a table by the concerns about it, and about all that is upstream."""
    reasons = sorted(_reasons(diagnosis, concerns, name), key=lambda r: LEVELS.index(r.level))
    return Trust(diagnosis.state(name), reasons[0].level if reasons else "good", reasons)


def _reasons(diagnosis: Diagnosis, concerns: Sequence[Concern], name: str) -> Iterator[Reason]:
    """Yield a reason for each concern. Problems that do not reach the table's rows come last."""
    is_declared = name in diagnosis.project.tables
    lineage = diagnosis.project.upstream([name]) if is_declared else {name}
    indirect = []
    for number, concern in enumerate(concerns, 1):
        if concern.table not in lineage or not concern.doubts_rows:
            continue
        is_own, origin = concern.table == name, f"{concern.table} is {concern.label}"
        if concern.problem is None:
            start = concern.label.capitalize() + _on(concern.where)
            place = "" if is_own else f", upstream in {concern.table}"
            yield Reason(concern.level, f"{start}{place}: {concern.cause}", number)
        elif keys := concern.problem.touches(name):
            state = worst(diagnosis.partition_state(name, key) for key in keys)
            level = LEVEL_OF[state] if diagnosis.release.table(name).published else "bad"
            start = in_words(state).capitalize() + _on(where(keys))
            why = f": {concern.cause}" if is_own else f", because {origin}"
            yield Reason(level, start + why, number)
        else:
            indirect.append(Reason("caution", f"Upstream, {origin}", number))
    yield from indirect


def _on(partitions: str) -> str:
    return f" on {partitions}" if partitions else ""

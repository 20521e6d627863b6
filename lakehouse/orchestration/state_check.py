"""The `state` check of each asset, which shows the diagnosis in Dagster."""

from lakehouse.diagnosis import Diagnosis
from lakehouse.diagnosis.states import in_words
from lakehouse.tables.verdict import Verdict

STATE = "state"
DESCRIPTION = "It is good: not stale, held, incomplete, damaged or rolled back, in any partition."
_MAX_PROBLEMS = 5


def state_verdict(diagnosis: Diagnosis, table: str) -> Verdict:
    """Return a table's state as a verdict. It is an error if a person must act, else a warning."""
    state, problems = diagnosis.state(table), diagnosis.problems_of(table)[:_MAX_PROBLEMS]
    if state == "good":
        return Verdict(STATE, STATE, True, 0)
    causes = " ".join(f"{each.summary}. {each.advice} {each.command}" for each in problems)
    return Verdict(
        STATE,
        STATE,
        False,
        len(diagnosis.unsound(table)),
        blocking=state in ("damaged", "held"),
        message=f"{in_words(state).capitalize()}. {causes}",
    )

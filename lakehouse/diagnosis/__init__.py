"""The state of every table and partition, with its cause and the command that fixes it.

`status`, `check`, the report, alerts, metrics and Dagster show what `diagnose` returns. None of
them works out a state for itself.
"""

from lakehouse.diagnosis.diagnose import diagnose
from lakehouse.diagnosis.states import STATES, Diagnosis, Mark, Problem, State

__all__ = ["STATES", "Diagnosis", "Mark", "Problem", "State", "diagnose"]

"""What a check is, and how a figure becomes its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from lakehouse.tables.durations import format_seconds
from lakehouse.tables.verdict import Verdict

Unit = Literal["count", "share", "seconds", "bytes", "number"]


@dataclass(frozen=True)
class Check:
    """A named measurement in one clause of a contract. It passes at or below its threshold."""

    name: str
    clause: str
    unit: Unit
    description: str
    is_error: bool = False

    def of(self, subject: str) -> "Check":
        """Return the same check, named for one column or total."""
        return replace(self, name=f"{self.name}:{subject}")

    def verdict(self, observed: float, threshold: float | None, **evidence: Any) -> Verdict:
        """Compare a figure with a threshold. With no threshold, it passes."""
        passed = threshold is None or observed <= threshold
        evidence = {"blocking": self.is_error, **evidence}
        return Verdict(self.name, self.clause, passed, observed, threshold, **evidence)

    def judge(self, observed: float, threshold: float | None, fault: str, **more: Any) -> Verdict:
        """Compare a figure with a threshold, and explain a failure.

        `fault` says what is wrong, with `{}` in place of the figure. It and `more` are kept only if
        the check fails.
        """
        if threshold is None or observed <= threshold:
            return self.verdict(observed, threshold, blocking=more.get("blocking", self.is_error))
        limit = f" (the limit is {self.show(threshold)})" if threshold else ""
        message = fault.replace("{}", self.show(observed), 1) + limit
        return self.verdict(observed, threshold, message=message, **more)

    def failure(self, message: str, **evidence: Any) -> Verdict:
        """Return a failed verdict that has no figure."""
        evidence |= {"blocking": self.is_error, "message": message}
        return Verdict(self.name, self.clause, False, **evidence)

    def unmeasured(self, why: str, threshold: float | None = None) -> Verdict:
        """Return a verdict that neither passes nor fails, and says why."""
        return Verdict(self.name, self.clause, None, None, threshold, self.is_error, why)

    def show(self, value: float | None) -> str:
        """Format a figure in this check's unit."""
        return "" if value is None else format_figure(value, self.unit)


def format_figure(value: float, unit: Unit) -> str:
    """Format a figure for people to read, such as `12.5%`, `3d 4h` or `1.2 MB`."""
    match unit:
        case "share":
            return f"{value * 100:,.0f}%" if abs(value) >= 1 else f"{value * 100:.3g}%"
        case "seconds":
            return format_seconds(value)
        case "bytes":
            return _format_bytes(value)
        case _:
            return f"{value:,.0f}" if unit == "count" or value >= 100 else f"{value:.3g}"


def _format_bytes(size: float) -> str:
    if size < 1000:
        return f"{size:,.0f} B"
    for power, unit in enumerate(("kB", "MB", "GB"), start=1):
        if size < 1000 ** (power + 1):
            return f"{size / 1000**power:,.1f} {unit}"
    return f"{size / 1000**4:,.1f} TB"


class Term(NamedTuple):
    """A check as it applies to one table."""

    check: Check
    limit: float | None
    detail: str = ""  # what it is checked against, if its name does not say
    columns: Sequence[str] = ()  # that the contract names for it, and so must exist

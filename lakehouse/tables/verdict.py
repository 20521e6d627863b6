"""The result of one check. The lake stores it as it is."""

from typing import Any

from msgspec import Struct


class Verdict(Struct, frozen=True, omit_defaults=True, gc=False):
    """Whether a check passed, with its figure, its threshold and the evidence of a failure."""

    check: str
    contract: str  # the clause that the check belongs to
    passed: bool | None  # None if it could not be measured
    observed: float | None = None
    threshold: float | None = None
    blocking: bool = True  # an error, not a warning
    message: str = ""
    counts: dict[str, int] = {}  # rows at fault, by column and rule
    samples: tuple[dict[str, Any], ...] = ()

    @property
    def failed(self) -> bool:
        return self.passed is False

    @property
    def blocks(self) -> bool:
        return self.blocking and self.failed

    @property
    def outcome(self) -> str:
        if self.failed:
            return "failed" if self.blocking else "warning"
        return "passed" if self.passed else "not measured"


Verdicts = tuple[Verdict, ...]

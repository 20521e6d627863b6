"""The result of one check on one partition. The lake stores it as it is."""

from typing import Any

from msgspec import Struct


class Verdict(Struct, frozen=True, omit_defaults=True):
    check: str
    contract: str  # the clause that the check belongs to
    passed: bool
    observed: float | None = None
    threshold: float | None = None
    blocking: bool = True
    message: str = ""
    counts: dict[str, int] = {}  # rows at fault, by column and rule
    samples: tuple[dict[str, Any], ...] = ()

    @property
    def blocks(self) -> bool:
        return self.blocking and not self.passed

"""Where an indicator's values should lie. The lake stores it as it is."""

from typing import Literal

from msgspec import Struct, field

from lakehouse.errors import DeclarationError


class Thresholds(Struct, frozen=True, omit_defaults=True):
    """An indicator's fixed bounds, and the share by which it may differ from its usual value."""

    window: Literal["hour", "day"]
    lower: float | None = field(default=None, name="least")
    upper: float | None = field(default=None, name="most")
    anomaly: float | None = None
    table: str = ""  # that it watches
    days_off: tuple[tuple[str, ...], ...] = ()  # of each of that table's sources

    def __post_init__(self) -> None:
        figures = (self.lower, self.upper, self.anomaly)
        are_numbers = all(isinstance(each, int | float | None) for each in figures)
        if not are_numbers or (self.anomaly or 0) < 0:
            problem = "bounds are numbers, and anomaly is a share like 0.3."
            raise DeclarationError("indicator", problem)
        if self.lower is not None and self.upper is not None and self.upper < self.lower:
            raise DeclarationError("indicator", "its bounds are reversed. Swap them.")

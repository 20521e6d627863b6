"""A bronze table: the deliveries in one landing folder."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import ClassVar

from lakehouse.errors import DeclarationError
from lakehouse.tables.calendar import Grain
from lakehouse.tables.contract import Contract
from lakehouse.tables.names import check_name, short_name
from lakehouse.tables.types import OPEN_DECIMAL, Columns, stored_type


@dataclass(frozen=True, eq=False)
class Source:
    """Bronze keeps every delivery as text. A query that reads a source gets typed values.

    Args:
        name: "bronze.<name>".
        columns: Each delivered column that a query may read, with its Python or Polars type.
        folder: The folder under the landing folder. By default, the name without its layer.
        arrival: Where a file's path holds its arrival time, in strptime codes, such as
            "export_%d%m%Y". By default, an ISO date or time anywhere in the path.
        nulls: Words that mean no value, besides an empty cell.
        optional: A missing folder means no deliveries, and is no error.
    """

    name: str
    _: KW_ONLY
    columns: Mapping[str, object]
    folder: str | None = None
    arrival: str | None = None
    nulls: tuple[str, ...] | list[str] = ()
    optional: bool = False
    description: str = ""
    contract: Contract = field(default_factory=Contract)

    grain: ClassVar[Grain] = "day"

    def __post_init__(self) -> None:
        check_name(self.name, ["bronze"])
        if not isinstance(self.columns, Mapping) or not self.columns:
            raise DeclarationError(self.name, "give columns as a mapping, like {'id': int}.")
        if self.path.is_absolute() or ".." in self.path.parts:
            raise DeclarationError(self.name, "folder must lie inside the landing folder.")
        for name, kind in self.types.items():
            if name.startswith("_"):
                raise DeclarationError(
                    self.name, f"column {name}: a leading underscore marks the engine's columns."
                )
            if kind == OPEN_DECIMAL:
                raise DeclarationError(
                    self.name, f"column {name} needs its decimal places. Use pl.Decimal(18, 2)."
                )

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.folder or short_name(self.name))

    @cached_property
    def types(self) -> Columns:
        return {name: stored_type(kind, self.name, name) for name, kind in self.columns.items()}

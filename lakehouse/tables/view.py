"""A view: a named query that is stored nowhere."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

from lakehouse.errors import DeclarationError, FileLine
from lakehouse.tables.faults import caller, checks_declaration
from lakehouse.tables.names import check_name


@dataclass(frozen=True, eq=False)
class View:
    """A query that SQL reads as if it were a table. List it among the project's tables.

    It is written out in each query that reads it, so windows and lineage go through it. It has
    no contract and is no Dagster asset.

    Args:
        name: "silver.<name>" or "gold.<name>".
        sql: A DuckDB SELECT that names the tables, sources and other views that it reads.
        description: The comment that it has in DuckDB.
    """

    name: str
    _: KW_ONLY
    sql: str
    description: str = ""
    declared_at: FileLine = field(default_factory=caller, init=False, repr=False, compare=False)

    is_imported: ClassVar[bool] = False  # as for a table

    @checks_declaration
    def __post_init__(self) -> None:
        if not self.is_imported:
            check_name(self.name, ["silver", "gold"])
        if not isinstance(self.sql, str):
            raise DeclarationError(self.name, "give its query as sql=.")

"""A dbt project in our own terms, as plain data that can be kept between builds.

Releases record it, so a field may be added with a default, and never changed.
"""

from datetime import date

from msgspec import Struct

from lakehouse.tables.extract import Extract
from lakehouse.tables.partitioning import Grain
from lakehouse.tables.table_test import TableTest


class Model(Struct, kw_only=True):
    """A table: one of dbt's models, seeds, snapshots or sources, or one that those need."""

    name: str
    sql: str
    inputs: list[str]
    node: str = ""  # dbt's id for it
    relation: str = ""  # where dbt puts it, if dbt makes it
    nickname: str = ""
    file: str = ""
    description: str = ""
    columns: dict[str, str] = {}  # the descriptions of those that have one
    tags: list[str] = []
    owner: str | None = None
    consumers: list[str] = []
    grain: Grain | None = None
    time: str | None = None  # the column that places a row, or that its freshness goes by
    freshness: int | None = None  # in minutes
    is_lateness_an_error: bool = False
    has_contract: bool = False
    tests: list[TableTest] = []
    names: list[str] = []  # of its columns
    personal: dict[str, bool] = {}  # the columns that are marked
    allows_personal: bool = True


class Translation(Struct, kw_only=True):
    """All that the declarations are made from."""

    name: str
    zone: str
    start: date | None = None  # the first day that a partitioned table has rows for
    extracts: dict[str, Extract] = {}  # by source
    models: dict[str, Model] = {}
    personal: dict[str, list[str]] = {}  # each source's columns that are marked
    views: dict[str, str] = {}  # dbt's names that no table can have, each with its table
    left_out: dict[str, str] = {}  # why, by the name that dbt has for each
    notes: list[str] = []
    # By source and kind of person: a column, and for a link its table and key.
    subjects: dict[str, dict[str, tuple[str, ...]]] = {}

    def leave_out(self, name: str, why: str) -> None:
        """Remove a table and all that reads it, and any test that reads one of those."""
        if (model := self.models.pop(name, None)) is None:
            return
        shown = model.nickname or name
        self.left_out[shown] = why
        self.views = {view: table for view, table in self.views.items() if table != name}
        for other in list(self.models.values()):
            self.notes += [
                f"The test {test.name} is not run, since {shown} is not built."
                for test in other.tests
                if name in test.reads and name not in other.inputs
            ]
            other.tests = [test for test in other.tests if name not in test.reads]
            if name in other.inputs:
                self.leave_out(other.name, f"it reads {shown}, which is not built.")

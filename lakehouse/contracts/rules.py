"""A Pandera schema as rules about single rows and rules about whole partitions.

Each `Check` is called by itself. `schema.validate` would judge a batch, so a verdict would depend
on which days were built together, and an environment variable can switch it off.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from zoneinfo import ZoneInfo

import pandera.polars as pa
import polars as pl
from pandera.engines.polars_engine import PanderaSchema

from lakehouse.contracts.choices import choices_of
from lakehouse.contracts.nested import is_narrower_than_stored, lost_by_cast, schemas_in, value_at
from lakehouse.contracts.options import joint_uniques
from lakehouse.contracts.rule import Breach, Rule
from lakehouse.errors import DeclarationError, one_line
from lakehouse.tables.table import Table
from lakehouse.tables.types import INSTANT, Columns


class Rules:
    """A table's Pandera checks, sorted into those on single rows and those on partitions."""

    def __init__(self, table: Table, columns: Columns, zone: ZoneInfo) -> None:
        self._table, self._columns, self._zone = table, columns, zone
        schema = table.pandera
        self.all = list(_rules_of(table))

        self.for_rows: list[Rule] = []
        self.for_partitions: list[Rule] = []  # those that give one answer, and those that only warn
        for rule in self.all:
            if self._is_per_row(rule):
                self.for_rows.append(rule)
            else:
                self.for_partitions.append(rule)

        keys = {*table.key, *table.group}
        self.required = [n for n, c in schema.columns.items() if n in keys or not c.nullable]
        # Those whose nulls are counted. An indicator's nulls are only its empty windows.
        self.nullable = [n for n in columns if n not in self.required and not table.thresholds]
        single = [(name,) for name, column in schema.columns.items() if column.unique]
        self.unique = [*single, *joint_uniques(schema)]
        self._required_fields = dict(_required_fields(schema))

    @property
    def declared_types(self) -> list[str]:
        """Each column's type as text. A nested schema's own text would vary by process."""
        kinds = (column.dtype for column in self._table.pandera.columns.values())
        return [str(kind.type if isinstance(kind, PanderaSchema) else kind) for kind in kinds]

    @property
    def later_additions(self) -> list[str]:
        """The checks that a table's hash must cover besides its `Rule`s.

        The first release did not make them, so its tables are checked again only if they have one.
        """
        kinds = {name: column.dtype.type for name, column in self._table.pandera.columns.items()}
        texts = Counter(str(rule.breach) for rule in self.for_rows if not rule.function)
        return [
            *map(str, self._required_fields),
            *(n for n, kind in kinds.items() if kind.is_nested() and is_narrower_than_stored(kind)),
            *(text for text, count in texts.items() if count > 1),
        ]

    def descriptions(self, column: str) -> list[str]:
        """Return a column's checks as text, with those on its fields."""
        own = [rule.description for rule in self.all if rule.key == column and not rule.within]
        return own + [f"{r.column}: {r.description}" for r in self.all if r.within[:1] == (column,)]

    def needing_all_rows(self, *, with_row_checks: bool) -> list[Rule]:
        """Return the checks that must see a whole partition. A user's check on rows may be one."""
        own = [rule for rule in self.for_rows if rule.function and not rule.check.element_wise]
        return self.for_partitions + (own if with_row_checks else [])

    def broken_by(self, rows: pl.DataFrame, apart: str) -> dict[Breach, pl.Series]:
        """Return a mask of the failing rows for each rule that any row breaks.

        A user's check may look at other rows, so it sees those of one value of `apart` at a time.
        """
        broken = {Breach(name, "is empty"): rows[name].is_null() for name in self.required}
        for breach, is_empty in self._required_fields.items():
            broken[breach] = rows.select(is_empty).to_series()
        custom = [rule for rule in self.for_rows if rule.function]
        checked = {rule.column for rule in self.for_rows}
        may_read_any_column = custom or None in checked
        declared = self._as_declared(rows, None if may_read_any_column else checked)
        for name in declared.columns:
            given, cast = rows[name], declared[name]
            is_recast = given.dtype.is_nested() and cast.dtype != given.dtype
            if is_recast or cast.null_count() > given.null_count():
                broken[Breach(name, "is not a value of its type")] = lost_by_cast(given, cast)
        for breach, mask in (r.broken_by(declared) for r in self.for_rows if not r.function):
            broken[breach] = broken[breach] | mask if breach in broken else mask  # one `error=`
        if custom:
            nobody = pl.repeat(False, rows.height, eager=True)
            for group in rows.select(apart).with_row_index().group_by(apart).agg("index")["index"]:
                for breach, mask in (rule.broken_by(declared[group]) for rule in custom):
                    if mask.any():
                        broken.setdefault(breach, nobody.clone()).scatter(group.filter(mask), True)
        return {breach: mask for breach, mask in broken.items() if mask.any()}

    def broken_by_partition(self, rows: pl.DataFrame) -> Iterator[tuple[Rule, Breach]]:
        """Yield each partition rule that one partition's rows break."""
        if self.for_partitions and rows.height:
            declared = self._as_declared(rows)
            for rule in self.for_partitions:
                if breach := rule.broken_by_all(declared):
                    yield rule, breach

    def _as_declared(
        self, rows: pl.DataFrame, checked: Container[str | None] | None = None
    ) -> pl.DataFrame:
        """Cast rows to the schema's own types, which checks expect. A plain time is local.

        With `checked`, only the times in those columns are converted.
        """
        columns = []
        for name, stored in self._columns.items():
            declared, column = self._table.pandera.columns[name].dtype, pl.col(name)
            kind = declared.type
            if stored == INSTANT and (checked is None or name in checked):
                own_zone = getattr(kind, "time_zone", None)
                column = column.dt.convert_time_zone(own_zone or self._zone.key)
                if not own_zone:
                    column = column.dt.replace_time_zone(None)
            elif is_narrower_than_stored(kind) or isinstance(declared, PanderaSchema):
                column = column.cast(kind, strict=False)
            columns.append(column)
        return rows.select(columns)

    def _is_per_row(self, rule: Rule) -> bool:
        """Run a check on no rows: one on rows gives no answer, and an aggregate gives one."""
        nothing = rule.frame(self._as_declared(pl.DataFrame(schema=dict(self._columns))))
        if given := rule.wrong_result(nothing):
            problem = (
                f"the Pandera check {rule.check.name} returns {given}. It must return a bool, or "
                "a LazyFrame of booleans that are true for valid rows."
            )
            raise DeclarationError(self._table.name, problem, column=rule.column)
        try:
            return not rule.check.raise_warning and rule.passes(nothing).is_empty()
        except (TypeError, ZeroDivisionError, IndexError):  # plain Python on a total of no rows
            return False
        except Exception as error:
            problem = f"the Pandera check {rule.check.name} cannot run: {one_line(error)}. Fix it."
            raise DeclarationError(self._table.name, problem, column=rule.column) from error


def _rules_of(table: Table) -> Iterator[Rule]:
    """Yield the checks of a table's schema and of those nested in it, and its categories."""
    for path, schema in schemas_in(table.pandera):
        for name, column in schema.columns.items():
            if (choices := choices_of(table.schema, (*path, name), column)) is not None:
                yield Rule(name, pa.Check.isin(choices), path)
            yield from (Rule(name, check, path) for check in column.checks)
        yield from (Rule(None, check, path) for check in schema.checks)


def _required_fields(schema: pa.DataFrameSchema) -> Iterator[tuple[Breach, pl.Expr]]:
    """Yield a test for each field that a nested schema requires. A null struct passes them all."""
    for path, nested in schemas_in(schema):
        for name, column in nested.columns.items():
            if path and not column.nullable:
                value = value_at((*path, name))
                value = value.fill_nan(None) if column.dtype.type.is_float() else value
                is_empty = value_at(path).is_not_null() & value.is_null()
                yield Breach(".".join((*path, name)), "is empty"), is_empty


def reasons(broken: Mapping[Breach, pl.Series]) -> pl.Expr:
    """Return an expression that lists each row's breaches, and is null for a valid row."""
    if not broken:
        return pl.lit(None, pl.String)
    found = [pl.when(mask).then(pl.lit(str(breach))) for breach, mask in broken.items()]
    return pl.concat_str(found, separator="; ", ignore_nulls=True).replace("", None)

"""Checks in SQL on the files of some partitions, beside those of other partitions and tables."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext

import polars as pl

from lakehouse.contracts.catalog import OWN_SQL, RECONCILED, REFERENCES, UNIQUE_ACROSS, keys_across
from lakehouse.engine.compile.query import QueryError
from lakehouse.engine.compile.sql_query import run_sql
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.materialize.inputs import read_window
from lakehouse.engine.runtime.context import Context
from lakehouse.quoting import identifier
from lakehouse.storage.data.file_sets import FileSet, with_partition_keys
from lakehouse.storage.records import CheckDependency, Version
from lakehouse.tables.contract import Reconcile
from lakehouse.tables.names import short_name
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.verdict import Verdict
from lakehouse.tables.windows import Window

Versions = Mapping[PartitionKey, Version]
_SAMPLES = 5


@dataclass(frozen=True)
class Finding:
    """A verdict on a partition, and the other partitions that it went by."""

    partition: PartitionKey
    verdict: Verdict
    dependencies: tuple[CheckDependency, ...] = ()
    is_watched: bool = False  # it is checked again when those change, even if it passed


@dataclass(frozen=True)
class RowChecks:
    """The checks that read the rows of some of a table's partitions."""

    context: Context
    table: CompiledTable
    checked: Versions

    def findings(self) -> Iterator[Finding]:
        contract = self.table.contract
        for reconcile in contract.reconciliations:
            yield from self._reconciled(reconcile)
        for columns, dimension in contract.dimensions.items():
            yield from self._references(columns, dimension)
        for name, sql in contract.checks.items():
            yield from (Finding(key, self._own_sql(name, sql, key)) for key in self.checked)

    def unique_across(self, others: Versions) -> Iterator[Finding]:
        """Find keys in two partitions. One belongs where it is published, else to the earliest."""
        model, by_partition = self.context.tables.model(self.table.name), defaultdict(list)
        for columns in keys_across(model.declared, model.rules):
            label = "" if columns == model.declared.key else f"{', '.join(columns)} = "
            for text, owner, count, sample in self._clashes(columns, others).rows():
                by_partition[text].append((PartitionKey.parse(owner), count, f"{label}{sample}"))
        for partition in self.checked:
            found = by_partition[str(partition)]
            owner, _, sample = found[0] if found else (None, 0, "")
            fault = f"{{}} of its keys are in other partitions too, such as {sample} in {owner}"
            owners = dict.fromkeys(owner for owner, _, _ in found)
            yield Finding(
                partition,
                UNIQUE_ACROSS.judge(sum(count for _, count, _ in found), 0, fault),
                tuple(CheckDependency(self.table.name, owner, owner) for owner in owners),
            )

    def _clashes(self, columns: Sequence[str], others: Versions) -> pl.DataFrame:
        """Return each partition that has another's values, that other, how many, and one of them.

        Two nulls are the same value, as they are to Pandera.
        """
        key = ", ".join(map(identifier, columns))
        published = self.context.state(self.table.name).published
        earlier = {k: version for k, version in published.items() if k in self.checked}
        own, was, rest = (self._labelled(self.table, v) for v in (self.checked, earlier, others))
        if self.context.tables.model(self.table.name).declared.books_corrections:
            # A correction repeats the values that it corrects.
            own, was, rest = (
                f"(FROM {rows} WHERE correction IS NULL)" for rows in (own, was, rest)
            )
        same = " AND ".join(f"a.{c} IS NOT DISTINCT FROM b.{c}" for c in map(identifier, columns))
        return self._rows(f"""
            WITH own AS (SELECT DISTINCT {key}, _partition FROM {own}),
            claims AS (
                SELECT {key}, _partition, 0 AS _rank FROM {rest} AS a SEMI JOIN own AS b ON {same}
                UNION ALL SELECT *, 1 FROM own AS a SEMI JOIN {was} AS b
                    ON {same} AND a._partition = b._partition
                UNION ALL SELECT *, 2 FROM own
            ),
            owners AS (
                SELECT {key}, arg_min(_partition, (_rank, _partition)) AS _owner
                FROM claims GROUP BY ALL
            )
            SELECT _partition, _owner, count(*), min(coalesce(({key})::TEXT, 'null'))
            FROM (SELECT a.*, _owner FROM own AS a JOIN owners AS b ON {same})
            WHERE _owner <> _partition GROUP BY ALL ORDER BY ALL
        """)

    def _reconciled(self, reconcile: Reconcile) -> Iterator[Finding]:
        calendar, upstream = self.context.calendar, self.context.tables[reconcile.name]
        read = reconcile.read_among(self.table.reads)
        assert read is not None
        mine, wider = calendar.partitioning(self.table.grain), calendar.partitioning(upstream.grain)
        covered = {
            k: wider.within(read.period(mine.period(k), calendar.zone)) for k in self.checked
        }
        needed = {key for keys in covered.values() for key in keys}
        published = self.context.state(upstream.name).published
        checks = [RECONCILED.of(total) for total in reconcile.totals]
        try:
            ours = self._totals(self.table, self.checked, reconcile.totals)
            given = {key: published[key] for key in needed & published.keys()}
            theirs = self._totals(upstream, given, reconcile.totals.values())
        except QueryError as error:
            failures = [c.failure(f"its totals cannot be worked out: {error}") for c in checks]
            yield from (Finding(key, failure) for key in self.checked for failure in failures)
            return
        for key in self.checked:
            for position, (own, other) in enumerate(reconcile.totals.items()):
                found = ours[key][position] if key in ours else Decimal()
                expected = _sum(theirs[k][position] for k in covered[key] if k in theirs)
                check, label = checks[position], f"{other} of {upstream.name}"
                if found.is_finite() and expected.is_finite():
                    share = abs(found - expected) / (abs(expected or found) or 1)
                    fault = f"{own} is {found:,f}, {{}} from {label}, {expected:,f}"
                    yield Finding(key, check.judge(float(share), reconcile.tolerance, fault))
                else:
                    fault = f"{own} is {found:,f}, and {label} is {expected:,f}"
                    yield Finding(key, check.failure(f"{fault}. Both must be finite"))

    def _totals(
        self, table: CompiledTable, versions: Versions, totals: Iterable[str]
    ) -> dict[PartitionKey, list[Decimal]]:
        rows = f"{self._labelled(table, versions)} AS {identifier(short_name(table.name))}"
        found = self._rows(f"SELECT _partition, {', '.join(totals)} FROM {rows} GROUP BY 1")
        return {
            PartitionKey.parse(k): [Decimal(str(v or 0)) for v in row] for k, *row in found.rows()
        }

    def _references(self, columns: tuple[str, ...], name: str) -> Iterator[Finding]:
        dimension, known = self.context.tables[name], self.context.state(name).published
        known = {**known, **self.checked} if dimension is self.table else known
        own = [f"own.{identifier(column)}" for column in columns]
        pairs = zip(own, dimension.declared.key, strict=True)
        orphans = self._rows(f"""
            SELECT own._partition, count(*), min(({", ".join(own)})::TEXT)
            FROM {self._labelled(self.table, self.checked)} AS own
            ANTI JOIN {self._labelled(dimension, known)} AS known
                ON {" AND ".join(f"{column} = known.{identifier(key)}" for column, key in pairs)}
            WHERE {" AND ".join(f"{column} IS NOT NULL" for column in own)} GROUP BY 1
        """)
        found = {key: rest for key, *rest in orphans.rows()}
        check = REFERENCES.of(",".join(columns))
        for key in self.checked:
            count, sample = found.get(str(key), (0, ""))
            fault = f"{{}} of its rows refer by {', '.join(columns)} to a key that {name} lacks"
            verdict = check.judge(count, 0, f"{fault}, such as {sample}")
            yield Finding(key, verdict, (CheckDependency(name),))

    def _own_sql(self, name: str, sql: str, key: PartitionKey) -> Verdict:
        """Run a contract's SQL on one partition, so that it may add up whatever it is shown."""
        context, table, check = self.context, self.table, OWN_SQL.of(name)
        named = (read for read in table.reads if read.name in sql.lower().replace('"', ""))
        inputs = {
            r.name: read_window(context, table, Window(r), [key])
            for r in named
            if not table.declared.source
        }
        inputs[table.name] = FileSet(context.store, self.checked[key].files, table.columns)
        counted = f"SELECT *, count(*) OVER () AS _rows FROM ({sql.rstrip().rstrip(';')}\n)"
        try:
            found = run_sql(f"{counted} LIMIT {_SAMPLES}", inputs, context.runtime.db)
        except QueryError as error:
            return check.failure(f"its check {name} fails to run: {error}")
        samples = tuple(json.loads(found.drop("_rows").write_json()))
        count = found["_rows"][0] if found.height else 0
        return check.judge(
            count, 0, f"its check {name} finds rows at fault ({{}})", samples=samples
        )

    def _labelled(self, table: CompiledTable, versions: Versions) -> str:
        return with_partition_keys(self.context.store, table.columns, versions)

    def _rows(self, sql: str) -> pl.DataFrame:
        return run_sql(sql, {}, self.context.runtime.db)


def _sum(totals: Iterable[Decimal]) -> Decimal:
    """Add up totals. Opposite infinities give NaN, as they do in SQL."""
    with localcontext() as context:
        context.clear_traps()
        return sum(totals, Decimal())

"""`trace`: from some rows of a table back to the lines that were delivered. No code is run."""

from collections import defaultdict
from collections.abc import Set
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count, groupby

import duckdb
import polars as pl

from lakehouse.engine.code import inputs_of
from lakehouse.engine.ledger.reading import Ledger
from lakehouse.engine.provenance import Making, Provenance, calendar_of, published_keys
from lakehouse.engine.queries.base import ROW
from lakehouse.errors import UsageError, one_line
from lakehouse.observe.narrowing import narrowing, resting_on_other_lines
from lakehouse.quoting import identifier, literal_list
from lakehouse.storage.duck import connect, lake_faults
from lakehouse.storage.log import ReleaseLog
from lakehouse.storage.parquet import labelled
from lakehouse.storage.records import Delivery
from lakehouse.storage.release import Release
from lakehouse.storage.types import from_delta
from lakehouse.tables.calendar import is_coarser


@dataclass(frozen=True)
class Link:
    """Rows of one table, with the build that made them."""

    table: str
    partitions: list[str]
    rows: int
    release: int
    run_id: str
    published_at: datetime | None
    code: str
    git_revision: str | None
    git_dirty: bool | None
    params: dict[str, str]
    text: str


@dataclass(frozen=True)
class Lines:
    source: str
    delivery: str
    revision: int
    sha256: str
    release: int  # which took it in
    rows: int
    lines: list[tuple[int, int]]  # first and last of each run


@dataclass
class Trace:
    table: str
    partition: str
    release: int
    rows: list[dict[str, object]] = field(default_factory=list)  # the first few
    chain: list[Link] = field(default_factory=list)
    deliveries: list[Lines] = field(default_factory=list)
    superset_because: list[str] = field(default_factory=list)
    incomplete_because: list[str] = field(default_factory=list)


def trace(
    log: ReleaseLog, release: Release, table: str, partition: str, where: str | None
) -> Trace:
    published_keys(release, table, partition)
    found = Trace(table, partition, release.number)
    with closing(connect(calendar_of(release).zone.key)) as db, lake_faults():
        log.store.attach(db)
        tracer = _Tracer(db, Provenance(log), found)
        rows = tracer.rows(release, table, [partition], _condition(db, where), user=where)
        found.rows = (
            db.sql(f"SELECT * EXCLUDE _partition FROM {rows} ORDER BY ALL LIMIT 5").pl().to_dicts()
        )
        if where and not found.rows:
            raise UsageError(f"No row of {table} {partition} has {where}.")
        tracer.follow(release, table, [partition], rows)
        tracer.conclude()
    return found


def _condition(db: duckdb.DuckDBPyConnection, where: str | None) -> str:
    try:
        return str(duckdb.SQLExpression(where)) if where else "true"
    except duckdb.Error as error:
        raise UsageError(f"--where is no SQL condition: {one_line(error)}") from error


class _Tracer:
    def __init__(self, db: duckdb.DuckDBPyConnection, provenance: Provenance, found: Trace) -> None:
        self._db, self._provenance, self._found = db, provenance, found
        self._names = (f"rows_{number}" for number in count())
        self._lines: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._deliveries: dict[tuple[str, str], Delivery] = {}

    def rows(
        self, release: Release, table: str, keys: list[str], condition: str, user: str | None = None
    ) -> str:
        """The name of a temporary table of those rows."""
        state, name = release.table(table), next(self._names)
        published = state.published
        versions = {key: published[key] for key in keys}
        rows = labelled(release.store, from_delta(state.header.columns), versions)
        select = f"SELECT * EXCLUDE _file FROM {rows} WHERE {condition}"
        try:
            self._db.execute(f"CREATE TEMP TABLE {name} AS {select}")
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            if user is None:
                raise
            raise UsageError(f"--where does not fit {table}: {one_line(error)}") from error
        return name

    def follow(
        self, release: Release, table: str, keys: list[str], rows: str, used: Set[str] | None = None
    ) -> None:
        """`used` is the columns that matter downstream, if not all do."""
        for making in self._provenance.makings(release, table, keys):
            own = f"(FROM {rows} WHERE _partition IN {literal_list(making.keys)})"
            ((chosen,),) = self._db.execute(f"SELECT count(*) FROM {own}").fetchall()
            self._found.chain.append(_link(making, chosen))
            if making.code.language == "source":
                self._note_lines(release, table, f"SELECT _delivery, _line FROM {own}")
            elif making.home is None:
                self._found.incomplete_because.append(
                    f"{table} {making.keys[0]} was built from inputs that only release "
                    f"{making.manifest.release} had, which has expired"
                )
            elif making.source:
                self._to_lines(making, making.home, own)
                columns = making.manifest.tables[table].columns if used is None else sorted(used)
                if wider := resting_on_other_lines(making.code, columns, making.source):
                    self._found.incomplete_because.append(
                        f"{table}: {', '.join(wider)} may rest on other lines of a delivery"
                    )
            else:
                total = sum(
                    f.rows for f in release.table(table).rows(release.store, making.keys).files
                )
                self._to_inputs(making, making.home, own, is_whole=chosen == total)

    def conclude(self) -> None:
        self._found.superset_because[:] = dict.fromkeys(self._found.superset_because)
        self._found.incomplete_because[:] = dict.fromkeys(self._found.incomplete_because)
        for (source, key), lines in sorted(self._lines.items()):
            d = self._deliveries[source, key]
            runs = (
                list(run) for _, run in groupby(enumerate(sorted(lines)), lambda p: p[1] - p[0])
            )
            spans = [(run[0][1], run[-1][1]) for run in runs]
            self._found.deliveries.append(
                Lines(source, d.name, d.revision, d.sha256, d.release, len(lines), spans)
            )

    def _to_inputs(self, making: Making, home: Release, own: str, *, is_whole: bool) -> None:
        reads, headers = inputs_of(making.code), home.manifest.tables
        inputs = {read.name: headers[read.name] for read in reads if read.name in headers}
        header = making.manifest.tables[making.table]
        for read in reads:
            if not (keys := making.read(read)):
                continue
            found = narrowing(making.code, header, inputs, read.name)
            is_own_period = header.grain is None or (
                read.reach == "same" and not is_coarser(inputs[read.name].grain, header.grain)
            )
            doubt = found.doubt
            if not doubt and not found.is_decisive and not (is_whole and is_own_period):
                doubt = "its SQL does not tie each row to rows of its input"
            self._found.superset_because += [f"{making.table}: {doubt}"] * bool(doubt)
            columns = ", ".join(f"{identifier(c)} AS _{n}" for n, c in enumerate(found.formulas))
            # TRY, since the query may have filtered out the rows on which a formula fails.
            ties = (
                f"_{n} IS NOT DISTINCT FROM TRY({sql})"
                for n, sql in enumerate(found.formulas.values())
            )
            tied = f"EXISTS (FROM (SELECT {columns} FROM {own}) WHERE {' AND '.join(ties)})"
            rows = self.rows(home, read.name, keys, tied if found.formulas else "true")
            filled = self._db.execute(f"SELECT DISTINCT _partition FROM {rows}").fetchall()
            self.follow(home, read.name, [key for (key,) in filled], rows, found.used)

    def _to_lines(self, making: Making, home: Release, own: str) -> None:
        state, source = home.table(making.table), str(making.source)
        ledger, columns = Ledger(state, home.store), list(state.header.columns)
        exceptions = ledger.exceptions(making.keys)
        if making.code.has_history:
            rows, columns = ledger.scan(state.entries.values()), list(state.header.key)
            self._found.superset_because.append(
                f"{making.table}: it gives every delivered row of those keys"
            )
        else:
            rows = ledger.accepted(making.keys, exceptions)
        if rows is not None:
            self._db.register("ledger", rows.select(*ROW, *columns).collect())
            same = " AND ".join(
                f"ledger.{c} IS NOT DISTINCT FROM own.{c}" for c in map(identifier, columns)
            )
            self._note_lines(
                home,
                source,
                f"SELECT _delivery, _line FROM ledger SEMI JOIN {own} AS own ON {same}",
            )
        if (reversals := exceptions.filter(pl.col("outcome") == "reversal")).height:
            self._db.register("ledger", reversals)
            self._note_lines(home, source, "SELECT _delivery, line FROM ledger")
            self._found.superset_because.append(
                f"{making.table}: it gives every line that is reversed there"
            )

    def _note_lines(self, release: Release, source: str, sql: str) -> None:
        for key, line in self._db.execute(sql).fetchall():
            self._lines[source, key].add(line)
            self._deliveries[source, key] = release.table(source).deliveries[key]


def _link(making: Making, rows: int) -> Link:
    manifest, code = making.manifest, making.code
    return Link(
        making.table,
        list(making.keys),
        rows,
        manifest.release,
        manifest.run_id,
        manifest.published_at,
        code.hash,
        making.checkout.git_revision,
        making.checkout.git_dirty,
        code.params,
        code.text,
    )

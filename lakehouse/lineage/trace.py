"""Row lineage: from some rows of a table back to the delivered lines. No user code is run."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count, groupby

import duckdb
import polars as pl

from lakehouse.contracts.masking import hiding
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.engine.workspace.provenance import BuildRecord, Provenance, calendar_of
from lakehouse.errors import UsageError, one_line
from lakehouse.lineage.narrowing import narrowing, resting_on_other_lines
from lakehouse.quoting import identifier, literal_list
from lakehouse.storage.data.file_sets import with_partition_keys
from lakehouse.storage.data.types import from_delta
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Delivery
from lakehouse.tables.partitioning import WHOLE, PartitionKey, nests

_Used = Set[str] | None  # the columns that matter downstream, or None if all do


@dataclass(frozen=True)
class Link:
    """Rows of one table, with the build that made them."""

    table: str
    partitions: list[PartitionKey]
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
    """The lines of one delivery that are behind the traced rows."""

    source: str
    delivery: str
    revision: int
    sha256: str
    release: int  # which ingested it
    rows: int
    lines: list[tuple[int, int]]  # first and last of each run


@dataclass
class Trace:
    """The builds and delivered lines behind some rows of one partition."""

    table: str
    partition: PartitionKey
    release: int
    rows: list[dict[str, object]] = field(default_factory=list)  # the first few
    chain: list[Link] = field(default_factory=list)
    deliveries: list[Lines] = field(default_factory=list)
    superset_because: list[str] = field(default_factory=list)
    incomplete_because: list[str] = field(default_factory=list)


def trace(
    log: ReleaseLog, release: Release, table: str, partition: str | None, where: str | None
) -> Trace:
    """Follow a partition's rows, or those that meet a SQL condition, back to their lines."""
    if partition is None and release.table(table).header.grain:
        raise UsageError(f"{table} has partitions. Name one with --partition.", table=table)
    (key,) = release.published_keys(table, partition or str(WHOLE))
    found = Trace(table, key, release.number)
    with Connection(calendar_of(release).zone.key, log.store) as db:
        tracer = _Tracer(db, Provenance(log), found)
        try:
            rows = tracer.select(release, table, [key], _condition(where))
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            if where is None:
                raise
            problem = f"--where does not fit {table}: {one_line(error)}"
            raise UsageError(problem, table=table, value=where) from error
        first = db.frame(f"SELECT * EXCLUDE _partition FROM {rows} ORDER BY ALL LIMIT 5")
        if where and first.is_empty():
            raise UsageError(f"No row of {table} {key} has {where}.", table=table, value=where)
        hidden = release.hidden_columns(table) | log.last_readable().hidden_columns(table)
        found.rows = [hiding(row, hidden) for row in first.to_dicts()]
        tracer.follow(release, table, [key], rows)
        tracer.finish()
    return found


def _condition(where: str | None) -> str:
    try:
        return str(duckdb.SQLExpression(where)) if where else "true"
    except duckdb.Error as error:
        problem = f"--where is not a valid SQL condition: {one_line(error)}"
        raise UsageError(problem, value=where) from error


class _Tracer:
    """Follows rows upstream, one table at a time, and fills in a `Trace`."""

    def __init__(self, db: Connection, provenance: Provenance, found: Trace) -> None:
        self._db, self._provenance, self._found = db, provenance, found
        self._names = (f"rows_{number}" for number in count())
        self._lines: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._deliveries: dict[tuple[str, str], Delivery] = {}

    def select(self, release: Release, table: str, keys: list[PartitionKey], condition: str) -> str:
        """Copy the rows that meet a condition to a temporary table, and return its name."""
        state, name = release.table(table), next(self._names)
        versions = {key: state.published[key] for key in keys}
        rows = with_partition_keys(release.store, from_delta(state.header.columns), versions)
        select = f"SELECT * FROM {rows} WHERE {condition}"
        self._db.rows(f"CREATE TEMP TABLE {name} AS {select}")
        return name

    def follow(
        self, release: Release, table: str, keys: list[PartitionKey], rows: str, used: _Used = None
    ) -> None:
        """Add the builds and lines behind the rows of a temporary table to the trace."""
        records = list(self._provenance.build_records(release, table, keys))
        if earlier := {key for record in records for key in record.earlier}:
            self._note_superset(records[0], "each partition rests on all those before it")
            keys = sorted(earlier.union(keys) & release.table(table).published.keys())
            rows = self.select(release, table, keys, "true")
            records = list(self._provenance.build_records(release, table, keys))
        for record in records:
            own = f"(FROM {rows} WHERE _partition IN {literal_list(map(str, record.keys))})"
            ((chosen,),) = self._db.rows(f"SELECT count(*) FROM {own}")
            self._found.chain.append(_link(record, chosen))
            if record.code.language == "source":
                self._note_lines(Sources(release, (table,)), f"SELECT _delivery, _line FROM {own}")
            elif record.home is None:
                self._found.incomplete_because.append(
                    f"{table} {record.keys[0]} was built from inputs that only release "
                    f"{record.manifest.release} had, which has expired"
                )
            elif record.sources:
                self._to_lines(record, record.home, own)
                self._to_inputs(record, record.home, own, is_whole=False)
                header = record.manifest.tables[record.table]
                columns = header.columns if used is None else sorted(used)
                if wider := resting_on_other_lines(record.code, columns, record.sources[0]):
                    reason = f"{table}: {', '.join(wider)} may rest on other lines of a delivery"
                    self._found.incomplete_because.append(reason)
            else:
                total = release.table(table).rows(release.store, record.keys).row_count
                self._to_inputs(record, record.home, own, is_whole=chosen == total)

    def finish(self) -> None:
        """Drop repeated reasons, and group the lines that were found by delivery."""
        self._found.superset_because[:] = dict.fromkeys(self._found.superset_because)
        self._found.incomplete_because[:] = dict.fromkeys(self._found.incomplete_because)
        for (source, key), lines in sorted(self._lines.items()):
            d = self._deliveries[source, key]
            # Consecutive lines are all the same distance from their positions in the list.
            groups = groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0])
            runs = [[line for _, line in group] for _, group in groups]
            spans = [(run[0], run[-1]) for run in runs]
            found = Lines(source, d.name, d.revision, d.sha256, d.release, len(lines), spans)
            self._found.deliveries.append(found)

    def _to_inputs(self, record: BuildRecord, home: Release, own: str, *, is_whole: bool) -> None:
        """Follow a table's rows, `own`, to the matching rows of each input but its sources."""
        reads, headers = record.code.inputs, home.manifest.tables
        inputs = {read.name: headers[read.name] for read in reads if read.name in headers}
        header = record.manifest.tables[record.table]
        for read in record.inputs:
            if not (keys := record.read(read)):
                continue
            found = narrowing(record.code, header, inputs, read.name)
            is_own_period = header.grain is None or (
                read.is_plain and nests(inputs[read.name].grain, header.grain)
            )
            doubt = found.doubt
            if not doubt and not found.is_decisive and not (is_whole and is_own_period):
                doubt = "its SQL does not tie each row to rows of its input"
            if doubt:
                self._note_superset(record, doubt)
            columns = ", ".join(f"{identifier(c)} AS _{n}" for n, c in enumerate(found.formulas))
            # TRY, since the query may have filtered out the rows on which a formula fails.
            formulas = enumerate(found.formulas.values())
            ties = (f"_{n} IS NOT DISTINCT FROM TRY({sql})" for n, sql in formulas)
            tied = f"EXISTS (FROM (SELECT {columns} FROM {own}) WHERE {' AND '.join(ties)})"
            rows = self.select(home, read.name, keys, tied if found.formulas else "true")
            filled = self._db.rows(f"SELECT DISTINCT _partition FROM {rows}")
            keys = [PartitionKey.parse(text) for (text,) in filled]
            self.follow(home, read.name, keys, rows, found.used)

    def _to_lines(self, record: BuildRecord, home: Release, own: str) -> None:
        """Follow a merged table's rows, `own`, through its ledger to the delivered lines."""
        state, sources = home.table(record.table), Sources(home, record.sources)
        ledger, columns = Ledger(state, home.store), list(state.header.columns)
        exceptions = ledger.exceptions(record.keys)
        if record.code.has_history:
            rows, columns = ledger.scan(state.entries.values()), list(state.header.key)
            self._note_superset(record, "it gives every delivered row of those keys")
        else:
            rows = ledger.accepted(record.keys, exceptions)
        if rows is not None:
            self._db.duckdb.register("ledger", rows.select(*ROW, *columns).collect())
            same = (f"ledger.{c} IS NOT DISTINCT FROM own.{c}" for c in map(identifier, columns))
            matching = f"ledger SEMI JOIN {own} AS own ON {' AND '.join(same)}"
            self._note_lines(sources, f"SELECT _delivery, _line FROM {matching}")
        if (reversals := exceptions.filter(pl.col("outcome") == "reversal")).height:
            self._db.duckdb.register("ledger", reversals)
            self._note_lines(sources, "SELECT _delivery, line FROM ledger")
            self._note_superset(record, "it gives every line that is reversed there")

    def _note_superset(self, record: BuildRecord, reason: str) -> None:
        self._found.superset_because.append(f"{record.table}: {reason}")

    def _note_lines(self, sources: Sources, sql: str) -> None:
        for key, line in self._db.rows(sql):
            source, delivery = sources.origin(key)
            self._lines[source, delivery.key].add(line)
            self._deliveries[source, delivery.key] = delivery


def _link(record: BuildRecord, rows: int) -> Link:
    manifest, code = record.manifest, record.code
    return Link(
        record.table,
        list(record.keys),
        rows,
        manifest.release,
        manifest.run_id,
        manifest.published_at,
        code.hash,
        record.checkout.git_revision,
        record.checkout.git_dirty,
        code.params,
        code.text,
    )

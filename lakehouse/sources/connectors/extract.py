"""Delivering what DuckDB reads from files or databases outside the lake, as Parquet."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from itertools import groupby
from operator import itemgetter
from os.path import commonpath, dirname, relpath
from typing import TYPE_CHECKING
from urllib.parse import quote

from msgspec import to_builtins
from msgspec.structs import replace

from lakehouse.errors import OutageError, one_line
from lakehouse.hashing import hash_of
from lakehouse.projects.extracts import column_types, file_stamps, opened, stamp_of
from lakehouse.quoting import identifier, literal_list
from lakehouse.sources.connectors.base import Connector, Poll, State, keep_raw
from lakehouse.sources.deliveries import in_order, latest_revisions
from lakehouse.storage.io.connection import limited_to
from lakehouse.storage.io.local import sha256_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Delivery
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.extract import Extract
from lakehouse.tables.partitioning import WHOLE
from lakehouse.tables.source import Source

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

_ALL = "rows.parquet"
_GONE = "gone"  # the etag of a file that was removed
_BATCH_ROWS = 16_384


class ExtractConnector(Connector):
    """Delivers each file's rows, or all rows, in place of the last. A file that goes has none."""

    def __init__(self, source: Source, extract: Extract, memory: int) -> None:
        super().__init__(source, ", ".join(extract.files) or extract.relation)
        self._extract, self._memory = extract, memory

    def probe(self) -> str:
        return f"{len(file_stamps(self._extract.files)):,} files in {self.location}"

    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        extract, latest = self._extract, latest_revisions(state)
        if extract.once and latest:
            return Poll()
        if extract.accumulates:
            latest = {_ALL: in_order(state)[-1]} if state else {}
        paths, listed = self._listing(calendar)
        etags = dict.fromkeys(latest, _GONE) | listed
        due = {n: e for n, e in etags.items() if not e or n not in latest or latest[n].etag != e}
        if not due:
            return Poll()
        import duckdb

        try:
            with opened(extract, calendar.zone.key, calendar.now, **limited_to(self._memory)) as db:
                if problem := self._change(db):
                    return Poll(outages=[OutageError(self.source.name, problem)])
                wanted = {path: name for path, name in paths.items() if name in due}
                parts = self._parts(db, wanted, due)
                found = [self._keep(store, calendar, n, rows, latest.get(n)) for n, rows in parts]
        except (duckdb.Error, OSError) as error:
            problem = f"{self.location} cannot be read: {one_line(error)}"
            return Poll(outages=[OutageError(self.source.name, problem)])
        if self._listing(calendar)[1] != listed:
            return Poll(notes=["its files are still being written. They can wait."])
        return Poll([replace(delivery, etag=due[name]) for name, delivery in found])

    def _listing(self, calendar: Calendar) -> tuple[dict[str, str], dict[str, str]]:
        """Return the name for each file that is a delivery, and each delivery's etag."""
        extract, stamps = self._extract, file_stamps(self._extract.files)
        day = str(calendar.now.astimezone(calendar.zone).date()) if extract.daily else ""
        how = hash_of(to_builtins(replace(extract, stamp="")), day)
        if not (extract.by_file and stamps):
            is_known = extract.files or extract.daily
            return {}, {_ALL: hash_of(how, list(stamps.items())) if is_known else ""}
        root = commonpath([dirname(each.partition("*")[0]) for each in extract.files])
        names = {path: f"{quote(relpath(path, root), safe='')}.parquet" for path in stamps}
        return names, {names[path]: hash_of(how, stamp) for path, stamp in stamps.items()}

    def _change(self, db: "DuckDBPyConnection") -> str:
        """Say what has changed since the project was loaded, if its SQL may no longer be right."""
        extract = self._extract
        fix = "Run the command again, or reload the code location."
        if column_types(db, extract) != extract.types:
            return f"its columns have changed since the project was loaded. {fix}"
        if extract.stamp and extract.stamp != stamp_of(extract):
            return f"it has changed since the project's macros read it. {fix}"
        return ""

    def _parts(
        self, db: "DuckDBPyConnection", paths: Mapping[str, str], due: Mapping[str, str]
    ) -> Iterator[tuple[str, Iterator["pa.RecordBatch"]]]:
        """Yield each due delivery's name and rows. One query reads them, so that types agree."""
        import pyarrow.compute as pc

        extract, left = self._extract, dict.fromkeys(due)
        values = ", ".join(
            f"({sql})::VARCHAR AS {identifier(n)}" for n, sql in extract.values.items()
        )
        select = f"SELECT {'filename' if paths else 1}, {values} FROM {extract.relation}"
        if paths:
            test = f"filename IN {literal_list(paths)}"
        else:  # all rows are due, or else only files that have gone
            test = "true" if due.get(_ALL, _GONE) != _GONE else "false"
        order = "ORDER BY 1" if len(paths) > 1 else ""  # or it may interleave the files

        def pieces() -> Iterator[tuple[str, "pa.RecordBatch"]]:
            for batch in db.sql(f"{select} WHERE {test} {order}").to_arrow_reader(_BATCH_ROWS):
                runs = pc.run_end_encode(batch.column(0))
                ends, files = runs.run_ends.to_pylist(), runs.values.to_pylist()
                start = 0
                for end, path in zip(ends, files, strict=True):
                    yield paths[path] if paths else _ALL, batch.remove_column(0)[start:end]
                    start = end

        for name, own in groupby(pieces(), itemgetter(0)):
            del left[name]
            yield name, map(itemgetter(1), own)
        yield from ((name, iter(())) for name in left)

    def _keep(
        self,
        store: ObjectStore,
        calendar: Calendar,
        name: str,
        rows: Iterator["pa.RecordBatch"],
        earlier: Delivery | None,
    ) -> tuple[str, Delivery]:
        """Write some rows to the lake, unless they are those of the delivery before."""
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        # With its name in it, since a table would count two equal files once.
        schema = pa.schema(dict.fromkeys(self._extract.values, pa.string()), {"name": name})
        with store.temporary() as copy:
            with ParquetWriter(copy, schema, compression="zstd") as writer:
                for batch in rows:
                    writer.write_batch(batch)
            sha256, size = sha256_of(copy), copy.stat().st_size
            if earlier and earlier.sha256 == sha256:
                return name, earlier
            raw_path = keep_raw(store, copy)
        now = calendar.now
        delivery = Delivery(name, 1, sha256, size, now, now, raw_path, WHOLE)
        if self._extract.accumulates:
            return name, replace(delivery, name=f"{now:%Y-%m-%dT%H%M%S.%f}.parquet")
        if earlier:
            delivery = replace(
                delivery, revision=earlier.revision + 1, arrived_at=earlier.arrived_at
            )
        return name, delivery

"""Running a dlt resource from the state that the lake has. What it yields is a delivery."""

import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa
from xxhash import xxh3_128

from lakehouse.concurrency import batches
from lakehouse.errors import OutageError, UsageError, one_line
from lakehouse.sources.chunk import OP, ORDER, TIME, TRUNCATE, VALUE
from lakehouse.sources.connectors.base import Connector, Poll, State
from lakehouse.sources.connectors.logs.positions import last_of
from lakehouse.sources.connectors.logs.writer import MOST_BYTES, TIMES, LogWriter, microseconds
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.rows import STRING
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import LogPosition
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.logs import Dlt
from lakehouse.tables.source import Source

os.environ.setdefault("RUNTIME__DLTHUB_TELEMETRY", "false")

import dlt
from dlt.common.json import json
from dlt.common.storages import FileStorage
from dlt.sources import DltSource


class DltConnector(Connector):
    """Delivers a resource's items. If it fails midway nothing is kept, so its state stays put."""

    def __init__(self, source: Source, declared: Dlt) -> None:
        super().__init__(source, declared.resource or "its dlt source")
        self._declared = declared

    def probe(self) -> str:
        return f"the resource {self._resource()[1].name} loads"

    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        return self._poll(state, store, calendar, from_start=False)

    def resync(self, state: State, store: ObjectStore, calendar: Calendar) -> Poll:
        return self._poll(state, store, calendar, from_start=True)

    def _poll(
        self, state: State, store: ObjectStore, calendar: Calendar, *, from_start: bool
    ) -> Poll:
        source, resource = self._resource()
        last = last_of(state)
        known = last.position if last and last.position else LogPosition("")
        time = max(microseconds(calendar.now), known.times.get("", 0) + 1)
        writer = LogWriter(state, store, calendar)
        digest = xxh3_128()
        replaces = from_start or resource.write_disposition == "replace"
        if replaces and state:
            writer.add(_table(TRUNCATE, [None], time))
        with store.temporary() as folder:
            try:
                files, after = _extract(source, folder, "" if replaces else known.state)
            except Exception as error:  # the user's own code may raise anything
                return Poll(outages=[OutageError(self.source.name, _cause(error))])
            for items in batches(_items(files), len, MOST_BYTES // 4):
                digest.update(b"\n".join(items) + b"\n")
                writer.add(_table(None, items, time))
        origin = digest.hexdigest()
        is_same = origin == known.origin and (replaces or after == known.state) and not from_start
        position = LogPosition(origin, times={"": time}, state=after)
        return Poll([] if is_same else writer.deliveries(position))

    def _resource(self) -> tuple[Any, Any]:
        """Return what to extract, and the one resource that it has selected."""
        given, wanted, name = self._declared.source, self._declared.resource, self.source.name
        try:
            made: Any = resolve_name(given) if isinstance(given, str) else given
            if not isinstance(made, DltSource) and not getattr(made, "args_bound", False):
                made = made()
            if isinstance(made, DltSource):
                made = made.with_resources(wanted) if wanted else made.clone()
                resources = [*made.selected_resources.values()]
            else:
                resources = [made]
            names = [each.name for each in resources]
        except Exception as error:  # the user's own code may raise anything
            raise UsageError(f"{name}: {_cause(error)}", table=name) from None
        if len(names) != 1 or wanted not in (None, *names):
            raise UsageError(f"{name}: set resource= to one of {', '.join(names)}.", table=name)
        self._check_hints(resources[0])
        return made, resources[0]

    def _check_hints(self, resource: Any) -> None:
        """Refuse a hint that dlt would apply as it loads, unless a table can apply it instead."""
        columns = resource.columns if isinstance(resource.columns, dict) else {}
        for column, hints in columns.items():
            for hint, setting in {"hard_delete": "deleted", "dedup_sort": "version"}.items():
                if hints.get(hint) and not Names(self.source).candidates(column):
                    raise UsageError(
                        f"{self.source.name}: its resource has a {hint} hint, which only dlt's "
                        f"loader applies. Declare {column}, and give it to the table as "
                        f"{setting}=.",
                        table=self.source.name,
                        column=column,
                    )


def _extract(source: Any, folder: Path, state: str) -> tuple[list[Path], str]:
    """Run dlt's own extract step from a state. Returns the files of items, and the next state."""
    pipeline = dlt.pipeline("lakehouse", pipelines_dir=str(folder))
    try:
        with pipeline.managed_state() as own:
            own["sources"] = json.typed_loads(state or "{}")
        packages = pipeline.extract(source).load_packages
        jobs = (job for package in packages for job in package.jobs["new_jobs"])
        of_items = (job for job in jobs if not job.job_file_info.table_name.startswith("_dlt"))
        files = [Path(job.file_path) for job in sorted(of_items, key=lambda job: job.created_at)]
        return files, json.typed_dumps(pipeline.state.get("sources", {}), sort_keys=True)
    finally:
        pipeline.deactivate()


def _items(files: list[Path]) -> Iterator[bytes]:
    """Yield each item as JSON."""
    from pyarrow.parquet import ParquetFile

    for file in files:
        if file.suffix == ".parquet":
            rows = (row for batch in ParquetFile(file).iter_batches() for row in batch.to_pylist())
            yield from map(json.dumpb, rows)
            continue
        with FileStorage.open_zipsafe_ro(str(file), "rb") as lines:
            yield from (json.dumpb(item) for line in lines for item in json.typed_loadb(line))


def _table(op: str | None, items: list[Any], time: int) -> pa.Table:
    own = {
        OP: pa.scalar(op, STRING),
        TIME: pa.scalar(time, TIMES),
        ORDER: pa.scalar(time, pa.int64()),
    }
    columns = {name: pa.repeat(value, len(items)) for name, value in own.items()}
    return pa.table({**columns, VALUE: pa.array(items, pa.large_binary())})


def _cause(error: BaseException) -> str:
    """Return what first went wrong, without a URL's login or query, which may hold a key."""
    while error.__cause__:
        error = error.__cause__
    text = re.sub(r"(?<=://)[^/\s]*@|\?\S+", "", one_line(error))
    return f"its dlt source failed: {type(error).__name__}: {text}"

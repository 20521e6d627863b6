"""The `meta` tables, in which the lake describes itself."""

import glob
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
from msgspec import json

from lakehouse.concurrency import in_parallel
from lakehouse.quoting import literal, literal_list
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.checksums import AnyRecord, read_record
from lakehouse.storage.metadata.journal import CHECKS
from lakehouse.storage.metadata.log import ENVIRONMENTS, RELEASES, environment_name
from lakehouse.storage.metadata.quarantine import quarantine_files
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Delivery, Partition, Usage, encode
from lakehouse.storage.serving.indicators import indicator_history, indicators
from lakehouse.tables.types import INSTANT, Columns

TEXT, NUMBER = pl.String(), pl.Int64()

_DECISIONS = 'STRUCT(action TEXT, subject TEXT, reason TEXT, "by" TEXT, "at" TIMESTAMPTZ)[]'
_VERDICTS = (
    'STRUCT("table" TEXT, partition TEXT, verdict STRUCT("check" TEXT, contract TEXT, '
    "passed BOOL, observed DOUBLE, threshold DOUBLE, blocking BOOL, message TEXT))[]"
)
_MAX_RECORD_BYTES = 256 << 20


def partitions(release: Release) -> pl.DataFrame:
    """Return one row for each partition that is published or held."""
    return _page_by_page(release, "partitions", _partitions)


def _partitions(parts: Sequence[Partition]) -> pl.DataFrame:
    rows = [
        (
            part.key,
            "held" if part.hold else "rolled back" if part.rolled_back_from else "published",
            version.rows if version else None,
            version.rejected if version else None,
            version.digest if version else None,
            version.fingerprint.value if version else None,
            version.fingerprint.code if version else None,
            version.release if version else None,
            version.published_at if version else None,
            version.newest_event if version else None,
            part.hold.reason if part.hold else None,
            part.gaps,
            part.open_until,
        )
        for part in parts
        if (version := part.published) or part.hold
    ]
    columns = {
        **dict.fromkeys(["partition", "status"], TEXT),
        **dict.fromkeys(["rows", "rejected"], NUMBER),
        **dict.fromkeys(["digest", "fingerprint", "code_version"], TEXT),
        "release": NUMBER,
        **dict.fromkeys(["published_at", "newest_event"], INSTANT),
        "held_because": TEXT,
        "missing_inputs": pl.Boolean(),
        "open_until": INSTANT,
    }
    return _frame(rows, columns)


def deliveries(release: Release) -> pl.DataFrame:
    """Return one row for each revision of each delivery."""
    return _page_by_page(release, "deliveries", _deliveries)


def _deliveries(records: Sequence[Delivery]) -> pl.DataFrame:
    rows = [
        (
            *(d.name, d.sha256, d.day),
            *(d.revision, d.size, d.rows, d.release),
            *(d.arrived_at, d.seen_at, d.error or None, d.withdrawn, d.expired, list(d.columns)),
            *(d.dialect and json.encode(d.dialect).decode(), json.encode(d.skipped).decode()),
        )
        for d in records
    ]
    columns = {
        **dict.fromkeys(["delivery", "sha256", "partition"], TEXT),
        **dict.fromkeys(["revision", "bytes", "rows", "release"], NUMBER),
        **dict.fromkeys(["arrived_at", "seen_at"], INSTANT),
        "error": TEXT,
        **dict.fromkeys(["withdrawn", "expired"], pl.Boolean()),
        "columns": pl.List(TEXT),
        **dict.fromkeys(["dialect", "skipped"], TEXT),
    }
    return _frame(rows, columns)


def arrivals(release: Release) -> pl.DataFrame:
    """Return one row for each delivery and each partition that it has rows for."""
    rows: list[Sequence[object]] = []
    for name, header in release.manifest.tables.items():
        if not header.source:
            continue
        state, delivered = release.table(name), Sources(release, header.sources).deliveries
        for entry in (entry for entry in state.entries.values() if entry.key in delivered):
            d = delivered[entry.key]
            for key, count in entry.partitions.items():
                version = state.partition(key).published
                first = version.first_published.get(entry.key) if version else None
                rows.append((name, key, d.name, d.revision, count, first, d.arrived_at))
    columns = {
        **dict.fromkeys(["table_name", "partition", "delivery"], TEXT),
        **dict.fromkeys(["revision", "rows", "release"], NUMBER),
        "arrived_at": INSTANT,
    }
    return _frame(rows, columns)


def _page_by_page(
    release: Release, kind: str, to_frame: Callable[[Sequence[Any]], pl.DataFrame]
) -> pl.DataFrame:
    """Return every table's records of one kind. A backfill's releases share most of the work."""
    pages = [
        (table, release.pages.derive(table, kind, name, to_frame))
        for table, header in release.manifest.tables.items()
        for name in header.pages.get(kind, ())
    ]
    tables = [table for table, page in pages for _ in range(len(page))]
    names = pl.Series("table_name", tables, TEXT)
    return names.to_frame().hstack(pl.concat([page for _, page in pages] or [to_frame([])]))


def _frame(rows: Sequence[Sequence[object]], columns: Columns) -> pl.DataFrame:
    """Build a frame through JSON, which Polars reads far faster than it converts Python values."""
    records = encode([dict(zip(columns, row, strict=True)) for row in rows])
    return pl.read_json(records, schema=dict(columns))


def _quarantine(release: Release) -> str:
    return f"""
        SELECT table_name, partition, delivery, line, reason, raw::JSON AS raw
        FROM ({quarantine_files(release).sql()}) WHERE outcome = 'quarantined'
    """


def _log(release: Release, folders: list[str], columns: dict[str, str]) -> str:
    """Return a subquery that reads these folders' JSON records, up to this release."""
    store, environment = release.store, release.manifest.environment
    # Production may have a release of an environment's number.
    last = release.number - 1 if environment else release.number
    types = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in columns.items())
    # Each thread reserves twice this. A stored view must allow for records that are yet to come.
    largest = _MAX_RECORD_BYTES
    if store.verifies:
        listed = [*folders, ENVIRONMENTS] if environment else folders
        sizes = (each.size for folder in listed for each in store.walk(folder))
        largest = min(largest, max(sizes, default=0) + 2**20)

    def reading(patterns: list[str], newest: int) -> str:
        return f"""
            FROM read_json({literal_list(patterns)}, columns = {{release: 'BIGINT', {types}}},
                format = 'newline_delimited', hive_partitioning = false,
                maximum_object_size = {largest})
            WHERE release BETWEEN 1 AND {newest}
        """

    whole = _whole_records(store, folders, last) if store.verifies else []
    patterns = [glob.escape(store.url(name)) for name in whole]
    patterns = patterns or [f"{glob.escape(store.url(folder))}/*.json" for folder in folders]
    parts = [reading(patterns, last)] if last or not environment else []
    if environment:
        own = glob.escape(store.url(environment_name(environment.name)))
        parts.append(reading([own], release.number))
    return f"({' UNION ALL '.join(parts)})"


def _whole_records(store: ObjectStore, folders: list[str], last: int) -> list[str]:
    """List these folders' records up to a release. Raises DamagedFileError for a damaged one."""
    names = [
        f"{f}/{n}.json" for f in folders for n in store.json_names(f) if n[:10] <= f"{last:010d}"
    ]
    list(in_parallel(lambda name: read_record(store, name, AnyRecord), names))
    return names


def _present_name(release: Release, column: str) -> str:
    """Return SQL for the name that a table in an earlier release's record has now."""
    renames = [(r, name) for name, h in release.manifest.tables.items() for r in h.renames]
    cases = " ".join(
        f"WHEN {column} = {literal(old.name)} AND release < {old.release} THEN {literal(name)}"
        for old, name in sorted(renames, key=lambda each: each[0].release)
    )
    return f"CASE {cases} ELSE {column} END" if cases else column


def _releases(release: Release) -> str:
    columns = {
        "published_at": "TIMESTAMPTZ",
        "run_id": "TEXT",
        "built": "MAP(TEXT, TEXT[])",
        "held": "MAP(TEXT, TEXT[])",
        "decisions": _DECISIONS,
        "libraries": "MAP(TEXT, TEXT)",
        "rewrites": _DECISIONS,
    }
    return f"SELECT * FROM {_log(release, [RELEASES], columns)} ORDER BY release"


def _builds(release: Release) -> str:
    figures = ", ".join(f"{name} DOUBLE" for name in Usage.__struct_fields__)
    columns = {"published_at": "TIMESTAMPTZ", "usage": f"MAP(TEXT, STRUCT({figures}))"}
    values = ", ".join(
        f"coalesce(u.value.{name}, 0)::{'DOUBLE' if 'seconds' in name else 'BIGINT'} AS {name}"
        for name in Usage.__struct_fields__
    )
    return f"""
        SELECT release, published_at, {_present_name(release, "u.key")} AS table_name, {values}
        FROM (SELECT *, unnest(map_entries(usage)) AS u FROM {_log(release, [RELEASES], columns)})
    """


def _checks(release: Release) -> str:
    columns = {"published_at": "TIMESTAMPTZ", "checked_at": "TIMESTAMPTZ", "checks": _VERDICTS}
    name = _present_name(release, 'c."table"')
    return f"""
        SELECT checked_at, {name} AS table_name, nullif(c.partition, '') AS partition,
            release, c.verdict.contract,
            c.verdict."check" AS check_name, c.verdict.observed, c.verdict.threshold,
            c.verdict.passed, coalesce(c.verdict.blocking, true) AS blocking, c.verdict.message
        FROM (
            SELECT coalesce(checked_at, published_at) AS checked_at, release, unnest(checks) AS c
            FROM {_log(release, [RELEASES, CHECKS], columns)}
        )
    """


# What only the release's records know is copied out; each view below adds to its copy.
COPIES: dict[str, Callable[[Release], pl.DataFrame]] = {
    "meta.partitions": partitions,
    "meta.deliveries": deliveries,
    "meta.arrivals": arrivals,
}
VIEWS: dict[str, Callable[[Release], str]] = {
    "meta.releases": _releases,
    "meta.builds": _builds,
    "meta.checks": _checks,
    "meta.indicators": indicators,
    "meta.indicator_history": indicator_history,
    "meta.quarantine": _quarantine,
    "meta.partitions": lambda _: (
        "SELECT *, release IS NOT NULL AND (missing_inputs OR coalesce(now() < open_until, false))"
        " AS incomplete FROM internal.partitions"
    ),
    "meta.deliveries": lambda _: "FROM internal.deliveries",
    "meta.arrivals": lambda release: (
        f"SELECT a.*, r.published_at FROM internal.arrivals a"
        f" LEFT JOIN ({_releases(release)}) r USING (release)"
    ),
}

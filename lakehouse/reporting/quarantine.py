"""Quarantined rows: grouped by reason, or exported to hand back to their sender."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from lakehouse.contracts.masking import hiding
from lakehouse.engine.compile.placement import keys_in
from lakehouse.errors import UsageError
from lakehouse.quoting import spreadsheet_text
from lakehouse.storage.metadata.quarantine import quarantine_files
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.partitioning import first_day_of

_ORIGIN = ["table_name", "partition", "delivery", "line", "reason"]

_SHEET_ROWS, _CELL_CHARACTERS = 1_048_575, 32_767


@dataclass(frozen=True)
class Reason:
    """The rows that one table quarantined for one reason, with the first as an example."""

    table: str
    reason: str
    rows: int
    deliveries: int
    delivery: str | None  # of the first such row
    line: int | None
    raw: dict[str, object]


def rejects(
    release: Release,
    tables: Sequence[str],
    first: date | None = None,
    last: date | None = None,
    containing: str = "",
) -> pl.DataFrame:
    """Return the quarantined rows whose reason contains some text, in the partitions of some days.

    A row with no event time is selected by the day on which it arrived.
    """
    rows = quarantine_files(release).lazy()
    rows = rows.filter(
        pl.col("outcome") == "quarantined",
        pl.col("table_name").is_in(tables),
        pl.col("reason").str.to_lowercase().str.contains(containing.lower(), literal=True),
    )
    found = rows.select(*_ORIGIN, "raw").sort("table_name", "delivery", "line").collect()
    chosen, keys = pl.lit(False), keys_in(found["partition"])
    for name in found["table_name"].unique():
        days = first_day_of(release.table(name).header.grain, first or date.min), last or date.max
        own = [str(key) for key in keys if key.starts_between(*days)]
        chosen |= (pl.col("table_name") == name) & pl.col("partition").is_in(own)
    return found.filter(chosen)


def by_reason(release: Release, rows: pl.DataFrame) -> list[Reason]:
    """Group the result of `rejects` by table and reason, with the most frequent reason first."""
    groups = rows.group_by("table_name", "reason").agg(
        pl.len(),
        pl.col("delivery").drop_nulls().n_unique().alias("n"),
        pl.first("delivery", "line", "raw"),
    )
    ordered = groups.sort("table_name", -pl.col("len").cast(pl.Int64), "reason")
    return [
        Reason(
            table,
            why,
            count,
            files,
            first,
            line,
            hiding(json.loads(raw or "{}"), release.hidden_columns(table)),
        )
        for table, why, count, files, first, line, raw in ordered.rows()
    ]


def export(rows: pl.DataFrame, path: Path) -> None:
    """Write the result of `rejects` to a file, with each raw value in a column of its own.

    Values are written as text, so that no spreadsheet runs them as formulas.
    """
    writers = {".csv": _write_csv, ".xlsx": _write_workbook, ".parquet": pl.DataFrame.write_parquet}
    if path.suffix.lower() not in writers or not path.parent.is_dir():
        fix = f"Name a {', '.join(writers)} file in a folder that exists."
        raise UsageError(f"Cannot export to {path}. {fix}", value=path)
    raw = [json.loads(text or "{}") for text in rows["raw"]]
    columns = []
    for name in dict.fromkeys(name for row in raw for name in row):
        values = [None if row.get(name) is None else str(row[name]) for row in raw]
        columns.append(pl.Series(f"raw {name}" if name in _ORIGIN else name, values, pl.String))
    writers[path.suffix.lower()](rows.select(_ORIGIN).hstack(columns), path)  # type: ignore[operator]


def _write_csv(rows: pl.DataFrame, path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row]
            for row in (rows.columns, *rows.rows())
        )


def _write_workbook(rows: pl.DataFrame, path: Path) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if rows.height > _SHEET_ROWS:
        problem = f"{rows.height:,} rows are more than a sheet holds. Export to .csv or .parquet."
        raise UsageError(problem)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("quarantine")

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        shown = ILLEGAL_CHARACTERS_RE.sub(lambda found: repr(found[0])[1:-1], value)
        text = WriteOnlyCell(sheet, shown[:_CELL_CHARACTERS])
        text.data_type = "s"
        return text

    for row in (rows.columns, *rows.rows()):
        sheet.append([cell(value) for value in row])
    book.save(path)

"""Reading bytes as a build does, with no lake around it."""

import gzip
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import openpyxl
import polars as pl
import pyarrow as pa

import lakehouse as lh
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.reader import read_delivery
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.parsing.values import Converter

LONDON = ZoneInfo("Europe/London")


@dataclass
class Read:
    rows: list  # those with no problem
    lines: list
    problems: dict  # by line
    fault: str
    notes: list
    bronze: pl.DataFrame
    reading: Reading


def read(name, content, columns, **settings):
    source = lh.Source("bronze.t", columns=columns, **settings)
    reading = Reading(Names(source))
    with TemporaryDirectory() as folder:
        path = Path(folder) / "raw"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        chunks = list(map(pl.DataFrame, read_delivery(path, name, reading)))
    blank = pl.DataFrame(
        schema={**dict.fromkeys([*columns, "_problem"], pl.String), "_line": pl.Int64}
    )
    bronze = pl.concat([blank, *chunks], how="diagonal").with_columns(_delivery=pl.lit(name))
    converter = Converter(source, LONDON, {name: reading.dialect})
    typed = converter.typed(bronze)
    good, bad = typed.filter(pl.col("_problem").is_null()), typed.drop_nulls("_problem")
    problems = dict(bad.select("_line", "_problem").rows())
    fault = converter.faults.by_delivery().get(name, "")
    return Read(
        list(zip(*(good[name].to_list() for name in columns), strict=True)),
        good["_line"].to_list(),
        problems,
        fault,
        reading.notes,
        bronze,
        reading,
    )


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def gzipped(text):
    return gzip.compress(text.encode())


def zstd(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()

"""Any table, written in any format, reads back as itself."""

import csv
import io
import json
import unicodedata
from datetime import date, datetime

import polars as pl
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from lakehouse_tests.sources.reading import LONDON, gzipped, parquet, read, workbook, zipped, zstd

COLUMNS = {
    "id": int,
    "text": str,
    "money": pl.Decimal(12, 3),
    "day": date,
    "at": datetime,
    "flag": bool,
}
letters = st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" ,;\t\n\"'|")
texts = st.text(letters, max_size=12).map(lambda text: unicodedata.normalize("NFC", text).strip())
cells = [
    texts.filter(
        lambda text: text and not text.startswith("=")
    ),  # which openpyxl writes as a formula
    st.decimals(-(10**8), 10**8, places=3),
    st.dates(date(1950, 1, 1), date(2099, 1, 1)),
    st.datetimes(datetime(1990, 1, 1), datetime(2037, 1, 1)).map(  # noqa: DTZ001
        lambda moment: moment.replace(hour=max(moment.hour, 3), microsecond=0, fold=0)
    ),
    st.booleans(),
]
tables = st.lists(
    st.tuples(st.integers(-(10**14), 10**14), *(st.none() | cell for cell in cells)), max_size=8
)


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([list(COLUMNS), *rows])
    return text.getvalue()


def as_json(rows):
    return [json.dumps(dict(zip(COLUMNS, row, strict=True)), default=str) for row in rows]


WRITERS = {
    "a.csv": as_csv,
    "a.tsv": lambda rows: as_csv(rows, delimiter="\t", lineterminator="\n").encode("utf-16"),
    "a.txt.gz": lambda rows: gzipped(as_csv(rows, delimiter="|", quoting=csv.QUOTE_ALL)),
    "a.zip": lambda rows: zipped(**{"a.csv": as_csv(rows)}),
    "a.jsonl.zst": lambda rows: zstd("\n".join(as_json(rows))),
    "a.json": lambda rows: f'{{"data": [{", ".join(as_json(rows))}]}}',
    "a.parquet": lambda rows: parquet(pl.DataFrame(rows, schema=COLUMNS, orient="row")),
    "a.xlsx": lambda rows: workbook(data=[list(COLUMNS), *rows]),
}


@pytest.mark.parametrize("name", WRITERS)
@seed(1)
@settings(max_examples=25, deadline=None, database=None)
@given(rows=tables)
def test_a_table_reads_back_as_itself(name, rows):
    found = read(name, WRITERS[name](rows), COLUMNS)
    expected = [(*row[:4], row[4] and row[4].replace(tzinfo=LONDON), row[5]) for row in rows]
    assert found.rows == expected
    assert found.problems == {}

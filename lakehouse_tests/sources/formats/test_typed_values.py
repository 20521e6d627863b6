"""Values that come with a type reach the query unchanged. PyArrow and DuckDB are the oracles."""

import io
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakehouse as lh
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse_tests.sources.reading import read, workbook

ID = UUID("3f2b8c1e-9a4d-4e6f-8b21-5c7d9e0f1a20")  # its last byte is a space
MOMENT = datetime(2026, 3, 2, 2, 30, 0, 5000, tzinfo=UTC)
TEXTS = [" padded ", "NA", "", "e\u0301\u00a0", "two\r\nlines"]
SETTINGS = {"nulls": ["NA", "-1", "1.5"], "decimal": ","}
# Arrow's type, the declared one, and the values.
TYPES = [
    *((kind, str, TEXTS) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    (pa.dictionary(pa.int8(), pa.string()), str, TEXTS),
    (pa.json_(), str, ['{"k":  1}']),
    (pa.binary(), bytes, [b" \x00\xff ", b"", b"ab"]),
    (pa.binary(2), bytes, [b" \xff"]),
    (pa.bool_(), bool, [True, False]),
    *((kind, int, [-1, 127]) for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64())),
    *((kind, int, [0, 255]) for kind in (pa.uint8(), pa.uint16(), pa.uint32())),
    (pa.uint64(), pl.Decimal(20, 0), [2**64 - 1]),
    *((kind, float, [1.5, 1.234, -1.0]) for kind in (pa.float16(), pa.float32())),
    (pa.float64(), float, [1.5, 1.234, 5e-324, 1e308, float("inf")]),
    (pa.decimal32(9, 3), pl.Decimal(9, 3), [Decimal("1.234"), Decimal("-0.001")]),
    (pa.decimal64(18, 3), pl.Decimal(18, 3), [Decimal("1.234")]),
    (pa.decimal128(38, 10), pl.Decimal(38, 10), [Decimal("9" * 28 + ".0000000001")]),
    (pa.decimal256(60, 8), pl.Decimal(38, 8), [Decimal("0.00000001")]),
    *((kind, date, [date(1, 1, 1), date(9999, 12, 31)]) for kind in (pa.date32(), pa.date64())),
    *(
        (pa.timestamp(unit, zone), datetime, [MOMENT])
        for unit in ("ms", "us", "ns")
        for zone in ("UTC", "+05:30", "Asia/Tokyo")
    ),
    *(
        (kind, time, [time(0), time(23, 59, 1, 5000)])
        for kind in (pa.time32("ms"), pa.time64("us"), pa.time64("ns"))
    ),
    *(
        (pa.duration(unit), timedelta, [timedelta(-1, 5), timedelta(400)])
        for unit in ("s", "us", "ns")
    ),
    (pa.null(), str, []),
]
WRITERS = {
    "dictionaries": {},
    "plain": {"use_dictionary": False, "compression": "none"},
    "version 2 pages": {"data_page_version": "2.0", "compression": "brotli", "row_group_size": 2},
    "decimals as integers": {"store_decimal_as_integer": True, "write_page_checksum": True},
}


def written(table, **options):
    pq.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def padded(values, kind):
    return pa.array(values + [None] * (6 - len(values)), kind)


@pytest.mark.parametrize("options", WRITERS.values(), ids=WRITERS)
def test_every_type_reads_as_pyarrow_reads_it(options):
    table = pa.table({f"c{n}": padded(values, kind) for n, (kind, _, values) in enumerate(TYPES)})
    content = written(table, **options)
    found = read(
        "a.parquet", content, {f"c{n}": each[1] for n, each in enumerate(TYPES)}, **SETTINGS
    )

    expected = pq.read_table(io.BytesIO(content))
    assert found.problems == {}
    assert list(zip(*found.rows, strict=True)) == [tuple(each.to_pylist()) for each in expected]


@pytest.mark.parametrize(
    ("encoding", "declared", "values"),
    [
        ("DELTA_BYTE_ARRAY", str, TEXTS),
        ("DELTA_LENGTH_BYTE_ARRAY", str, TEXTS),
        ("DELTA_BINARY_PACKED", int, [-1, 2**62]),
        ("BYTE_STREAM_SPLIT", float, [1.5, 1.234]),
        ("RLE", bool, [True, False]),
    ],
)
def test_every_encoding_reads_back(encoding, declared, values):
    content = written(pa.table({"v": values}), use_dictionary=False, column_encoding=encoding)
    assert read("a.parquet", content, {"v": declared}, **SETTINGS).rows == [(v,) for v in values]


@pytest.mark.parametrize("version", ["V1", "V2"])
def test_every_type_that_duckdb_writes_can_be_read(tmp_path, version):
    db = duckdb.connect()
    db.execute("SET TimeZone = 'UTC'")
    simple = (
        f"'{ID}'::UUID AS id, INTERVAL '14 months 3 days 1.5 seconds' AS span, '[1]'::JSON AS doc,"
        "'a'::ENUM ('a') AS choice, 255::UTINYINT AS small"
    )
    others = (
        "FROM test_all_types() SELECT * EXCLUDE (interval, empty_struct)"  # it cannot write these
    )
    db.execute(
        f"COPY (SELECT {simple}, * FROM ({others})) TO 'a.parquet' (PARQUET_VERSION {version})"
    )
    names = ["id", "span", "doc", "choice", "small"]

    found = read("a.parquet", (tmp_path / "a.parquet").read_bytes(), dict.fromkeys(names, str))
    assert found.rows == db.sql(f"SELECT COLUMNS(*)::TEXT FROM (SELECT {simple})").fetchall() * 3


def test_nested_values_keep_their_types_and_zones():
    inner = pa.struct(
        {"at": pa.timestamp("us", "+05:30"), "id": pa.uuid(), "wide": pa.decimal256(50, 1)}
    )
    arrays = [
        pa.array([MOMENT], inner[0].type),
        pa.array([ID.bytes], pa.uuid()),
        pa.array([Decimal("1.5")], inner[2].type),
    ]
    event = pa.StructArray.from_arrays(arrays, fields=list(inner))
    tags = pa.array([[("a", [1, None])]], pa.map_(pa.string(), pa.list_(pa.int8())))
    table = pa.table(
        {"event": event, "events": pa.ListArray.from_arrays([0, 1], event), "tags": tags}
    )
    columns = {"event.at": datetime, "event.id": UUID, "events": str, "tags": str}

    for options in ({}, {"use_deprecated_int96_timestamps": True}):
        ((at, id_, events, tags),) = read("a.parquet", written(table, **options), columns).rows
        (listed,) = json.loads(events)
        assert (at, id_, json.loads(tags)) == (MOMENT, str(ID), {"a": [1, None]})
        assert (datetime.fromisoformat(listed["at"]), listed["id"], listed["wide"]) == (
            MOMENT,
            str(ID),
            "1.5",
        )


def test_json_and_workbook_values_ignore_the_settings_for_text():
    columns = {"n": pl.Decimal(9, 3), "day": lh.Column(date, format="%d/%m/%Y"), "word": str}
    records = [
        {"n": 1.5, "day": "01/02/2026", "word": " NA "},
        {"n": "1,5", "day": "NA", "word": -1},
    ]
    sheet = [list(columns), [1.5, date(2026, 2, 1), " a "], ["1,5", "NA", -1]]
    number, day = Decimal("1.5"), date(2026, 2, 1)

    found = read("a.json", json.dumps(records), columns, **SETTINGS)
    assert found.rows == [(number, day, " NA "), (number, None, "-1")]
    found = read("a.xlsx", workbook(data=sheet), columns, **SETTINGS)
    assert found.rows == [(number, day, "a"), (number, None, "-1")]


@pytest.mark.parametrize(
    "options", [{}, {"use_dictionary": False, "column_encoding": {"v": "DELTA_BYTE_ARRAY"}}]
)
def test_a_long_value_that_repeats_is_refused_before_it_is_decoded(options):
    rows = 400 if options else 30_000
    repeated = pa.DictionaryArray.from_arrays([0] * rows, ["x" * 2**20])
    table = pa.table({"v": repeated.dictionary_decode() if options else repeated, "n": range(rows)})
    content = written(
        table,
        store_schema=False,
        compression="zstd",
        write_statistics=False,
        dictionary_pagesize_limit=2**22,
        **options,
    )

    with pytest.raises(UnreadableError, match="decodes to over the limit"):
        read("a.parquet", content, {"v": str})
    if not options:
        assert len(read("a.parquet", content, {"n": int}).rows) == rows


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_NS"])
def test_an_infinite_time_quarantines_only_its_own_row(tmp_path, kind):
    values = "unnest(['2026-03-02', 'infinity', '-infinity', NULL])"
    duckdb.connect().execute(f"COPY (SELECT {values}::{kind} AS v) TO '{tmp_path}/a.parquet'")
    content = (tmp_path / "a.parquet").read_bytes()
    found = read("a.parquet", content, {"v": date if kind == "DATE" else datetime})

    assert found.bronze["v"].to_list()[1:] == ["infinity", "-infinity", None]
    assert (found.lines, list(found.problems)) == ([1, 4], [2, 3])


def test_the_end_of_the_day_is_not_read_as_null(tmp_path):
    duckdb.connect().execute(f"COPY (SELECT TIME '24:00:00' AS v) TO '{tmp_path}/a.parquet'")
    content = (tmp_path / "a.parquet").read_bytes()
    assert read("a.parquet", content, {"v": str}).rows == [("24:00:00",)]

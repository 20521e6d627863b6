"""Lists, structs and maps in a source, against DuckDB's own reading of the same files."""

import json
from datetime import date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError

POINT = {"x": int}
COLUMNS = {
    "id": str,
    "properties": {"mag": float, "cost": pl.Decimal(30, 3), "felt": bool, "on": date},
    "geometry": pl.Struct({"coordinates": pl.List(pl.Float64)}),
    "counts": dict[str, int],
    "rings": list[list[POINT]],
}
TYPES = {
    "id": "VARCHAR",
    "properties": 'STRUCT(mag DOUBLE, cost DECIMAL(30, 3), felt BOOLEAN, "on" DATE)',
    "geometry": "STRUCT(coordinates DOUBLE[])",
    "counts": "MAP(VARCHAR, BIGINT)",
    "rings": "STRUCT(x BIGINT)[][]",
}
RECORDS = [
    {
        "id": "a",
        "properties": {"mag": 1.5, "cost": 1.234, "felt": True, "on": "2011-03-02", "other": 1},
        "geometry": {"coordinates": [-116.7, 33.5, 1e-7]},
        "counts": {"b": 2, "a": None, "é": 2**62},
        "rings": [[{"x": 1}, None], [], None],
    },
    {"id": "b", "properties": {"mag": 2}, "geometry": {}, "counts": {}, "rings": []},
    {"id": "c", "properties": None, "geometry": {"coordinates": [None]}, "counts": None},
]
SQL = """
    SELECT *, properties.mag, geometry.coordinates[3] AS depth, counts['b'] AS b, rings[1][1].x
    FROM bronze.quakes
"""


def quakes(columns, sql="FROM bronze.quakes"):
    table = lh.Table("silver.quakes", sql=sql, contract=lh.Contract(max_invalid=1))
    return [lh.Source("bronze.quakes", columns=columns), table]


@pytest.mark.parametrize("form", ["jsonl", "json", "parquet", "csv"])
def test_nested_values_are_what_duckdb_reads(lake_for, tmp_path, form):
    (tmp_path / "all.json").write_text(json.dumps(RECORDS))
    db = duckdb.connect()
    db.sql(
        "CREATE SCHEMA bronze; "
        f"CREATE TABLE bronze.quakes AS FROM read_json('all.json', columns={TYPES})"
    )
    gold = lh.Table("gold.copy", sql="FROM silver.quakes")
    lake = lake_for(*quakes(COLUMNS, SQL), gold)
    lake.land(f"quakes/a.{form}", *map(json.dumps, RECORDS))
    path = lake.home / "landing" / "quakes" / f"a.{form}"
    if form == "json":
        path.write_text(json.dumps({"bbox": [1, 2], "features": RECORDS}, indent=1))
    elif form != "jsonl":
        columns = "*" if form == "parquet" else "id, to_json(COLUMNS(* EXCLUDE id))"
        db.sql(f"COPY (SELECT {columns} FROM bronze.quakes) TO '{path}'")
    assert lake.build().passed

    expected = db.sql(f"{SQL} ORDER BY id")
    for table in ("silver.quakes", "gold.copy"):
        assert lake.rows(f"FROM {table} ORDER BY id") == expected.fetchall()
    assert lake.delta("gold.copy").sort("id").to_dicts() == expected.pl().to_dicts()


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        (list[int], "[1, 2.5]", "has [], which"),
        (list[int], "7", "is not a JSON list"),
        ({"a": {"b": date}}, '{"a": {"b": "soon"}}', "has a.b, which"),
        ({"a": list[int]}, '{"a": {"b": 1}}', "has a, which is not a JSON list"),
        (dict[int, int], '{"x": 1}', "has a key, which"),
        (dict[int, int], '{"1": 1, "01": 2}', "empty or repeated"),
        (list[pl.Decimal(5, 2)], "[1.005]", "has [], which"),
        (list[date], '["01/02/2011"]', "two ways"),
    ],
)
def test_a_value_that_does_not_fit_quarantines_its_row(lake_for, kind, value, reason):
    lake = lake_for(*quakes({"v": kind}, "SELECT v::TEXT AS text FROM bronze.quakes"))
    lake.land("quakes/a.jsonl", '{"v": null}', f'{{"v": {value}}}')
    lake.build()

    ((line, found),) = lake.rows("SELECT line, reason FROM meta.quarantine")
    assert (line, reason in found) == (2, True), found


def test_fields_keep_their_digits_and_zones_and_match_loosely(lake_for):
    columns = {"p": {"order_id": str, "at": datetime, "sum": pl.Decimal(38, 2)}, "p.sum": str}
    lake = lake_for(
        *quakes(
            columns, 'SELECT p.order_id, epoch(p.at), p.sum, "p.sum" AS flat FROM bronze.quakes'
        )
    )
    total = "12345678901234567890123.45"
    lake.land(
        "quakes/a.jsonl",
        f'{{"p": {{"orderId": 1.10, "at": "1970-01-01T01:00:09+01:00", "sum": {total}}}}}',
    )
    lake.build()

    assert lake.rows("FROM silver.quakes") == [("1.10", 9, Decimal(total), total)]


def test_a_field_takes_epoch_milliseconds_but_not_what_needs_a_whole_column(lake_for):
    columns = {"p": {"at": datetime, "cost": int}}
    lake = lake_for(*quakes(columns, "SELECT epoch_ms(p.at), p.cost FROM bronze.quakes"))
    fields = ['"at": 1300000000123, "cost": "1 000"', '"at": 1301011200', '"cost": "$5"']
    lake.land("quakes/a.jsonl", *(f'{{"p": {{{each}}}}}' for each in fields), '{"p": {}}')
    lake.build()

    assert lake.rows("FROM silver.quakes ORDER BY 1") == [(1300000000123, 1000), (None, None)]
    seconds, money = lake.rows("SELECT reason FROM meta.quarantine ORDER BY line")
    assert "may be epoch seconds" in seconds[0]
    assert "has a currency" in money[0]


@pytest.mark.parametrize("kind", [list, dict, {}, list[Decimal], {"a": complex}])
def test_a_nested_type_that_says_too_little_is_refused(kind):
    with pytest.raises(DeclarationError, match="column v"):
        lh.Source("bronze.quakes", columns={"v": kind})

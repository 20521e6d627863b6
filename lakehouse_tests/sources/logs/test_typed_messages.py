"""Avro, Protobuf and Debezium, with schemas from a file or from a registry."""

import json
import subprocess
import sys
from base64 import b64encode
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO

import fastavro
import polars as pl
import pytest

import lakehouse as lh
from lakehouse_tests.lakes import at
from lakehouse_tests.servers import json_api
from lakehouse_tests.sources.logs.clients import copy_of

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}
INSTANT = {"type": "long", "logicalType": "timestamp-micros"}
TYPES = {"id": int, "price": pl.Decimal(20, 2), "at": pl.Datetime("us", "UTC")}
ROW = {"id": 1, "price": Decimal("-123456789012345678.90"), "at": at(1, 2, 3)}
PROTO = """
    syntax = "proto3";
    package shop;
    import "google/protobuf/timestamp.proto";
    message Other { int32 x = 1; }
    message Sale {
        enum Kind { NEW = 0; USED = 1; }
        int64 id = 1; Kind kind = 2; optional int32 n = 3; int32 count = 4;
        google.protobuf.Timestamp at = 5; repeated string tags = 6;
    }
"""


def record(name="Sale", **fields):
    described = (
        f if isinstance(f, dict) and "default" in f else {"type": f} for f in fields.values()
    )
    own = [{"name": field, **each} for field, each in zip(fields, described, strict=True)]
    return {"type": "record", "name": name, "fields": own}


SALE = record(id="int", price=MONEY, at=INSTANT)


def avro(schema, row):
    fastavro.schemaless_writer(stream := BytesIO(), schema, row)
    return stream.getvalue()


def framed(number, content):
    return b"\0" + number.to_bytes(4) + content


@pytest.fixture
def registry(monkeypatch):
    """The answers of a schema registry, by path. With none, it is down."""
    answers = {}

    def answer(path):
        absent = (404, {"error_code": 40403}) if answers else (503, {})
        return (200, answers[path]) if path in answers else absent

    with json_api(answer) as url:
        monkeypatch.setenv("REGISTRY", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield answers


def test_avro_by_a_schema_file(topic, lake_for, tmp_path):
    (path := tmp_path / "sale.avsc").write_text(json.dumps(SALE), encoding="utf-8-sig")
    lake = lake_for(copy_of(topic.source(TYPES, format="avro", schema=path), key="id"))
    topic.send(avro(SALE, ROW)[:-3], avro(SALE, ROW), avro(SALE, ROW) + b"x")
    assert lake.build().passed
    assert lake.rows("FROM silver.events") == [tuple(ROW.values())]
    assert lake.value("SELECT count(*) FROM meta.quarantine WHERE reason LIKE '%valid Avro%'") == 2


def test_avro_whose_schema_changes_is_replayed_with_no_registry(topic, registry, lake_for):
    place = record("Place", city="string")
    later = record(
        id="long", price=MONEY, at=INSTANT, place={"type": ["null", "Place"], "default": None}
    )
    references = [{"name": "Place", "subject": "a/place", "version": 1}]
    registry["/schemas/ids/1"] = {"schema": json.dumps(SALE)}
    registry["/schemas/ids/2"] = {"schema": json.dumps(later), "references": references}
    registry["/subjects/a%2Fplace/versions/1"] = {"schema": json.dumps(place)}
    whole = record(id="long", price=MONEY, at=INSTANT, place=["null", place])
    second = avro(whole, ROW | {"id": 2**40, "place": {"city": "Köln"}})
    topic.send(framed(1, avro(SALE, ROW)), framed(2, second), framed(3, b""), b"{}", partition=0)

    def table(columns):
        source = topic.source(columns, format="avro", registry_env="REGISTRY")
        return copy_of(source, key="id")

    lake = lake_for(table(TYPES))
    assert lake.build().passed
    assert lake.rows("SELECT line, reason FROM meta.quarantine ORDER BY line") == [
        (3, "row: has the schema 3, which the registry lacks"),
        (4, "row: has no schema's id"),
    ]
    registry.clear()
    city = lh.Column(str, aliases="place.city")
    lake.declare(table({**TYPES, "city": city}))
    assert not lake.build().outages
    assert lake.rows("SELECT id, city FROM silver.events ORDER BY id") == [
        (1, None),
        (2**40, "Köln"),
    ]


def test_a_registry_that_is_down_rejects_no_message(topic, registry, lake_for):
    lake = lake_for(copy_of(topic.source(TYPES, format="avro", registry_env="REGISTRY")))
    topic.send(framed(1, avro(SALE, ROW)))
    assert "the schema registry in REGISTRY does not answer (503)" in lake.build().outages[0]
    registry["/schemas/ids/1"] = {"schema": json.dumps(SALE)}
    lake.build()
    assert lake.rows("FROM silver.events") == [tuple(ROW.values())]


@pytest.mark.parametrize("is_registered", [False, True])
def test_protobuf(topic, registry, lake_for, tmp_path, is_registered):
    (path := tmp_path / "sale.proto").write_text(PROTO)
    registry["/schemas/ids/1"] = {"schema": PROTO, "schemaType": "PROTOBUF"}

    def encoded(text):
        command = [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            "-I.",
            "--encode=shop.Sale",
            path.name,
        ]
        content = subprocess.run(
            command, input=text.encode(), capture_output=True, check=True
        ).stdout
        return framed(1, b"\2\2" + content) if is_registered else content

    full = encoded('id: 1 kind: USED n: 0 count: 4 at {seconds: 1298944980} tags: ["a", ""]')
    topic.send(full, encoded("id: 2"), full[:-3])
    columns = {"id": int, "kind": str, "n": int, "count": int, "at": TYPES["at"], "tags": list[str]}
    given = {"registry_env": "REGISTRY"} if is_registered else {"schema": path, "message": "Sale"}
    lake = lake_for(copy_of(topic.source(columns, format="protobuf", **given)))
    assert lake.build().passed
    assert lake.rows("FROM silver.events ORDER BY id") == [
        (1, "USED", 0, 4, at(1, 2, 3), ["a", ""]),
        (2, "NEW", None, 0, None, []),
    ]
    assert lake.value("SELECT reason FROM meta.quarantine") == "row: is not valid Protobuf"


CONNECT = [
    {"field": "id", "type": "int32"},
    {
        "field": "price",
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2"},
    },
    {"field": "day", "type": "int32", "name": "io.debezium.time.Date"},
    {"field": "at", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
]
RELAYED = {"id": int, "price": pl.Decimal(20, 2), "day": date, "at": TYPES["at"]}


def envelope(op, lsn, key=None, cents=0, *, has_schema=True):
    price = b64encode(cents.to_bytes(2, signed=True)).decode()
    row = key and {"id": key, "price": price, "day": 15034, "at": 1298944980_000_001}
    images = {"before": {"id": key}, "after": None} if op == "d" else {"before": None, "after": row}
    payload = {**images, "op": op, "source": {"lsn": lsn, "ts_ms": 1298944980_000 + lsn}}
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": CONNECT}]}
    return json.dumps({"schema": schema, "payload": payload} if has_schema else payload)


def test_debeziums_operations_order_decimals_and_times(topic, lake_for):
    lake = lake_for(copy_of(topic.source(RELAYED), key="id", partition_by="day"))
    changes = [("r", 9, 1, 100), ("u", 2, 1, 200), ("u", 3, 1, -1999), ("c", 4, 2), ("d", 5, 2)]
    for change in [*changes, *changes[1:2], ("c", 4, 2)]:  # the connector sends some again
        topic.send(envelope(*change), key=str(change[2]))
        assert lake.build().passed
    moment = datetime(2011, 3, 1, 2, 3, 0, 1, UTC)
    own = 'SELECT id, price, day, "at" FROM silver.events'
    assert lake.rows(own) == [(1, Decimal("-19.99"), date(2011, 3, 1), moment)]
    topic.send(None, key="2")
    topic.send(envelope("t", 6), envelope("c", 7, 3), key="3")
    assert lake.build().passed
    assert lake.rows("SELECT id FROM silver.events") == [(3,)]


def test_a_tombstone_that_is_sent_again_keeps_its_deletes_place(topic, lake_for):
    lake = lake_for(copy_of(topic.source({"id": int}), key="id"))
    sent = {1: [("c", 10), ("d", 20), ("c", 30), ("d", 20)], 2: [("c", 10), ("d", 20), ("c", 10)]}
    for key, changes in sent.items():
        for op, lsn in changes:
            rows = {"before": None, "after": None, "before" if op == "d" else "after": {"id": key}}
            source = {"connector": "postgresql", "lsn": lsn, "ts_ms": 1_299_000_000_000}
            topic.send({"op": op, **rows, "source": source}, *[None] * (op == "d"), key=str(key))
    assert lake.build().passed
    assert lake.rows("FROM silver.events") == [(1,)]


def test_a_debezium_decimal_with_no_scale_is_not_guessed(topic, lake_for):
    lake = lake_for(copy_of(topic.source(RELAYED), key="id"))
    topic.send(envelope("c", 1, 1, 1999, has_schema=False), key="1")
    lake.build()
    assert "decimal.handling.mode" in lake.value("SELECT reason FROM meta.quarantine")


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_an_avro_file_in_landing(lake_for, codec):
    fastavro.writer(stream := BytesIO(), SALE, [ROW | {"id": n} for n in range(3)], codec)
    lake = lake_for(copy_of(lh.Source("bronze.sales", columns=TYPES)))
    lake.land("sales/a.avro", stream.getvalue())
    lake.land("sales/b.avro", stream.getvalue()[:-20])
    lake.build()
    assert lake.rows("FROM silver.sales ORDER BY id") == [
        (n, ROW["price"], ROW["at"]) for n in range(3)
    ]
    errors = [d.error for d in lake.state("bronze.sales").deliveries.values() if d.error]
    assert ["truncated or not Avro" in error for error in errors] == [True]

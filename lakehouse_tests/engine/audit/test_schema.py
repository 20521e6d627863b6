from datetime import date

import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.contracts.compatibility import Field, breaking_changes
from lakehouse.operations.rollback import rollback
from lakehouse_tests.lakes import at, schema
from lakehouse_tests.orders import ORDERS, order, orders, send, totals

TOTALS = "gold.totals"
SILVER = orders(key="id")


def gold(kind=pl.Int32, unit="GBP", value="sum(amount)", name=TOTALS, note=False, **clauses):
    columns = {"total": pa.Column(kind, metadata={"unit": unit})} | ({"note": str} if note else {})
    sql = f"SELECT day, {value} AS total{', NULL::TEXT AS note' * note} FROM {ORDERS} GROUP BY day"
    shape = schema(day=date, **columns, nullable=["note"])
    return totals(name, SILVER, sql, schema=shape, contract=lh.Contract(**clauses))


@pytest.fixture
def lake(lake_for):
    lake = lake_for(gold())
    send(lake, 1, order("a", 1, 5))
    lake.build()
    return lake


INT, LONG, TEXT = (Field(kind, True) for kind in (pl.Int32(), pl.Int64(), pl.String()))
MAYBE = Field(pl.Int32(), False)


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        (None, MAYBE, {"backward", "forward", "full"}),
        (None, INT, {"forward"}),
        (MAYBE, None, {"forward"}),
        (INT, None, set()),
        (INT, LONG, {"backward"}),
        (LONG, INT, {"forward"}),
        (INT, TEXT, set()),
        (INT, MAYBE, {"backward"}),
        (MAYBE, INT, {"forward"}),
        (Field(pl.Decimal(10, 2)), Field(pl.Decimal(12, 3)), {"backward"}),
        (Field(pl.Decimal(10, 2)), Field(pl.Decimal(10, 3)), set()),
        (Field(pl.Decimal(38, 2)), Field(pl.Decimal(38, 37)), set()),
        (Field(pl.Int64()), Field(pl.Float64()), set()),
        (Field(pl.List(pl.Float32())), Field(pl.List(pl.Float64())), {"backward"}),
        (Field(pl.Int32(), unit="GBP"), Field(pl.Int32(), unit="pence"), set()),
        (MAYBE, Field(pl.Int32(), unit="GBP"), {"backward", "forward", "full"}),
    ],
)
def test_which_rules_allow_a_change(old, new, allowed):
    shapes = [{"x": field} if field else {} for field in (old, new)]
    rules = {"backward", "forward", "full"}
    assert {rule for rule in rules if not breaking_changes(*shapes, rule)} == allowed


def test_a_wider_type_and_a_nullable_column_work_in_place(lake):
    lake.declare(gold(pl.Int64, note=True))
    send(lake, 2, order("b", 2, 2**40))

    assert lake.build().passed
    assert lake.rows(f"SELECT total, note FROM {TOTALS} ORDER BY day") == [(5, None), (2**40, None)]
    assert lake.rows(f"SELECT * EXCLUDE day FROM {TOTALS}", release=1) == [(5,)]
    assert pl.read_delta(str(lake.home / "lake/gold/totals"))["total"].sum() == 2**40 + 5
    assert lake.verdict(TOTALS, "compatible").passed


def test_a_changed_unit_is_refused_before_any_write(lake):
    lake.declare(gold(unit="pence", value="sum(amount) * 100"))
    send(lake, 2, order("b", 2))
    before = set((lake.home / "lake").rglob("*"))

    with pytest.raises(lh.LakehouseError, match=r"total was in GBP, and is in pence.*totals_v2"):
        lake.build(force=True)

    assert set((lake.home / "lake").rglob("*")) == before
    assert lake.verdict(TOTALS, "compatible").blocks


def test_a_deprecated_table_keeps_old_queries_working_until_it_is_retired(lake):
    new = gold(unit="pence", value="sum(amount) * 100", name="gold.totals_v2")
    sql = "SELECT day, total // 100 AS total FROM gold.totals_v2"
    contract = lh.Contract(until="2011-03-20")
    lake.declare(totals(TOTALS, new, sql, schema=gold().schema, contract=contract))
    send(lake, 2, order("b", 2, 7))

    lake.now = at(20, 23)
    lake.build()
    assert [lake.value(f"SELECT sum(total) FROM {t}") for t in (TOTALS, new.name)] == [12, 1200]
    assert lake.verdict(TOTALS, "retired").passed

    lake.now = at(21, 2)
    last = lake.build().release
    with pytest.raises(lh.LakehouseError, match=r"kept until 2011-03-20. Query gold.totals_v2"):
        lake.rows(f"SELECT sum(total) FROM {TOTALS} WHERE day = '2011-03-01'")
    assert lake.value(f"SELECT sum(total) FROM {TOTALS}", release=last - 1) == 12
    assert lake.verdict(TOTALS, "retired").failed


def test_a_dictionary_with_an_undescribed_column_fails(lake):
    lake.declare(gold(dictionary=True))
    assert lake.verdict(TOTALS, "dictionary").message == "no description is given of day, total"


def test_a_rollback_of_new_columns_persists(lake):
    lake.declare(gold(note=True))
    lake.build()
    rollback(lake.workspace, 1, "too soon")
    assert lake.build().release is None

    lake.declare(gold(pl.Int64))
    lake.build()
    rollback(lake.workspace, 1, "again")
    send(lake, 2, order("b", 2))
    assert lake.build().passed
    assert lake.rows(f"SELECT total FROM {TOTALS} ORDER BY day") == [(5,), (1,)]

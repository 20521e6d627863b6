from dataclasses import replace
from datetime import date

import pytest

import lakehouse as lh
from lakehouse.examples import retail
from lakehouse.lineage.trace import trace
from lakehouse_tests.lakes import GOLD, SILVER, revenue_of, sale, schema
from lakehouse_tests.orders import ORDERS, order, orders, send, totals


def traced(lake, table, partition, where=None, release=None):
    log = lake.workspace.log
    return trace(log, log.chosen(release), table, partition, where)


def lines(found):
    return {f"{d.delivery}#{d.revision}": d.lines for d in found.deliveries}


@pytest.fixture
def traded(shop):
    shop.declare(*retail.project.tables.values())
    spain = sale("S1", 1, country="Spain")
    shop.deliver(1, sale(1, 1), sale(1, 1), spain, sale(2, 1), sale(3, 1, "-1"), *[sale(4, 1)] * 30)
    shop.deliver(2, sale(5, 2, code="B2"), sale(2, 1, "8"))
    shop.build()
    return shop


def test_a_figure_is_traced_to_exactly_its_lines(traded):
    found = traced(traded, GOLD, "2011-03-01", "country = 'France'")

    assert lines(found) == {"2011-03-01.csv#1": [(2, 3), (7, 36)], "2011-03-02.csv#1": [(3, 3)]}
    assert found.superset_because == []
    assert [(link.table, link.rows) for link in found.chain] == [(GOLD, 1), (SILVER, 33)]
    assert found.chain[0].run_id == traded.value("SELECT run_id FROM meta.releases")
    assert "exactly the lines" in traded.cli("trace", GOLD, "--partition", "2011-03-01").out


def test_a_month_is_narrowed_through_its_formula_and_a_window_is_a_superset(traded):
    month = traced(
        traded, "gold.monthly_revenue", "all", "country = 'Spain' AND month = '2011-03-01'"
    )
    assert lines(month) == {"2011-03-01.csv#1": [(4, 4)]}
    assert month.superset_because == []

    week = traced(traded, "gold.product_demand_7d", "2011-03-05", "stock_code = 'B2'")
    assert lines(week) == {"2011-03-02.csv#1": [(2, 2)]}
    assert week.superset_because == ["gold.product_demand_7d: its SQL filters or joins rows"]


def test_each_release_is_traced_through_the_code_and_bytes_that_it_had(traded):
    traded.deliver(1, sale("S1", 1, "5", country="Spain"))
    traded.build(f"+{SILVER}")
    assert list(lines(traced(traded, GOLD, "2011-03-01", "country = 'Spain'"))) == [
        "2011-03-01.csv#1"
    ]

    traded.declare(revenue_of("-amount"))
    traded.build()
    then, now = (traced(traded, GOLD, "2011-03-01", "country = 'Spain'", n) for n in (1, 3))

    assert lines(then) == {"2011-03-01.csv#1": [(4, 4)]}
    assert lines(now) == {"2011-03-01.csv#2": [(2, 2)]}
    assert "-amount" not in then.chain[0].text
    assert "-amount" in now.chain[0].text


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT day, id, sum(amount) OVER (PARTITION BY day) AS total FROM {ORDERS}",
        f"SELECT day, id, (SELECT sum(amount) FROM {ORDERS} WHERE day = o.day) AS total "
        f"FROM {ORDERS} o",
        f"WITH o AS (FROM {ORDERS}) SELECT day, o.id, sum(p.amount) AS total "
        "FROM o JOIN o p USING (day) GROUP BY ALL",
    ],
)
def test_a_row_that_depends_on_others_never_loses_them(lake_for, sql):
    lake = lake_for(
        totals("gold.t", orders(key="id"), sql, schema=schema(day=date, id=str, total=int))
    )
    send(lake, 1, order("a", 1), order("b", 1))
    lake.build()

    found = traced(lake, "gold.t", "2011-03-01", "id = 'a'")

    assert lines(found) == {"2011-03-01.csv#1": [(2, 3)]}
    assert len(found.superset_because) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gold.revenue"], "has no table gold.revenue"),
        ([GOLD], "Name one with --partition"),
        ([GOLD, "--partition", "2012-01-01"], "It has 2011-03-01 to 2011-03-10"),
        ([GOLD, "--partition", "2011-03-01", "--where", "contry = 1"], "does not fit"),
        ([GOLD, "--partition", "2011-03-01", "--where", "true; DROP TABLE x"], "SQL condition"),
        ([GOLD, "--partition", "2011-03-01", "--where", "lines = 0"], "No row"),
    ],
)
def test_a_question_that_cannot_be_answered(shop, arguments, message):
    shop.trade(1)
    shop.build()
    ran = shop.cli("trace", *arguments)
    assert ran.status == 2
    assert message in ran.err


def test_a_cast_a_macro_or_a_window_over_a_delivery_never_gives_a_false_exact(lake_for):
    running = replace(
        orders(key="id"),
        sql="SELECT placed::DATE AS day, id, placed, "
        "sum(amount) OVER (PARTITION BY _delivery ORDER BY _line) AS amount FROM bronze.orders",
    )
    sql = f"SELECT day, geomean(amount) / 7 AS v FROM {ORDERS} GROUP BY day"
    lake = lake_for(totals("gold.t", running, sql, schema=schema(day=date, v=float)))
    send(lake, 1, order("a", 1), order("b", 2))
    lake.build()

    found = traced(lake, "gold.t", "2011-03-02", "v > 0")

    assert lines(found) == {"2011-03-01.csv#1": [(3, 3)]}
    assert "amount may rest on other lines" in found.incomplete_because[0]


def test_a_delivery_that_only_deletes_was_consumed_too(lake_for):
    lake = lake_for(totals("gold.t", orders(key="id", deleted="deleted")))
    send(lake, 1, order("a", 1), order("b", 1))
    send(lake, 2, order("b", "", deleted=True))
    lake.build()
    lake.cli("pin", "model", "--table", "gold.t")
    assert "model" in lake.cli("consumers", "--delivery", "2011-03-02.csv").out


def test_a_training_set_never_changes_and_can_be_asked_about_both_ways(shop):
    shop.trade(1, 2)
    shop.build()
    lake = shop.home / "lake"
    release = lh.open_release(lake=lake)
    before = release.polars(SILVER)
    release.pin("churn-v1", tables=GOLD, note="first try")
    shop.deliver(2, sale("new", 2))
    shop.trade(3)
    shop.build()
    shop.cli("pin", "report")

    pinned = lh.open_release("churn-v1", lake=lake)
    assert pinned.polars(SILVER).equals(before)
    assert pinned.arrow(SILVER, first="2011-03-02").num_rows == 3

    def asked(*arguments):
        return shop.cli("consumers", "--json", *arguments).json["consumers"]

    assert [d["delivery"] for d in asked("churn-v1")[0]["deliveries"]] == [
        "2011-03-01.csv",
        "2011-03-02.csv",
    ]
    for delivery, names in {
        "01.csv": ["churn-v1", "report"],
        "02.csv#1": ["churn-v1"],
        "03.csv": ["report"],
    }.items():
        assert [each["name"] for each in asked("--delivery", f"2011-03-{delivery}")] == names
    assert "first try" in shop.cli("consumers", "churn-v1").out
    with pytest.raises(lh.LakehouseError, match="Did you mean churn-v1"):
        lh.open_release("churn-v2", lake=lake)


def test_evidence_is_missing_then_given_then_expired(lake_for):
    lake = lake_for(orders(key="id", contract=lh.Contract(evidence=["licence", "label-review"])))
    send(lake, 1, order("a", 1))
    assert lake.build().passed
    assert "no evidence of licence" in lake.verdict(ORDERS, "evidence:licence").message

    lake.cli("attest", "licence", "--table", ORDERS, "--owner", "legal", "--expires", "2012-01-01")
    lake.cli("attest", "label-review", "--release", 1, "--owner", "ml", "--expires", "2099-01-01")
    assert lake.check().passed()

    send(lake, 2, order("b", 2))  # rows that nobody has reviewed
    lake.now = lake.now.replace(day=2)
    lake.build()
    assert lake.verdict(ORDERS, "evidence:licence").message.endswith("2012-01-01. Ask legal")
    assert lake.verdict(ORDERS, "evidence:label-review").blocks
    assert len(lake.cli("attest", "--json").json["evidence"]) == 2
    ran = lake.cli("attest", "licence", "--table", ORDERS)
    assert ran.status == 2
    assert "Evidence needs --owner, --expires" in ran.err

from dataclasses import replace
from datetime import date

import pytest
from msgspec.structs import replace as changed

import lakehouse as lh
from lakehouse.engine.build import apply_change
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.decisions import approve
from lakehouse.tables.partitioning import PartitionKey
from lakehouse_tests.lakes import GOLD, SILVER, at, march, sale, schema
from lakehouse_tests.orders import ORDERS, order, orders, send, totals


def promising(shop, **clauses):
    silver = replace(sales_lines, contract=lh.Contract(**clauses))
    shop.declare(silver, replace(daily_revenue, inputs=[silver], contract=lh.Contract(volume=None)))


def busy(shop, day, lines=20, customer="7"):
    shop.deliver(day, *(sale(f"{day}-{n}", day, customer=customer) for n in range(lines)))


def a_week(shop):
    for day in (1, 2, 3, 4, 6, 7):  # the 5th is a Saturday
        busy(shop, day)


def test_half_a_file_warns_and_is_published(shop):
    a_week(shop)
    busy(shop, 8, lines=10)

    result = shop.build(days=(1, 8))

    assert result.passed
    assert [(r.subject, r.verdict.message) for r in result.warnings if r.partition] == [
        (
            f"{SILVER} 2011-03-08",
            "its 10 rows are 50% below the 20 expected from the weeks before (the limit is 30%)",
        )
    ]
    assert shop.rows(
        f"SELECT right(partition, 1), observed, threshold, passed FROM meta.checks "
        f"WHERE table_name = '{SILVER}' AND check_name = 'volume' ORDER BY ALL"
    ) == [
        *((day, None, 0.3, None) for day in "123"),  # too few days before
        ("4", 0, 0.3, True),
        ("5", None, 0.3, None),  # a day off
        ("6", 0, 0.3, True),
        ("7", 0, 0.3, True),
        ("8", 0.5, 0.3, False),
    ]


def test_as_an_error_volume_holds_and_held_days_leave_the_baseline(shop):
    promising(shop, severity={"volume": "error"})
    for day, lines in {1: 20, 2: 20, 3: 20, 4: 2, 6: 2, 7: 2, 8: 2, 9: 20}.items():
        busy(shop, day, lines)

    assert shop.build(days=(1, 8)).held[SILVER] == march(4, 6, 7, 8)
    assert shop.build(days=(1, 8)).release is None

    for day in (1, 2, 3):  # it was the first days that were wrong
        busy(shop, day, lines=2)
    assert shop.build(days=(1, 8)).held == {}
    assert shop.revenue()[8] == 2


def test_a_day_that_was_built_before_its_week_is_checked_when_that_is(shop):
    promising(shop, severity={"volume": "error"})
    a_week(shop)
    busy(shop, 8, lines=2)
    assert shop.build(days=(8, 8)).passed

    assert shop.build(days=(1, 8)).held[SILVER] == march(8)
    assert shop.build(days=(1, 8)).release is None


def test_a_column_that_stays_null_never_becomes_the_baseline(shop):
    busy(shop, 1)
    for day in range(2, 11):
        busy(shop, day, customer="")
    shop.build()
    assert shop.rows(
        "SELECT list(passed ORDER BY partition) FROM meta.checks WHERE check_name LIKE '%_id'"
    ) == [([True, *[False] * 7, None, None],)]


def test_a_day_that_was_built_early_is_checked_once_it_ends(shop):
    a_week(shop)
    shop.now = at(8, 2)
    shop.build(days=(1, 8))
    assert shop.verdict(SILVER, "volume", 8).message == "its period has not ended"

    shop.now = at(9, 2)  # and its file never came
    result = shop.build(days=(1, 8))

    assert result.rechecked[SILVER] == march(8)
    assert [r.verdict.observed for r in result.warnings if r.verdict.check == "volume"] == [1]
    assert shop.build(days=(1, 8)).release is None


@pytest.mark.parametrize(("limits", "outcome"), [({}, "warning"), ({"customer_id": 0.4}, "failed")])
def test_a_column_gone_null(shop, limits, outcome):
    promising(shop, max_nulls=limits)
    a_week(shop)
    busy(shop, 8, customer="")

    result = shop.build(days=(1, 8))

    assert shop.verdict(SILVER, "null_rate:customer_id", 7).passed
    found = shop.verdict(SILVER, "null_rate:customer_id", 8)
    assert found.outcome == outcome
    assert found.observed == 1
    assert result.passed == (not limits)
    assert (8 in shop.revenue()) == result.passed


def test_a_column_that_is_usually_empty_does_not_warn(shop):
    for day in (1, 2, 3):
        busy(shop, day, customer="")
    assert [r for r in shop.build(days=(1, 3)).warnings if r.partition] == []


def test_cents_for_pounds_do_not_reconcile(shop):
    shop.trade(1)
    shop.build(days=(1, 1))
    assert shop.verdict(GOLD, "reconciled:sum(revenue)", 1).passed

    shop.declare(
        replace(daily_revenue, sql=daily_revenue.sql.replace("(amount)", "(amount) * 100"))
    )
    result = shop.build(days=(1, 1))

    assert result.held_because[GOLD] == {
        "2011-03-01": f"sum(revenue) is 300.000, 9,900% from sum(amount) of {SILVER}, 3.000"
    }
    assert shop.revenue() == {1: 3}


@pytest.mark.parametrize(("lost", "passed"), [(1, True), (2, False)])
def test_totals_may_differ_by_a_thousandth(lake_for, lost, passed):
    sql = f"SELECT day, sum(amount) - {lost} AS total FROM {ORDERS} GROUP BY day"
    contract = lh.Contract(reconcile=lh.Reconcile(ORDERS, {"sum(total)": "sum(amount)"}))
    lake = lake_for(totals("gold.totals", orders(key="id"), sql, contract=contract))
    send(lake, 1, order("a", 1, 1000))
    assert lake.build().passed == passed


@pytest.mark.parametrize("value", ["Infinity", "NaN"])
def test_a_total_that_is_not_finite_does_not_reconcile(lake_for, value):
    sql = f"SELECT day, sum(amount) AS total FROM {ORDERS} GROUP BY day"
    theirs = f"if(max(id) = 'b', '{value}'::DOUBLE, sum(amount))"
    contract = lh.Contract(reconcile=lh.Reconcile(ORDERS, {"sum(total)": theirs}))
    lake = lake_for(totals("gold.totals", orders(key="id"), sql, contract=contract))
    send(lake, 1, order("a", 1, 7), order("b", 2, 5))

    result = lake.build()

    reason = f"sum(total) is 5, and {theirs} of {ORDERS} is {value}. Both must be finite"
    assert result.held_because == {"gold.totals": {"2011-03-02": reason}}
    assert lake.rows("SELECT total FROM gold.totals") == [(7,)]


def test_a_day_that_gold_drops_whole_does_not_reconcile(lake_for):
    sql = f"SELECT day, sum(amount) AS total FROM {ORDERS} WHERE id <> 'b' GROUP BY day"
    contract = lh.Contract(reconcile=lh.Reconcile(ORDERS, {"sum(total)": "sum(orders.amount)"}))
    lake = lake_for(totals("gold.totals", orders(key="id"), sql, contract=contract))
    send(lake, 1, order("a", 1), order("b", 2))
    assert lake.build().held == {"gold.totals": march(2)}


def test_gaps_leave_out_days_off(shop):
    shop.trade(3, 4, 6)
    shop.build()
    assert shop.verdict(SILVER, "gaps").passed

    shop.trade(8)
    shop.build()
    assert shop.verdict(SILVER, "gaps").message.endswith("(1), the latest being 2011-03-07")


def test_a_sequence_that_skips(lake_for):
    lake = lake_for(orders(key="id", contract=lh.Contract(sequence="amount")))
    send(lake, 1, order("a", 1, 7), order("b", 2, 8), order("c", 1, 9))
    lake.build()
    assert lake.verdict(ORDERS, "sequence:amount").passed

    send(lake, 2, order("d", 2, 13))
    (found,) = (r.verdict for r in lake.build().warnings if "sequence" in r.verdict.check)
    assert found.message == "amount skips numbers (3), from 10"


def by_amount(lake_for):
    sql = f"SELECT day, amount AS total FROM {ORDERS}"
    return lake_for(totals("gold.totals", orders(key="id"), sql, key="total"))


def test_a_key_stays_with_the_partition_that_published_it(lake_for):
    lake = by_amount(lake_for)
    send(lake, 3, order("a", 3, 5), order("b", 4, 6))
    assert lake.build().passed

    send(lake, 4, order("c", 1, 5), order("d", 3, 9))
    assert lake.build().held_because["gold.totals"] == {
        "2011-03-01": "1 of its keys are in other partitions too, such as 5 in 2011-03-03"
    }

    send(lake, 5, order("a", 3, 8))
    assert lake.build().passed
    assert lake.rows("SELECT day(day), total FROM gold.totals ORDER BY ALL") == [
        (1, 5), (3, 8), (3, 9), (4, 6),
    ]  # fmt: skip


def test_a_key_cannot_move_out_of_a_partition_that_is_then_held(lake_for):
    lake = by_amount(lake_for)
    send(lake, 1, order("a", 1, 1), order("b", 2, 2))
    lake.build()

    send(lake, 2, order("b", 2, 1), order("c", 3, 2))

    assert lake.build().held == {"gold.totals": march(2, 3)}
    assert lake.value("SELECT count(*) - count(DISTINCT total) FROM gold.totals") == 0


def test_an_orphan_is_held_until_its_dimension_comes(lake_for):
    known = lh.Table(
        "silver.known",
        schema=schema(id=str),
        key="id",
        grain=None,
        inputs=[lh.Source("bronze.known", columns={"id": str})],
        sql="SELECT id FROM bronze.known",
    )
    lake = lake_for(orders(key="id", contract=lh.Contract(references={"id": known})))
    lake.land("known/2011-03-01.csv", "id", "a")
    send(lake, 1, order("a", 1), order("b", 2))

    assert lake.build(f"+{ORDERS}").held_because[ORDERS] == {
        "2011-03-02": "1 of its rows refer by id to a key that silver.known lacks, such as b"
    }
    assert lake.verdict(ORDERS, "references:id", 1).passed
    assert lake.build().release is None

    lake.land("known/2011-03-02.csv", "id", "b")
    assert lake.build().built[ORDERS] == march(2)


def test_a_check_in_sql_sees_one_partition_and_its_inputs(lake_for):
    sql = f"SELECT total FROM gold.totals WHERE total = (SELECT max(amount) FROM {ORDERS});"
    contract = lh.Contract(checks={"several_orders": sql})
    lake = lake_for(totals("gold.totals", orders(key="id"), contract=contract))
    send(lake, 1, order("a", 1, 4), order("b", 1, 5), order("c", 2, 3))

    assert lake.build().held == {"gold.totals": march(2)}
    assert lake.verdict("gold.totals", "sql:several_orders", 1).passed
    assert lake.verdict("gold.totals", "sql:several_orders", 2).samples == ({"total": 3},)


def test_a_comparison_can_be_approved_or_made_a_warning(shop):
    promising(shop, max_nulls={"customer_id": 0})
    shop.trade(1, 2)
    assert shop.build(days=(1, 2)).held[SILVER] == march(1, 2)

    approve(shop.workspace, SILVER, "2011-03-01", "guests only that day")
    assert shop.revenue() == {1: 3}

    promising(shop, max_nulls={"customer_id": 0}, severity={"null_rate": "warning"})
    assert shop.build(days=(1, 2)).passed
    assert shop.revenue() == {1: 3, 2: 3}


def test_rows_are_accounted_for_on_every_load(shop):
    shop.trade(1)
    shop.build()
    assert shop.verdict(SILVER, "rows_accounted_for").passed

    def lose_a_day(release):
        edit = Transaction(release, release.store)
        part = release.table(SILVER).partition(PartitionKey.parse("2011-03-01"))
        edit.put(SILVER, [changed(part, published=changed(part.published, files=()))])
        return Change(tables=edit.tables)

    result, _ = apply_change(shop.workspace, lose_a_day, shop.scope())
    found = {r.verdict.check: r.verdict for r in result.warnings}
    assert found["rows_accounted_for"].blocks
    assert found["rows_accounted_for"].observed == 3


@pytest.mark.parametrize(
    ("clauses", "message"),
    [
        ({"max_nulls": {"totl": 0.1}}, "no column totl. Did you mean total?"),
        ({"sequence": "day"}, "the sequence day .*integer"),
        ({"severity": {"volum": "error"}}, "Did you mean volume?"),
        ({"severity": {"sound_deliveries": "warning"}}, "always an error"),
        ({"references": {"total": ORDERS}}, "another type"),
        ({"references": {("day", "total"): ORDERS}}, "must match the key"),
        ({"references": {"total": "silver.absent"}}, "is not in the project"),
        ({"checks": {"odd": "SELECT nothing FROM gold.totals"}}, "the check odd cannot run"),
        (
            {"reconcile": lh.Reconcile("bronze.orders", {"count(*)": "count(*)"})},
            "bronze.orders .*input to reconcile with",
        ),
        ({"reconcile": lh.Reconcile(ORDERS, {"total": "sum(amount)"})}, "must be a number"),
        ({"reconcile": lh.Reconcile(ORDERS, {"sum(total)": "sum(x)"})}, "cannot be worked out"),
        ({"severity": {"sql:absent": "error"}}, "no check sql:absent"),
        ({"sequence": ["total"]}, "one column"),
        ({"freshness": "soon"}, "'soon' .*duration"),
        ({"volume": 30}, "volume=30 .*share"),
        ({"latency": "2h"}, "lh.Latency"),
        ({"until": date.fromisoformat}, "until=.*Write it as YYYY-MM-DD"),
    ],
)
def test_a_contract_that_cannot_work_is_refused(lake_for, clauses, message):
    with pytest.raises(lh.LakehouseError, match=message):
        lake_for(totals("gold.totals", orders(key="id"), contract=lh.Contract(**clauses))).plan()

from dataclasses import replace
from datetime import date

import pytest

import lakehouse as lh
from lakehouse.examples.retail.gold import purchase_features
from lakehouse.examples.retail.silver import customers, sales_lines
from lakehouse_tests.orders import ORDERS, SOURCE, orders, totals

MARCH = {"start": "2011-03-01", "end": "2011-03-10", "timezone": "Europe/London"}
PROJECT = lh.Project([totals("gold.totals", orders(key="id"))], **MARCH)


def test_a_sources_rows_are_typed_deduplicated_and_validated():
    rows = [
        {"id": "a", "placed": "2011-03-01 09:00", "amount": 1},
        {"id": "a", "placed": "2011-03-02 09:00", "amount": 2},
        {"id": "b", "placed": "2011-03-03 09:00", "amount": "many"},
    ]

    tried = lh.trial(PROJECT, ORDERS, {SOURCE: rows})

    assert tried.rows.select("day", "amount").rows() == [(date(2011, 3, 2), 2)]
    assert tried.quarantine.select("line", "reason").rows() == [(3, "amount: is not a number")]
    assert list(tried.held) == ["2011-03-03"]
    assert tried.verdicts.filter(check="schema")["passed"].to_list() == [True, False]


@pytest.mark.parametrize(
    "where",
    [
        {"files": "*.csv", "encoding": "utf-16"},
        {"records": "data.items"},
        {"database": lh.Database(url_env="UNSET", table="orders", cursor="version", overlap=0)},
    ],
)
def test_a_source_is_tried_wherever_its_rows_would_come_from(where):
    table = replace(orders(key="id"), inputs=[replace(SOURCE, **where)])
    rows = [{"id": "a", "placed": "2011-03-01 09:00", "amount": 4}]
    tried = lh.trial(lh.Project([table], **MARCH), table, {"bronze.orders": rows})
    assert tried.rows["amount"].to_list() == [4]


def test_a_variant_is_tried_and_not_its_namesake():
    doubled = f"SELECT day, 2 * sum(amount) AS total FROM {ORDERS} GROUP BY day"
    variant = replace(PROJECT.tables["gold.totals"], sql=doubled)
    tried = lh.trial(PROJECT, variant, {ORDERS: [{"day": "2011-03-01", "amount": 4}]})
    assert tried.rows["total"].to_list() == [8]


def test_a_point_in_time_join_is_tried_without_its_upstream():
    line = {"day": "2011-03-02", "customer_id": 7, "amount": "1.5", "is_cancellation": False}
    tried = lh.trial(
        lh.Project([purchase_features], **MARCH),
        purchase_features,
        {
            sales_lines: [
                line | {"invoice_no": h, "invoiced_at": f"2011-03-02 {h}:00"} for h in ("09", "11")
            ],
            customers: [{"customer_id": 7, "segment": "trade", "known_from": "2011-03-02 10:00"}],
        },
    )
    assert tried.rows["segment"].to_list() == [None, "trade"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"silver.order": []}, "Did you mean silver.orders"),
        ({ORDERS: [{"day": "2011-03-01", "amont": 1}]}, "Did you mean amount"),
        ({ORDERS: [{"day": "2011-03-01", "amount": "x"}]}, "cannot hold"),
        ({ORDERS: [{"day": "2012-03-01"}]}, "outside the calendar"),
    ],
)
def test_rows_that_do_not_fit_are_refused(inputs, message):
    with pytest.raises(lh.LakehouseError, match=message):
        lh.trial(PROJECT, "gold.totals", inputs)

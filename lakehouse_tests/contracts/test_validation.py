"""Quarantine, held days and the check history."""

import json
from dataclasses import replace
from datetime import date

import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.examples.retail.silver import sales_lines
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, march, sale, schema

GOOD = [sale(n, 2) for n in range(19)]


def from_sales(sql, name="gold.t", key=(), **columns):
    checks = columns.pop("checks", [])
    declared = schema(day=date, **columns)
    declared.checks = checks
    return lh.Table(name, schema=declared, inputs=[sales_lines], sql=sql, key=key)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (sale("", 2), "invoice_no: is empty"),
        (sale(99, 2, code=""), "stock_code: is empty"),
        (sale(99, 2, country=" "), "country: is empty"),
        (sale(99, 2, quantity=0), "quantity: fails not_equal_to(0)"),
        (sale(99, 2, quantity=1.9), "Quantity: is not a whole number"),
        (sale(99, 2, "-0.001"), "unit_price: fails greater_than_or_equal_to(0)"),
        (sale(99, 2, "1.0005"), "UnitPrice: has more than 3 decimal places"),
        (sale(99, 2, "99999999", quantity=10**10), "amount: is too large"),
        (sale(99, "2011-02-30 10:00:00"), "InvoiceDate: is not a"),
        (sale(99, 2) + ",extra", "row: has 9 cells, not 8"),
    ],
)
def test_a_bad_row_is_quarantined_and_the_other_rows_are_kept(shop, line, reason):
    shop.deliver(2, *GOOD[:5], line, *GOOD[5:])

    assert shop.build().passed  # exactly 5% is within the limit
    ((delivery, number, why),) = shop.quarantine()
    assert delivery == "2011-03-02.csv"
    assert number == 7
    assert reason in why
    assert shop.revenue() == {2: 19}


def test_quarantine_keeps_the_raw_values(shop):
    shop.deliver(2, *GOOD, sale(99, 2, "-1.50"))
    shop.build()
    assert json.loads(shop.value("SELECT raw FROM meta.quarantine"))["UnitPrice"] == "-1.50"


def test_an_invalid_day_is_held_with_its_old_rows_until_it_is_fixed(shop):
    shop.trade(1, 2)
    shop.build()
    shop.spoil(2)
    shop.trade(3)

    result = shop.build()

    assert result.held == {SILVER: march(2), GOLD: march(2)}
    assert result.built == {BRONZE: march(2, 3), SILVER: march(3), GOLD: march(3)}
    assert shop.revenue() == {1: 3, 2: 3, 3: 3}
    (failed,) = result.failed
    assert failed.verdict.counts == {"unit_price: fails greater_than_or_equal_to(0)": 1}
    assert failed.verdict.samples[0]["line"] == 2

    again = shop.build()
    assert again.release is None
    assert again.held == result.held
    assert not again.passed
    assert shop.build(days=(3, 4)).passed

    shop.trade(2)
    assert shop.build().passed
    assert shop.revenue() == {1: 3, 2: 3, 3: 3}
    assert shop.quarantine() == []
    assert shop.plan() == {}


def test_a_day_that_was_never_good_shows_no_rows(shop):
    shop.spoil(2)
    assert shop.build().held == {SILVER: march(2), GOLD: march(2)}
    assert shop.value(f"SELECT count(*) FROM {SILVER}") == 0


def test_rows_with_no_time_count_against_their_delivery(shop):
    shop.deliver(5, *GOOD[:9], sale(98, 3), sale(99, "yesterday"))
    result = shop.build()
    assert result.held[SILVER] == march(2, 3)
    assert "9.1% of the rows of 2011-03-05.csv have no readable time" in result.problems[0]

    shop.deliver(6, sale(99, 3))  # a valid version of that invoice
    assert shop.build().passed
    assert shop.revenue() == {2: 9, 3: 2}
    assert shop.quarantine() == []


def test_a_delivery_with_no_time_at_all_holds_the_day_it_arrived(shop):
    shop.deliver(5, sale(1, "soon"))
    assert shop.build().held[SILVER] == march(5)


def test_one_broken_row_in_gold_holds_its_day(shop):
    shop.trade(1)
    shop.deliver(2, *GOOD, *(sale(n, 2) for n in range(20, 60)), sale(99, 2, "500"))
    sql = f"SELECT day, amount::DOUBLE AS amount FROM {SILVER}"
    shop.declare(from_sales(sql, amount=pa.Column(float, pa.Check.lt(100))))

    assert shop.build().held == {"gold.t": march(2)}
    assert shop.quarantine() == []


def test_silver_built_from_silver_quarantines_too(shop):
    shop.deliver(2, *GOOD, sale(99, 2, quantity=500))
    sql = f"SELECT day, quantity FROM {SILVER}"
    shop.declare(from_sales(sql, "silver.t", quantity=pa.Column(int, pa.Check.lt(100))))

    assert shop.build().passed
    assert shop.rows("SELECT table_name, reason, raw->>'quantity' FROM meta.quarantine") == [
        ("silver.t", "quantity: fails less_than(100)", "500")
    ]


def test_a_repeated_key_holds_its_day(shop):
    shop.deliver(1, sale(1, 1))
    shop.trade(2)
    shop.declare(
        from_sales(f"SELECT day, country FROM {SILVER}", key=["day", "country"], country=str)
    )

    (failed,) = shop.build().failed
    assert failed.partition == "2011-03-02"
    assert failed.verdict.counts == {"day, country: is not unique": 3}


def test_infinity_does_not_pass_for_a_number(shop):
    shop.trade(1)
    shop.declare(
        from_sales(f"SELECT day, 1 / 0 AS x FROM {SILVER}", x=pa.Column(float, pa.Check.ge(0)))
    )
    assert "x: is not a finite number" in shop.build().problems[0]


def test_a_check_on_a_total_runs_day_by_day(shop):
    shop.deliver(1, sale(1, 1))
    shop.deliver(2, sale(2, 2))
    shop.trade(3)
    few = pa.Check(lambda data: data.lazyframe.select(pl.len() <= 1), name="one_row")
    shop.declare(from_sales(f"SELECT day FROM {SILVER}", checks=[few]))

    assert shop.build().held == {"gold.t": march(3)}


def test_a_warning_holds_nothing_and_fails_only_a_strict_check(shop):
    shop.trade(1)
    large = pa.Column(int, pa.Check.gt(1, raise_warning=True))
    shop.declare(from_sales(f"SELECT day, quantity FROM {SILVER}", quantity=large))

    assert shop.build().passed
    assert shop.check().passed()
    assert not shop.check().passed(strict=True)


def test_pandera_cannot_be_switched_off(shop):
    shop.spoil(2)
    ran = shop.run("lakehouse", "build", "--select", f"+{GOLD}", PANDERA_VALIDATION_ENABLED="False")
    assert ran.status == 1
    assert f"{SILVER} 2011-03-02 is held: 1 of 3 rows are invalid" in ran.out
    assert shop.quarantine() == [
        ("2011-03-02.csv", 2, "unit_price: fails greater_than_or_equal_to(0)")
    ]
    assert shop.revenue() == {}


def test_a_query_that_fails_on_one_day_holds_that_day_alone(shop):
    shop.deliver(1, sale(1, 1))
    shop.deliver(7, sale("C7", 7))
    shop.declare(from_sales(f"SELECT day, invoice_no::INT AS n FROM {SILVER}", n=int))

    result = shop.build()

    assert result.held == {"gold.t": march(7)}
    assert "Could not convert string 'C7'" in result.problems[0]
    assert shop.rows("SELECT n FROM gold.t") == [(1,)]


def test_sql_may_give_rows_for_another_day_and_a_function_is_held(shop):
    shop.trade(4)
    table = from_sales(f"SELECT DISTINCT day + 1 AS day FROM {SILVER}")
    shop.declare(table)
    shop.build()
    assert shop.rows("FROM gold.t") == [(date(2011, 3, 5),)]

    shop.declare(
        replace(table, sql=None, polars=lambda rows: rows.select(pl.col("day").dt.offset_by("1d")))
    )
    assert "gives rows for another (2011-03-05)" in shop.build().problems[0]


def test_every_verdict_is_in_the_history(shop):
    shop.spoil(2)
    shop.build()
    shop.trade(2)
    shop.build()
    shop.check(SILVER, days=(2, 2))

    history = shop.rows(f"""
        SELECT release, contract, round(observed, 2), threshold, passed FROM meta.checks
        WHERE table_name = '{SILVER}' AND partition = '2011-03-02' AND check_name = 'schema'
        ORDER BY release
    """)
    assert history == [(1, "schema", 0.33, 0.05, False), *[(2, "schema", 0, 0.05, True)] * 2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda rows: rows.with_columns(-pl.col("unit_price")),
            "3 published rows break the schema",
        ),
        (lambda rows: rows.head(2), "its rows were altered"),
        (None, "cannot be read"),
    ],
)
@pytest.mark.usefixtures("file_each")
def test_check_reads_the_published_files_and_builds_nothing(shop, damage, message):
    shop.trade(1, 2)
    shop.build()
    shop.trade(3)
    assert shop.check().passed()
    path = shop.home / "lake" / shop.files(SILVER)["2011-03-02"][0].path
    if damage:
        damage(pl.read_parquet(path.read_bytes())).write_parquet(path)
    else:
        path.unlink()

    report = shop.check()

    problem = report.problems[0]
    assert problem.startswith(f"{SILVER} 2011-03-02")
    assert message in problem
    assert not report.passed()
    assert shop.workspace.log.latest_number() == 1
    shop.build(SILVER, days=(2, 2), force=True)
    assert shop.check().passed()


def test_a_users_check_sees_one_partition_at_a_time_and_may_raise(shop):
    shop.deliver(1, sale(1, 1, quantity=1), sale(2, 1, quantity=1))
    shop.deliver(2, sale(3, 2, quantity=90))
    shop.deliver(3, sale("x", 3))
    usual = pa.Check(lambda d: d.lazyframe.select(pl.col("quantity") <= 3 * pl.median("quantity")))
    numeric = pa.Check(lambda text: int(text) > 0, element_wise=True, name="numeric")
    columns = {"quantity": pa.Column(int, usual), "invoice_no": pa.Column(str, numeric)}
    shop.declare(from_sales(f"SELECT day, quantity, invoice_no FROM {SILVER}", **columns))

    result = shop.build()

    assert result.held == {"gold.t": march(3)}
    assert "its check numeric raises" in result.problems[0]

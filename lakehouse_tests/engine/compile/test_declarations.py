"""Mistakes that are refused when a project loads, each with its table and its fix."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError
from lakehouse.examples.retail.bronze import sales
from lakehouse.examples.retail.silver import sales_lines
from lakehouse_tests.lakes import SILVER, schema


@pytest.fixture
def refusal(lake_for):
    def load(**declaration):
        declaration = {"schema": schema(day=date, n=int), "inputs": [sales_lines], **declaration}
        with pytest.raises(DeclarationError) as raised:
            lake_for(lh.Table("gold.t", **declaration)).workspace.tables.check()
        assert str(raised.value).startswith("gold.t: ")
        assert "\n" not in str(raised.value)
        return str(raised.value)

    return load


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (
            "SELECT day, 1 AS n FROM silver.other",
            "reads silver.other, which is not one of its inputs. Add it",
        ),
        ("SELECT day, 1 AS n FROM sales_lines", "Write silver.sales_lines."),
        ("SELECT DATE '2011-03-01' AS day, 1 AS n", "never reads the input silver.sales_lines"),
        (f"SELECT day, n FROM {SILVER}, read_csv('x.csv')", "read_csv(), an undeclared input"),
        (f"SELECT day, quantiy AS n FROM {SILVER}", '"quantiy" not found'),
        (f"SELECT day FROM {SILVER}", "a column n that its query does not give"),
        (
            f"SELECT day, country AS n FROM {SILVER}",
            "gives n as String, which does not fit the schema's Int64. Cast it",
        ),
        (f"SELECT day, amount AS n FROM {SILVER}", "gives n as Decimal(18, 3)"),
        (f"SELECT day, avg(quantity) AS n FROM {SILVER} GROUP BY day", "gives n as Float64"),
        (f"SELECT invoiced_at AS day, 1 AS n FROM {SILVER}", "gives day as Datetime"),
        (f"SELECT day, ( FROM {SILVER}", "does not parse (line 1"),
        (f"DELETE FROM {SILVER}", "must be one SELECT"),
        (f"SELECT day, $rate AS n FROM {SILVER}", "uses $rate. Give it a value in params"),
        (
            f"SELECT day, year(now()) AS n FROM {SILVER}",
            "uses now, so a rebuild would give other rows",
        ),
        (f"SELECT day, current_date - day AS n FROM {SILVER}", "uses current_date"),
        (f"SELECT day, 1 AS n FROM {SILVER} WHERE random() < 0.5", "uses random()"),
        (f"SELECT day, 1 AS n FROM {SILVER} USING SAMPLE 10%", "a sample is random"),
    ],
)
def test_sql_that_cannot_work(refusal, sql, message):
    assert message in refusal(sql=sql)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (
            "SELECT InvoiceDate::DATE AS day, count(*) AS n FROM bronze.sales GROUP BY 1",
            "uses GROUP BY",
        ),
        ("SELECT DISTINCT InvoiceDate::DATE AS day, 1 AS n FROM bronze.sales", "declare a key"),
        (
            "SELECT InvoiceDate::DATE AS day, row_number() OVER () AS n FROM bronze.sales",
            "Add _delivery",
        ),
    ],
)
def test_a_table_that_reads_a_source_goes_row_by_row(refusal, sql, message):
    assert message in refusal(sql=sql, inputs=[sales])


def with_clock(lines):
    return lines.select("day", n=datetime.now(UTC).year)


def with_chance(lines):
    return lines.select("day", n=random.randint(1, 6))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda lines: lines.select("day", n="quantiy"), 'unable to find column "quantiy"'),
        (lambda lines: lines.select("day", n="country"), "gives n as String"),
        (lambda lines: 5, "returns int, not a Polars frame"),
        (lambda: None, "takes 0 positional arguments"),
        (with_clock, "calls now()"),
        (with_chance, "calls randint()"),
    ],
)
def test_a_function_that_cannot_work(refusal, function, message):
    assert message in refusal(polars=function)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"key": ["dya"]}, "key names no column dya"),
        ({"partition_by": "n"}, "partition_by needs a date or a time, but n is Int64"),
        ({"grain": "month"}, "partition_by names no column month"),
        ({"grain": "hour", "partition_by": "day"}, "needs a time"),
        ({"grain": "decade"}, "'decade' is not a valid grain. Use 'hour', 'day', 'week', "),
        ({"schema": dict}, "from pandera.polars"),
        ({"schema": schema(day=date, n=pl.Duration)}, "the lake cannot hold"),
        ({"polars": print}, "sql= or as polars=, and not both"),
        ({"version": "n"}, "Set it on the table that reads bronze"),
        ({"inputs": [sales, lh.to_date(sales_lines)]}, "has no window on silver.sales_lines"),
        ({"contract": lh.Contract(max_invalid=0.1)}, "gold allows no invalid rows"),
        ({"inputs": ["silver.sales_line"]}, "its input silver.sales_line is not in the project"),
    ],
)
def test_arguments_that_cannot_work(refusal, declaration, message):
    assert message in refusal(sql=f"SELECT day, 1 AS n FROM {SILVER}", **declaration)


def test_a_cycle_is_shown_with_its_path():
    def table(name, reads):
        return lh.Table(name, schema=schema(day=date), inputs=[reads], sql=f"FROM {reads}")

    tables = [table("gold.a", "gold.c"), table("gold.b", "gold.a"), table("gold.c", "gold.b")]
    with pytest.raises(DeclarationError, match=r"gold.a -> gold.b -> gold.c -> gold.a. Remove one"):
        lh.Project(tables, start="2011-03-01")


def test_a_bare_decimal_keeps_the_places_that_its_query_gives(shop):
    class Revenue(pa.DataFrameModel):
        day: date
        revenue: Decimal = pa.Field(ge=0)

    sql = f"SELECT day, sum(amount) AS revenue FROM {SILVER} GROUP BY ALL"
    shop.declare(lh.Table("gold.t", schema=Revenue, inputs=[sales_lines], sql=sql))
    shop.deliver(1, "1,A,,1,2011-03-01 10:00,0.125,,France")
    shop.build()

    assert shop.value("SELECT revenue FROM gold.t") == Decimal("0.125")


def test_rows_keep_their_origin_through_ctes_and_subqueries(lake_for):
    sql = """
        WITH doubled AS (SELECT InvoiceDate AS t, Quantity * 2 AS n FROM (FROM bronze.sales))
        SELECT t::DATE AS day, n FROM doubled WHERE n NOT IN (SELECT 4)
    """
    positive = schema(day=date, n=pa.Column(int, pa.Check.gt(0)))
    contract = lh.Contract(max_invalid=1)
    lake = lake_for(
        lh.Table("silver.t", schema=positive, inputs=[sales], sql=sql, contract=contract)
    )
    lake.land(
        "sales/a.csv",
        ",".join(sales.columns),
        *(f"1,A,,{n},2011-03-01 10:00,1,,F" for n in (1, 2, -3)),
    )
    lake.build()

    assert lake.rows("SELECT n FROM silver.t") == [(2,)]
    assert lake.rows("SELECT line FROM meta.quarantine") == [(4,)]

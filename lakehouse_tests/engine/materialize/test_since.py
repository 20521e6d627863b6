"""A table whose query changes from a date keeps each partition with its own."""

from pathlib import Path

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError
from lakehouse_tests.lakes import march
from lakehouse_tests.orders import SOURCE, order, orders, send

TAXED = "SELECT day, sum(amount) * {} AS total FROM silver.orders GROUP BY day"
IN_SILVER = "SELECT placed::DATE AS day, id, amount * {} AS total FROM bronze.orders"


def doubling(rows):
    return rows.group_by("day").agg(total=pl.sum("amount") * 2)


def tripling(rows):
    return rows.group_by("day").agg(total=pl.sum("amount") * 3)


def declared(kind, since=None):
    silver = orders(key="id")
    if kind == "polars":
        later = {since: tripling} if since else {}
        return [lh.Table("gold.taxed", inputs=[silver], polars=doubling, since=later)]
    name, sql = ("gold.taxed", TAXED) if kind == "derived" else ("silver.taxed", IN_SILVER)
    later = {since: sql.format(3)} if since else {}
    return [
        silver,
        lh.Table(name, sql=sql.format(2), since=later, key="id" if kind == "merged" else ()),
    ]


@pytest.mark.parametrize("kind", ["derived", "merged", "polars"])
def test_each_partition_has_the_query_of_its_date(lake_for, kind):
    lake, name = lake_for(*declared(kind), end="2011-03-04"), declared(kind)[-1].name

    def totals():
        return dict(lake.rows(f"SELECT day(day), sum(total) FROM {name} GROUP BY 1"))

    send(lake, 4, *(order(day, day, 10) for day in (1, 2, 3, 4)))
    lake.build()
    lake.declare(*declared(kind, "2011-03-03"))
    assert lake.plan() == lake.build().built == {name: march(3, 4)}
    assert totals() == {1: 20, 2: 20, 3: 30, 4: 30}

    send(lake, 5, order("late", 2, 1), order("later", 3, 1), order(4, 1, 10))
    lake.build()
    assert totals() == {1: 40, 2: 22, 3: 33}
    assert lake.cli_of_project("verify", "--all").status == 0

    lake.declare(*declared(kind, "2011-03-02"))
    assert lake.build().built == {name: march(2)}
    assert totals() == {1: 40, 2: 33, 3: 33}


def test_a_later_query_may_read_other_tables_and_further_back(lake_for):
    rates = lh.Source("bronze.rates", columns={"rate": int})
    later = """
        SELECT day, sum(total) OVER (ORDER BY day RANGE INTERVAL 1 DAY PRECEDING) * rate AS total
        FROM (SELECT day, sum(amount) AS total FROM silver.orders GROUP BY 1), silver.rates
    """
    taxed = lh.Table("gold.taxed", sql=TAXED.format(1), since={"2011-03-03": later})
    rate = lh.Table("silver.rates", sql="SELECT rate FROM bronze.rates")
    lake = lake_for(orders(key="id"), rates, rate, taxed, end="2011-03-04")
    send(lake, 4, *(order(day, day, day) for day in (1, 2, 3, 4)))
    lake.land("rates/2011-03-01.csv", "rate", "10")
    lake.build()
    lake.land("rates/2011-03-01.csv", "rate", "100")
    assert lake.build().built["gold.taxed"] == march(3, 4)
    send(lake, 5, order("late", 2, 1))
    assert lake.build().built["gold.taxed"] == march(2, 3)
    assert lake.rows("SELECT total FROM gold.taxed ORDER BY day") == [(1,), (3,), (600,), (700,)]
    assert "silver.rates.rate" in lake.cli_of_project("lineage", "gold.taxed.total").out


def test_a_folder_dates_a_query_by_its_name_and_each_is_reproduced_and_traced(lake_for):
    files = {
        "lakehouse.yaml": "start: 2011-03-01\nend: 2011-03-10\n",
        "bronze/orders.yaml": "columns: {id: text, placed: timestamp, amount: integer}\n",
        "silver/orders.sql": "SELECT placed::DATE AS day, id, amount FROM bronze.orders",
        "gold/taxed.sql": TAXED.format(2),
        "gold/taxed.2011-03-02.sql": TAXED.format(3),
    }
    for name, text in files.items():
        Path("shop", name).parent.mkdir(parents=True, exist_ok=True)
        Path("shop", name).write_text(text)
    lake = lake_for(SOURCE)
    send(lake, 2, order("a", 1, 10), order("b", 2, 10))

    def run(*words):
        ran = lake.cli(*words, "--json", LAKEHOUSE_PROJECT="shop")
        assert ran.status == 0, ran.out + ran.err
        return ran.json

    run("build")
    assert run("query", "SELECT total FROM gold.taxed ORDER BY day") == [
        {"total": 20},
        {"total": 30},
    ]
    assert run("reproduce", "gold.taxed", "--all")["passed"]
    for day, factor in zip(march(1, 2), (2, 3), strict=True):
        assert run("trace", "gold.taxed", "--partition", day)["chain"][0]["text"] == TAXED.format(
            factor
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": {"soon": TAXED.format(3)}}, "not a valid date"),
        ({"since": {"2011-03-02": tripling}}, "each first day to SQL"),
        ({"since": {"2011-03-02": TAXED.format(1.5)}}, "give total as .* and from 2011-03-02 as"),
        (
            {"since": {"2011-03-02": TAXED.format("3 AS net, sum(amount)")}},
            "only some of its queries give net",
        ),
        ({"since": {"2011-03-02": TAXED.format("tax")}}, "from 2011-03-02, its query cannot run"),
        ({"since": {"2011-03-02": TAXED.format(3)}, "grain": None}, "needs partitions"),
        (
            {"since": {"2011-03-02": TAXED.format(3)}, "grain": "month", "partition_by": "day"},
            "inside the month from 2011-03-01",
        ),
    ],
)
def test_queries_that_cannot_share_a_table_are_refused(lake_for, options, message):
    with pytest.raises(DeclarationError, match=message):
        lake_for(
            orders(), lh.Table("gold.taxed", sql=TAXED.format(2), **options)
        ).workspace.tables.check()

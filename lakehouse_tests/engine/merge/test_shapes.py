"""Tables that unnest a source, read several as one, or join a lookup."""

import json
import shlex
from collections import Counter
from datetime import date
from random import Random

import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.engine.audit.accounts import account
from lakehouse.errors import DeclarationError
from lakehouse.lineage.trace import trace
from lakehouse.operations.rollback import rollback
from lakehouse_tests.lakes import Lake

ITEM = {"sku": str, "n": int}
COLUMNS = {"id": int, "day": date, "items": list[ITEM]}
WEB, TILL = (lh.Source(f"bronze.{name}", columns=COLUMNS) for name in ("web", "till"))
PRICES = [
    lh.Source("bronze.prices", columns={"sku": str, "price": int}),
    lh.Table("silver.prices", sql="FROM bronze.prices", key="sku"),
]
LENIENT = lh.Contract(max_invalid=1, volume=None)
UNNESTING = [
    "SELECT day, id, item.sku, item.n FROM bronze.web, unnest(items) AS t(item)",
    "SELECT day, id, unnest(items, recursive := true) FROM bronze.web",
    "SELECT day, id, i.* FROM (SELECT day, id, unnest(items) AS i FROM bronze.web)",
    "SELECT day, id, i.sku, i.n FROM bronze.web AS w, LATERAL (SELECT unnest(w.items) AS i)",
]
EVERYTHING = """
    WITH orders AS (FROM bronze.web UNION ALL BY NAME FROM bronze.till)
    SELECT day, id, item.sku, item.n, item.n * price AS amount
    FROM orders CROSS JOIN unnest(items) AS t(item) LEFT JOIN silver.prices AS p ON p.sku = item.sku
"""


def order(id, day, *items):
    lines = [{"sku": sku, "n": n} for sku, n in items]
    return json.dumps({"id": id, "day": f"2011-03-{day:02d}", "items": lines})


def lines(sql, **options):
    positive = pa.DataFrameSchema({"n": pa.Column(checks=pa.Check.gt(0))})
    defaults = {"schema": positive, "group": "id", "contract": LENIENT}
    return lh.Table("silver.lines", sql=sql, **defaults | options)


def published(lake):
    return Counter(lake.delta("silver.lines").with_columns(pl.col("day").dt.day()).rows())


def accounted(lake):
    release = lake.workspace.published_release()
    found = account(
        lake.workspace.tables["silver.lines"], release, lake.workspace.calendar(release)
    )
    assert found.unaccounted == 0
    return found


@pytest.mark.parametrize("sql", UNNESTING)
def test_a_corrected_order_replaces_all_its_lines(lake_for, sql):
    lake = lake_for(WEB, lines(sql))
    first = order(1, 1, ("a", 1), ("b", 2)), order(2, 1, ("a", 3)), order(3, 1, ("c", 1), ("c", 1))
    lake.land("web/2011-03-01.jsonl", *first)
    lake.build()
    lake.land(
        "web/2011-03-04.jsonl",
        order(1, 2, ("x", 9)),
        order(1, 2, ("b", 5), ("d", -1)),
        order(2, 1),
    )
    assert lake.build().passed

    assert published(lake) == {(2, 1, "b", 5): 1, (1, 3, "c", 1): 2}
    assert lake.rows("SELECT delivery, line FROM meta.quarantine") == [("2011-03-04.jsonl", 2)]
    found = accounted(lake)
    assert (found.delivered, found.unnested, found.superseded, found.deletes) == (6, 3, 4, 1)


def test_a_list_that_cannot_be_read_leaves_the_earlier_lines(lake_for):
    lake = lake_for(WEB, lines(UNNESTING[0]))
    lake.land("web/2011-03-01.jsonl", order(1, 1, ("a", 1)))
    lake.land("web/2011-03-02.jsonl", order(1, 1, ("a", 2), ("b", "two")))
    lake.build()

    assert published(lake) == {(1, 1, "a", 1): 1}
    assert "items: has [].n, which is not" in lake.value("SELECT reason FROM meta.quarantine")


def test_an_order_that_the_query_filters_out_replaces_nothing(lake_for):
    lake = lake_for(WEB, lines(f"{UNNESTING[0]} WHERE day < '2011-03-02'"))
    lake.land("web/2011-03-01.jsonl", order(1, 1, ("a", 1)), order(1, 2))
    lake.build()

    assert published(lake) == {(1, 1, "a", 1): 1}
    assert accounted(lake).filtered == 1


ITEMS = "bronze.web, unnest(items) AS t(item)"


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT day, id, item.* FROM {ITEMS} WHERE item.n < $most AND id != day(day)",
        f"""SELECT day, * EXCLUDE (day, items, item), item.* FROM {ITEMS}
        WHERE item.n < 9 AND id != day(day)""",
        f"SELECT day, id, item.* FROM {ITEMS} WHERE id != day(day) QUALIFY max(item.n) OVER "
        "(PARTITION BY _delivery, _line) < 9",
        """SELECT day, id, sku, item.n FROM bronze.web CROSS JOIN unnest(items) AS t(item)
        JOIN silver.prices ON sku = item.sku WHERE id != day(day)""",
        f"""SELECT day, id, item.* FROM {ITEMS}, silver.prices
        WHERE sku = item.sku AND id != day(day)""",
        """FROM (SELECT day, id, unnest(items, recursive := true) FROM bronze.web)
        SEMI JOIN silver.prices USING (sku) WHERE id != day(day)""",
        """SELECT day, id, items[i].sku AS sku, items[i].n AS n
        FROM bronze.web, generate_series(1, len(items)) AS t(i) WHERE n < 9 AND id != day(day)""",
        """WITH l(i, d) AS (SELECT unnest(items), day, id FROM bronze.web)
        SELECT d AS day, id, i.* FROM l WHERE i.n < 9 AND id != day(d)""",
        """SELECT day, id, items.* FROM (SELECT * REPLACE (unnest(items) AS items) FROM bronze.web)
        WHERE items.n < 9 AND id != day(day)""",
        f"""FROM (SELECT day, id, 'z' AS sku, 1 AS n FROM bronze.till
        UNION ALL SELECT day, id, item.sku, item.n FROM {ITEMS}) WHERE n < 9 AND id != day(day)""",
        """SELECT day, o.id, i.* FROM bronze.web, unnest([{'id': id, 'own': items}]) AS a(o),
        unnest(o.own) AS b(i) WHERE i.n < 9 AND o.id != day(day)""",
    ],
)
def test_an_order_with_no_item_that_the_query_keeps_loses_its_lines(lake_for, sql):
    params = {"most": 9} if "$most" in sql else {}
    lake = lake_for(WEB, TILL, *PRICES, lines(sql, params=params))
    (lake.home / "landing" / "till").mkdir(parents=True)
    lake.land("prices/2011-03-01.csv", "sku,price", "a,10", "b,20")
    lake.land("web/2011-03-01.jsonl", *(order(id, 1, ("a", 1)) for id in (2, 3, 4, 5)))
    lake.land("web/2011-03-04.jsonl", order(2, 1), order(3, 1, ("x", 9)), order(4, 4))
    assert lake.build().passed

    assert published(lake) == {(1, 4, "a", 1): 1, (1, 5, "a", 1): 1}
    assert (accounted(lake).deletes, accounted(lake).filtered) == (2, 1)


def test_spreading_a_struct_leaves_a_group_on_its_several_lines(lake_for):
    lake = lake_for(WEB, lines("SELECT day, id, unnest(items[1]) FROM bronze.web"))
    lake.land("web/2011-03-01.jsonl", order(1, 1, ("a", 1)), order(1, 1, ("b", 2)))
    lake.build()

    assert published(lake) == {(1, 1, "a", 1): 1, (1, 1, "b", 2): 1}


def test_a_closed_day_has_each_line_of_a_corrected_order_reversed(lake_for):
    lateness = lh.Lateness("1d", "correct", reverse="n")
    lake = lake_for(WEB, lines(UNNESTING[0], lateness=lateness, schema=None))
    lake.land("web/2011-03-01.jsonl", order(1, 1, ("a", 1), ("a", 1), ("b", 4)))
    lake.land("web/2011-03-06.jsonl", order(1, 1, ("a", 7)))
    lake.build()

    totals = "SELECT day(day), sum(n), count(*) FROM silver.lines GROUP BY 1 ORDER BY 1"
    assert lake.rows(totals) == [(1, 6, 3), (6, 1, 4)]


def test_equal_files_of_two_sources_both_count(lake_for):
    sql = "SELECT day, id FROM bronze.web UNION ALL SELECT day, -id FROM bronze.till"
    lake = lake_for(WEB, TILL, lh.Table("silver.lines", sql=sql))
    for source in ("web", "till"):
        lake.land(f"{source}/2011-03-01.jsonl", order(1, 1))
    lake.build()

    assert published(lake) == {(1, 1): 1, (1, -1): 1}


def test_a_lookup_that_changes_is_planned_built_and_traced(lake_for):
    lake = lake_for(WEB, TILL, *PRICES, lines(EVERYTHING))
    lake.land("prices/2011-03-01.csv", "sku,price", "a,10", "b,20")
    lake.land("web/2011-03-01.jsonl", order(1, 1, ("a", 1)))
    lake.land("till/2011-03-02.jsonl", order(7, 2), order(2, 2, ("b", 2)))
    lake.build()
    lake.land("prices/2011-03-05.csv", "sku,price", "b,30")

    assert "silver.lines" in lake.plan()
    lake.build("+silver.prices")
    assert "silver.lines" in lake.plan()
    lake.build("silver.lines")
    assert published(lake) == {(1, 1, "a", 1, 10): 1, (2, 2, "b", 2, 60): 1}
    assert not lake.plan()
    log = lake.workspace.log
    found = trace(log, log.latest(), "silver.lines", "2011-03-02", "id = 2")
    assert {(d.source, d.delivery, *d.lines) for d in found.deliveries} >= {
        ("bronze.till", "2011-03-02.jsonl", (2, 2)),
        ("bronze.prices", "2011-03-05.csv", (2, 2)),
    }


def test_a_table_with_a_lookup_stays_rolled_back(lake_for):
    lake = lake_for(WEB, TILL, *PRICES, lines(EVERYTHING))
    lake.land("prices/2011-03-01.csv", "sku,price", "a,10")
    lake.land("web/2011-03-01.jsonl", order(1, 1, ("a", 1)), order(2, 2, ("a", 2)))
    lake.land("till/2011-03-01.jsonl", order(7, 2))
    lake.build()
    first = published(lake)
    lake.land("prices/2011-03-05.csv", "sku,price", "a,30")
    lake.land("web/2011-03-05.jsonl", order(1, 1, ("a", 5)))
    lake.build()

    rollback(lake.workspace, 1, "wrong")
    lake.build()
    assert published(lake) == first
    assert lake.check().passed()


def test_a_lookup_may_not_change_closed_partitions(lake_for):
    table = lines(EVERYTHING, lateness=lh.Lateness("1d", "quarantine"))
    with pytest.raises(DeclarationError, match="would change its closed partitions"):
        lake_for(WEB, TILL, *PRICES, table).plan()


@pytest.mark.parametrize(
    "period", ["day + 30 AS day", "day - 1 AS day", "date_trunc('week', day + 1)::DATE - 1 AS week"]
)
def test_an_inferred_grain_loses_no_row_to_the_calendars_ends(lake_for, period):
    silver = lh.Table("silver.orders", sql="SELECT day, id FROM bronze.web")
    sql = f"SELECT {period}, count(*) AS n FROM silver.orders GROUP BY ALL"
    lake = lake_for(WEB, silver, lh.Table("gold.orders", sql=sql))
    lake.land("web/a.jsonl", *(order(day, day) for day in range(1, 11)))

    if problems := lake.build().problems:
        assert "set grain=None to keep them" in problems[0]
    else:
        assert lake.value("SELECT sum(n) FROM gold.orders") == 10


def test_a_lookup_with_a_repeated_key_holds_rather_than_doubles(lake_for):
    prices = lh.Table("silver.prices", sql="FROM bronze.prices")
    sql = "SELECT day, id, price AS n FROM bronze.web JOIN silver.prices ON sku = items[1].sku"
    lake = lake_for(WEB, PRICES[0], prices, lines(sql))
    lake.land("prices/2011-03-01.csv", "sku,price", "a,10", "a,20")
    lake.land("web/2011-03-01.jsonl", order(1, 1, ("a", 1)))

    assert "several for line 1" in " ".join(lake.build().problems)


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("SELECT w.day, w.id FROM bronze.web w JOIN bronze.till USING (id)", "joins two sources"),
        ("SELECT day, id FROM bronze.web SEMI JOIN bronze.till USING (id)", "looks rows up"),
        ("SELECT day FROM bronze.web WHERE id IN (SELECT id FROM bronze.till)", "looks rows up"),
        ("SELECT day FROM bronze.web UNION SELECT day FROM bronze.till", "UNION ALL"),
        ("SELECT id FROM bronze.web UNION ALL SELECT 1", "no source delivered"),
        ("SELECT id FROM bronze.web UNION ALL SELECT id FROM bronze.web", "twice"),
        ("WITH w AS (FROM bronze.web) FROM w WHERE id = (SELECT max(id) FROM w)", "twice"),
        ("SELECT id FROM bronze.web UNION ALL SELECT id FROM bronze.till LIMIT 3", "LIMIT"),
    ],
)
def test_a_query_that_would_span_deliveries_is_refused(lake_for, sql, says):
    with pytest.raises(DeclarationError, match=says):
        lake_for(WEB, TILL, lh.Table("silver.lines", sql=sql)).plan()


@pytest.mark.parametrize(("seed", "in_pieces"), [(1, False), (2, False), (3, True)])
def test_any_history_gives_what_plain_python_does(lake_for, seed, in_pieces, monkeypatch):
    random, lake = Random(seed), lake_for(WEB, TILL, *PRICES, lines(EVERYTHING))
    if in_pieces:
        monkeypatch.setattr("lakehouse.engine.runtime.resources.batch_bytes", lambda _: 400)
    files, prices = {}, {}
    for source in ("web", "till", "prices"):
        (lake.home / "landing" / source).mkdir(parents=True)
    for step in range(6):
        name = random.randint(1, 9), random.choice(["till", "web"])
        files[name] = [
            (random.randrange(8), random.randint(1, 4), *_items(random)) for _ in range(12)
        ]
        lake.land(f"{name[1]}/2011-03-0{name[0]}.jsonl", *(order(*each) for each in files[name]))
        if random.random() < 0.5:
            prices[sku := random.choice("ab")] = random.randrange(100)
            lake.land(f"prices/2011-03-0{step + 1}.csv", "sku,price", f"{sku},{prices[sku]}")
        lake.build(days=random.choice([None, (1, 2)]))
    lake.build()

    latest = {}
    for id, day, *items in (each for name in sorted(files) for each in files[name]):
        if not items or any(n > 0 for _, n in items):
            latest[id] = [
                (day, id, s, n, n * prices[s] if s in prices else None) for s, n in items if n > 0
            ]
    assert published(lake) == Counter(row for rows in latest.values() for row in rows)
    accounted(lake)


def _items(random):
    return [(random.choice("abc"), random.randrange(4)) for _ in range(random.randrange(4))]


def test_every_operation_works_on_such_a_table(lake_for, tmp_path):
    items = "struct(sku text, n int)[]"
    files = {
        "lakehouse.yaml": "start: 2011-03-01\nend: 2011-03-10\nkeep_releases: 1d",
        "bronze/web.yaml": f"columns:\n  id: int\n  day: date\n  items: {items}",
        "bronze/till.yaml": f"columns:\n  id: int\n  day: date\n  items: {items}",
        "bronze/prices.yaml": "columns: {sku: text, price: int}",
        "silver/prices.sql": "FROM bronze.prices",
        "silver/prices.yaml": "key: sku",
        "silver/lines.sql": EVERYTHING,
        "silver/lines.yaml": "group: id\ncolumns: {n: {gt: 0}}",
        "gold/total.sql": "SELECT day, sum(amount) AS amount FROM silver.lines GROUP BY day",
    }
    for name, text in files.items():
        (path := tmp_path / "shop" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    lake = Lake(tmp_path / "home", lh.load_project("shop"))

    def run(command, status=0):
        ran = lake.cli(*shlex.split(command), LAKEHOUSE_PROJECT="shop")
        assert ran.status == status, ran.out + ran.err
        return ran.out

    lake.land("prices/2011-03-01.csv", "sku,price", "a,10")
    lake.land("web/2011-03-01.jsonl", order(1, 1, ("a", 1), ("a", 2)))
    lake.land("till/2011-03-01.jsonl", order(2, 1, ("a", 4)))
    run("build")
    lake.land("prices/2011-03-02.csv", "sku,price", "a,20")
    lake.land("till/2011-03-02.jsonl", order(3, 1, ("a", -1)))
    run("build", 1)
    assert "withdraw bronze.till/2011-03-02.jsonl" in run("status")
    run("withdraw bronze.till/2011-03-02.jsonl --reason wrong")
    assert lake.value("SELECT amount FROM gold.total") == 140
    for command in ("verify", "check", "drill", "maintain", "report", "repair", "releases 3"):
        run(command)
    run("reproduce gold.total --release 1")
    assert "bronze.prices.price" in run("lineage gold.total.amount")
    assert "bronze.till" in run("trace gold.total --partition 2011-03-01")
    run("pin model")
    assert "bronze.prices" in run("consumers model")
    run("rollback 1 --reason back")
    assert lake.value("SELECT amount FROM gold.total") == 70

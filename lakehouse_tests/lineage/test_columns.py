"""Lineage against an oracle: change one input column, and see which outputs change."""

from collections import Counter
from datetime import date
from pathlib import Path
from random import Random

import duckdb
import polars as pl
import pytest
import sqlglot

import lakehouse as lh
from lakehouse.engine.compile.lineage.derive import Derivation
from lakehouse.engine.compile.lineage.origin import stored
from lakehouse.lineage.columns.folder import SqlFolder
from lakehouse.lineage.columns.project import project_graph
from lakehouse_tests.lakes import GOLD, SILVER, schema
from lakehouse_tests.orders import ORDERS, orders

TABLES = {"t": "abcd", "u": "axyz"}
ROWS = 40

# Each with the columns that feed its outputs. The oracle alone says which ones steer.
QUERIES = {
    "SELECT a, b + c AS s FROM t": "t.a | t.b t.c",
    "SELECT b FROM t WHERE c > 3": "t.b",
    "SELECT * FROM t": "t.a | t.b | t.c | t.d",
    "SELECT * EXCLUDE (a, d) REPLACE (b * d AS b) FROM t": "t.b t.d | t.c",
    "SELECT * EXCLUDE (a, d) RENAME (b AS e) FROM t WHERE d < 5": "t.b | t.c",
    "SELECT u.*, b FROM t JOIN u ON c = y": "u.a | u.x | u.y | u.z | t.b",
    "SELECT a, b, x FROM t JOIN u USING (a)": "t.a | t.b | u.x",
    "SELECT a, x FROM t FULL JOIN (FROM u WHERE y > 5) USING (a)": "t.a u.a | u.x",
    "SELECT b, z FROM t NATURAL JOIN u": "t.b | u.z",
    "SELECT b FROM t SEMI JOIN (FROM u WHERE z = 1) v ON c = v.x": "t.b",
    "SELECT b FROM t WHERE NOT EXISTS (SELECT y FROM u WHERE x = c AND z = d)": "t.b",
    "SELECT b FROM t WHERE c IN (SELECT x FROM u WHERE y = 2)": "t.b",
    "SELECT b, (SELECT sum(x) FROM u WHERE u.a = t.a) AS s FROM t": "t.b | u.x",
    "SELECT a * d AS k, sum(b) AS s, count(*) AS n FROM t GROUP BY ALL": "t.a t.d | t.b | ",
    "SELECT a % 3 AS k, fsum(b) AS s FROM t GROUP BY 1 HAVING sum(c) > 45": "t.a | t.b",
    "SELECT sum(b) FILTER (c > 3) AS s, sum(d) AS n FROM t": "t.b | t.d",
    "SELECT a + b AS s, sum(c) AS n FROM t GROUP BY s": "t.a t.b | t.c",
    "SELECT a, sum(b) AS s FROM t GROUP BY ROLLUP (a, c)": "t.a | t.b",
    "SELECT d, sum(b) OVER (PARTITION BY a) AS s FROM t": "t.d | t.b",
    "SELECT d, sum(b) OVER w AS s FROM t WINDOW w AS (PARTITION BY a ORDER BY c)": "t.d | t.b",
    "SELECT b FROM t QUALIFY rank() OVER (PARTITION BY a ORDER BY c) = 1": "t.b",
    "SELECT CASE WHEN a > 3 THEN b ELSE coalesce(c, 0) END AS e FROM t": "t.a t.b t.c",
    "SELECT a + 1 AS e, e * b AS f FROM t": "t.a | t.a t.b",
    "WITH p AS (SELECT a AS k, b, c * d AS dead FROM t) SELECT k + b AS e FROM p": "t.a t.b",
    "WITH p(m, n) AS (SELECT b, a FROM t), q AS (FROM p WHERE n > 2) SELECT m FROM q": "t.b",
    "WITH t AS (SELECT x AS a FROM u) SELECT a FROM t": "u.x",
    "SELECT p.b, q.c FROM t p JOIN t q ON p.a = q.d": "t.b | t.c",
    "SELECT a, b FROM t UNION ALL SELECT y, x FROM u": "t.a u.y | t.b u.x",
    "SELECT a, b FROM t UNION ALL BY NAME "
    "SELECT x AS b, y AS a, z FROM u": "t.a u.y | t.b u.x | u.z",
    "SELECT a, b FROM t UNION SELECT x, y FROM u": "t.a u.x | t.b u.y",
    "SELECT a, b FROM t EXCEPT SELECT x, y FROM u": "t.a | t.b",
    "SELECT b.abs() + t.c.add(d) AS e FROM t": "t.b t.c t.d",
    "SELECT percentile_cont(0.3) WITHIN GROUP (ORDER BY b * c) AS e FROM t": "t.b t.c",
    "SELECT list(b)::TEXT AS e FROM (FROM t ORDER BY c, b)": "t.b",
    "SELECT a * d AS k, geomean(b + 1) AS e FROM t GROUP BY ALL": "t.a t.d | t.b",
    "SELECT DISTINCT a, b FROM t": "t.a | t.b",
    "SELECT b FROM t ORDER BY c, b LIMIT 9": "t.b",
    "SELECT DISTINCT ON (a) b FROM t ORDER BY c, b": "t.b",
    "SELECT max(COLUMNS('[bc]') + 0) FROM t WHERE a = 1 AND d < 4": "t.b | t.c",
    "SELECT s.p AS e FROM (SELECT {'p': a + b} AS s FROM t)": "t.a t.b",
    "SELECT list_sum([n * b FOR n IN [c]]) "
    "+ list_transform([d], lambda a: a)[1] AS e FROM t": "t.b t.c t.d",
    "SELECT a, n FROM t, range(b) AS r(n)": "t.a | t.b",
    "SELECT b, s FROM t, LATERAL (SELECT sum(x) AS s FROM u WHERE y = c)": "t.b | u.x",
    "SELECT string_agg(b, '' ORDER BY c, b) AS e FROM t": "t.b",
    "SELECT b, s FROM t ASOF JOIN (SELECT y + z AS k, sum(x) AS s FROM u GROUP BY k) "
    "ON c >= k": "t.b | u.x",
    "WITH RECURSIVE r(m, n, o) AS (SELECT a, b, 0 FROM t UNION ALL SELECT n, m, o + 1 FROM r "
    "WHERE o < 1) SELECT m FROM r": "t.a t.b",
}


def derive(sql):
    tree = sqlglot.parse_one(sql, "duckdb")
    return Derivation(lambda name: stored(name, TABLES[name])).query(tree, {})


@pytest.fixture(scope="module")
def worlds():
    """Databases of random rows, each with a copy for each column in which only that differs."""
    random, db = Random(0), duckdb.connect()
    columns = [f"{table}.{name}" for table, names in TABLES.items() for name in names]

    def values():
        return [random.randrange(8) for _ in range(ROWS)]

    def create(world, data):
        db.execute(f'CREATE SCHEMA "{world}"')
        for table, names in TABLES.items():
            db.register("rows", pl.DataFrame({name: data[f"{table}.{name}"] for name in names}))
            db.execute(f'CREATE TABLE "{world}".{table} AS FROM rows')
        return world

    found = []
    for number in range(4):
        data = {column: values() for column in columns}
        changed = {c: create(f"{number}_{c[0]}{c[2]}", data | {c: values()}) for c in columns}
        found.append((create(f"w{number}", data), changed))
    yield db, found
    db.close()


@pytest.mark.parametrize("sql", QUERIES)
def test_a_column_is_listed_exactly_if_changing_it_changes_the_output(worlds, sql):
    db, found = worlds

    def outputs(world):
        rows = db.execute(f"SET schema = '{world}'; {sql}").fetchall()
        return [Counter(row[n] for row in rows) for n in range(len(db.description))]

    seen = [set() for _ in outputs("w0")]
    for world, changed in found:
        before = outputs(world)
        for column, other in changed.items():
            for own, was, now in zip(seen, before, outputs(other), strict=True):
                own.update([column] * (was != now))

    result = derive(sql)
    origins = [result.origin(name) for name, _ in result.columns]
    assert not any(origin.unknown for origin in origins)
    assert [{*map(str, o.feeds), *(str(c) for c, _ in o.steers)} for o in origins] == seen
    assert [set(map(str, o.feeds)) for o in origins] == [
        set(c.split()) for c in QUERIES[sql].split("|")
    ]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT e FROM (PIVOT t ON a USING sum(b))",
        "SELECT e FROM t UNPIVOT (e FOR name IN (a, b))",
        "SELECT COLUMNS(lambda name: name LIKE 'e%') FROM t",
        "SELECT e FROM read_csv('x.csv')",
        "SELECT #1 AS e FROM t",
    ],
)
def test_what_cannot_be_derived_is_unknown(sql):
    assert derive(sql).origin("e").unknown


def test_revenue_goes_back_to_the_delivered_columns(shop):
    found = shop.cli("lineage", f"{GOLD}.revenue", "--json").json

    assert found["feeds"] == ["bronze.sales.Quantity", "bronze.sales.UnitPrice", f"{SILVER}.amount"]
    assert {"bronze.sales.InvoiceNo", "bronze.sales.Country"} < set(found["filters"])
    assert "bronze.sales.Description" not in found["filters"]
    assert shop.cli("lineage", f"{GOLD}.revenue").out.splitlines()[:4] == [
        f"{GOLD}.revenue",
        f"└─ {SILVER}.amount",
        "   ├─ bronze.sales.Quantity",
        "   └─ bronze.sales.UnitPrice",
    ]


def test_what_breaks_if_a_column_changes(shop):
    def ask(*arguments):
        return shop.cli("lineage", *arguments, "--downstream")

    assert ask("bronze.customers.segment", "--json").json["feeds"] == [
        "gold.purchase_features.segment",
        "silver.customers.segment",
    ]
    assert "n0 -. group .-> n" in ask(f"{SILVER}.country", "--mermaid").out
    assert "gold.monthly_revenue" in ask(SILVER).out
    assert f"Did you mean {GOLD}.revenue?" in ask(f"{GOLD}.revenu").err


def test_a_function_declares_its_lineage_and_the_rest_is_unknown(lake_for):
    def graph(**lineage):
        table = lh.Table(
            "gold.t",
            schema=schema(day=date, amount=int),
            inputs=[orders(key="id")],
            polars=lambda rows: rows.select("day", "amount"),
            lineage=lineage,
        )
        return project_graph(lake_for(table).workspace.tables)

    found = graph(amount=f"{ORDERS}.amount")
    reach = found.reach(found.find("bronze.orders.amount"), downstream=True)
    assert reach.feeds == ["gold.t.amount", f"{ORDERS}.amount"]
    assert reach.unknown == ["gold.t.day"]
    with pytest.raises(lh.LakehouseError, match="cost is not one input's column"):
        graph(amount="cost")


def test_a_warehouse_of_plain_sql_files(shop):
    files = {
        "ddl.sql": """
            CREATE TABLE mart.totals (customer INT, total NUMERIC);
            CREATE VIEW stage.paid AS SELECT * FROM raw.orders WHERE status = 'paid';
            INSERT INTO mart.totals SELECT buyer, sum(net + tax) FROM stage.paid GROUP BY buyer;
        """,
        "mart/top.sql": "SELECT total, name FROM mart.totals JOIN raw.people ON id = customer",
        "unsure.sql": "SELECT x FROM raw.a, raw.b",
        "broken.sql": "SELECT FROM WHERE (",
    }
    for name, text in files.items():
        Path("sql", name).parent.mkdir(parents=True, exist_ok=True)
        Path("sql", name).write_text(text, encoding="utf-16" if name == "ddl.sql" else "utf-8")

    def ask(column, *options):
        return shop.cli(
            "lineage", column, "--sql", "sql", "--dialect", "postgres", "--json", *options
        ).json

    found = ask("top.total")
    assert {"raw.orders.net", "raw.orders.tax", "stage.paid.net"} < set(found["feeds"])
    assert {"raw.orders.status", "raw.orders.buyer", "raw.people.id"} < set(found["filters"])
    assert found["unknown"] == []
    assert len(found["problems"]) == 1
    assert ask("raw.people.name", "--downstream")["feeds"] == ["top.name"]
    assert ask("unsure.x")["feeds"] == []
    assert ask("unsure.x")["unknown"] == ["unsure.x"]


@pytest.mark.parametrize(
    ("sql", "feeds"),
    [
        (
            "CREATE TABLE t AS SELECT m, n AS v FROM o; INSERT INTO t SELECT n, m FROM o",
            ["o.m", "o.n"],
        ),
        (
            "CREATE TABLE t (v INT, w INT); INSERT INTO t BY NAME SELECT n AS w, m AS v FROM o",
            ["o.m"],
        ),
        ("SELECT n AS v INTO t FROM o", ["o.n"]),
        ("CREATE VIEW t AS SELECT b.x.n AS v FROM a.x JOIN b.x USING (id)", ["b.x.n"]),
        ("CREATE VIEW t AS SELECT (SELECT max(r) FROM e WHERE k = m) AS v FROM o", None),
        ("CREATE VIEW t AS SELECT row_to_json(e) AS v FROM ext e", None),
        ("CREATE TABLE t (a INT, v INT GENERATED ALWAYS AS (a * 2))", None),
        ("CREATE TABLE t (v INT); UPDATE t SET v = n FROM o", None),
    ],
)
def test_statements_in_a_folder(tmp_path, sql, feeds):
    (tmp_path / "all.sql").write_text(f"CREATE TABLE o (m INT, n INT); {sql}")
    graph = SqlFolder(tmp_path, "duckdb").graph()
    reach = graph.reach(graph.find("t.v"), downstream=False)
    assert (None if reach.unknown else reach.feeds) == feeds

"""What leaves the command line stays text, and its paths and locale do not matter."""

import csv
import json
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest
from deltalake import DeltaTable

from lakehouse.monitoring.notifications import wording
from lakehouse.monitoring.state import Alert, Notice
from lakehouse_tests.lakes import GOLD, Lake, Shop, sale
from lakehouse_tests.orders import SOURCE

COPY = "COPY (SELECT 1) TO 'out.csv'"
PIVOT = f"PIVOT {GOLD} ON country USING sum(lines)"
WRITES = [
    f"/* x */ {COPY}; /* y */ EXPLAIN SELECT 2",
    f"EXPLAIN ANALYZE {COPY}",
    f"EXPLAIN (ANALYZE) {COPY}",
    f"WITH x AS ({COPY}) SELECT 1",
    f"WITH é AS MATERIALIZED /* c */ (-- d\n{COPY}) {PIVOT}",
    f"COPY ({PIVOT}) TO 'out.csv'",
    "FROM enable_logging(storage = 'file', storage_path = 'out.csv')",
    "FROM enable_profiling(save_location = 'out.csv')",
    "ATTACH 'out.csv'",
    "-- nothing",
]
READS = [
    "-" * 70 + "\nSELECT 1;",
    "/* é */ EXPLAIN ANALYZE SELECT 1",
    "EXPLAIN (FORMAT JSON) SELECT 1",
    PIVOT,
    "SELECT 1 AS copy",
    "SHOW TABLES",
]


def test_query_reads_and_never_writes(shop):
    shop.trade(1)
    shop.build()

    assert {sql: shop.cli("query", "--", sql).status for sql in WRITES} == dict.fromkeys(WRITES, 2)
    assert not Path("out.csv").exists()
    assert {sql: shop.cli("query", "--", sql).status for sql in READS} == dict.fromkeys(READS, 0)


def test_text_in_csv_is_never_a_formula(shop):
    shop.build()
    out = shop.cli("query", "--csv", """SELECT '=1+1' AS "@a", -1.5, '-2', ' +x', 'a=b'""").out

    header, row = csv.reader(out.splitlines())
    assert (header[0], row) == ("'@a", ["'=1+1", "-1.5", "-2", "' +x", "a=b"])


def test_the_last_moment_of_year_9999_is_given_in_iso_form(tmp_path):
    lake = Lake.of(tmp_path, [SOURCE], timezone="America/New_York")
    (tmp_path / "landing" / "orders").mkdir(parents=True)
    lake.build()
    ((found,),) = lake.rows("SELECT TIMESTAMPTZ '9999-12-31 23:59:59'")
    assert found.isoformat() == "9999-12-31T23:59:59-05:00"


def test_text_in_an_alert_is_never_a_mention_or_a_link():
    active = [
        "<!channel>",
        "<@U1>",
        "@everyone",
        "[a](b)",
        "https://a.example",
        "www.a.b",
        "evil.com",
    ]
    summary = " ".join([*active, "x" * 9000])
    alert = Alert(
        "held", GOLD, summary, "lakehouse status", "a@b.com", ("c",) * 999, (), datetime.now(UTC)
    )

    _, body = wording(Notice(alert, is_resolved=False, at=alert.since))
    assert [each for each in active if each in body] == []
    assert "@everyone [a](b) https://a.example" in body.replace("\u200b", "")
    assert len(body) < 2000
    assert "Owner: a@b.com" in body
    assert body.endswith("Next: lakehouse status")


@pytest.mark.parametrize("arguments", [(), ("--from", "soon"), ("--select", "gold.nothing")])
def test_junit_has_a_failure_whenever_check_fails(shop, arguments):
    assert shop.cli("check", "--junit=checks.xml", *arguments).status == 2
    assert ElementTree.parse("checks.xml").getroot().get("failures") == "1"


def test_an_odd_home_works_in_an_ascii_locale(tmp_path):
    shop = Shop(tmp_path / "a%20b é?#[x]*")
    shop.land(
        "sales/2011-03-01 Zoë.csv",
        *shop.deliver(2, sale(1, 1, country="Zoë")).read_text("utf-8").splitlines(),
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment = {**locale, "XDG_CACHE_HOME": str(tmp_path / "cache")}

    built = shop.run("lakehouse", "build", "--json", "--select", f"+{GOLD}", **environment)
    assert (built.status, built.err) == (0, "")
    assert json.loads(built.out)["notes"] == []
    sql = f"SELECT country FROM {GOLD} WHERE country = 'Zoë'"
    assert shop.run("lakehouse", "query", "--csv", sql, **environment).out == "country\nZoë\n"
    assert shop.value("SELECT min(delivery) FROM meta.deliveries") == "2011-03-01 Zoë.csv"
    assert {path.name for path in tmp_path.iterdir()} == {shop.home.name, "cache"}
    (shop.home / "lake").rename("lake")
    assert len(DeltaTable("lake/gold/daily_revenue").file_uris()) == 1

"""Building the working code against production's data, and promoting it."""

import os
import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pytest

import lakehouse as lh
from lakehouse.engine.compile.sql_query import SqlQuery
from lakehouse.errors import RefusedError, UsageError
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.environments import drop_environment
from lakehouse.operations.maintain import maintain
from lakehouse.operations.promote import publish
from lakehouse.operations.rollback import rollback
from lakehouse.orchestration.definitions import definitions_for
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, Shop, contents, march, revenue_of, sale
from lakehouse_tests.orchestration.dagster_view import Dagster, failure_of
from lakehouse_tests.storage.faults import crash

DOUBLED, TRIPLED = revenue_of("amount * 2"), revenue_of("amount * 3")
ALL_DAYS = march(*range(1, 11))


def lines(factor):
    sql = f"SELECT day, count(*) * {factor} AS lines FROM {SILVER} GROUP BY day"
    return lh.Table("gold.lines", sql=sql, key="day")


@pytest.fixture(params=["in the lake", "outside"])
def shop(request, tmp_path):
    shop = Shop(tmp_path / "data")
    if request.param == "outside":
        shop.configure(environments=tmp_path / "laptop")
    shop.trade(1, 2, 3)
    shop.build()
    return shop


def keeping_nothing(shop, *tables):
    calendar = {"start": "2011-03-01", "end": "2011-03-10", "timezone": "Europe/London"}
    shop.use(lh.Project(list(tables), name="retail", keep_releases="0d", **calendar))


def test_an_environment_computes_only_what_differs_and_production_sees_nothing(shop):
    shop.declare(DOUBLED)
    shop.trade(4)  # which is production's to take

    built = (dev := shop.environment_of("dev")).build()

    assert (built.release, built.environment, built.built) == (None, "dev", {GOLD: ALL_DAYS})
    assert dev.revenue() == {1: 6, 2: 6, 3: 6}
    assert dev.files(SILVER) == shop.files(SILVER)
    assert shop.revenue() == {1: 3, 2: 3, 3: 3}
    assert shop.delta(GOLD)["revenue"].sum() == 9
    assert shop.workspace.log.latest_number() == 1
    assert shop.cli("releases", "--json").json["candidates"] == []


def test_an_unchanged_environment_writes_no_rows_and_can_be_read(shop, tmp_path):
    before = set(tmp_path.rglob("*.parquet"))
    assert shop.environment_of("dev").build().built == {}
    assert set(tmp_path.rglob("*.parquet")) == before
    assert shop.environment_of("dev").revenue() == {1: 3, 2: 3, 3: 3}
    assert shop.promote("dev").release is None


def test_it_follows_production_and_a_promotion_computes_only_what_is_newer(shop):
    shop.declare(DOUBLED)
    shop.environment_of("dev").build()
    shop.declare(daily_revenue)
    shop.deliver(4, sale(1, 2, "5"))
    shop.build()
    shop.declare(DOUBLED)

    assert shop.environment_of("dev").build().built == {GOLD: march(2)}
    assert shop.environment_of("dev").revenue() == {1: 6, 2: 16, 3: 6}

    shop.deliver(5, sale(2, 3, "7"))
    promoted = shop.promote("dev")

    assert promoted.releases == (3,)
    assert promoted.built == {BRONZE: march(5), SILVER: march(3), GOLD: march(3)}
    assert promoted.reused == {GOLD: tuple(day for day in ALL_DAYS if day != "2011-03-03")}
    assert shop.revenue() == {1: 6, 2: 16, 3: 20}
    assert shop.delta(GOLD)["revenue"].sum() == 42
    assert shop.plan() == {}
    assert shop.cli_of_project("verify", "--all").status == 0
    rollback(shop.workspace, 2, "too soon")
    assert shop.revenue() == {1: 3, 2: 8, 3: 3}


def test_a_change_to_silver_is_promoted_with_no_query_run(shop, monkeypatch):
    silver = replace(
        sales_lines, sql=sales_lines.sql.replace("Quantity * Unit", "2 * Quantity * Unit")
    )
    shop.declare(replace(DOUBLED, inputs=[silver]))
    shop.environment_of("dev").build()
    for method in ("run", "stream"):
        monkeypatch.setattr(SqlQuery, method, crash)

    promoted = shop.promote("dev")

    assert (promoted.built, promoted.reused) == ({}, {SILVER: ALL_DAYS, GOLD: ALL_DAYS})
    assert shop.revenue() == {1: 12, 2: 12, 3: 12}
    monkeypatch.undo()
    drop_environment(shop.workspace.settings, "dev")
    maintain(shop.workspace, dry_run=False)
    shop.deliver(4, sale(100, 1, "5"))
    shop.build()
    assert shop.revenue() == {1: 28, 2: 12, 3: 12}


def test_a_new_source_is_read_for_the_environment_alone(shop):
    stores = lh.Source("bronze.stores", columns={"name": str})
    shop.land("stores/2011-03-01.csv", "name", "Leeds")
    shop.declare(
        daily_revenue, stores, lh.Table("silver.stores", sql="SELECT name FROM bronze.stores")
    )
    shop.environment_of("dev").build()
    assert shop.environment_of("dev").rows("FROM silver.stores") == [("Leeds",)]
    assert "bronze.stores" not in shop.workspace.log.latest().manifest.tables
    assert shop.promote("dev").built == {}
    assert shop.rows("FROM silver.stores") == [("Leeds",)]
    assert shop.cli_of_project("check", "--deep").status == 0


def test_a_range_limits_the_work_and_ranges_add_up(shop):
    shop.declare(DOUBLED)
    assert shop.environment_of("dev").build(days=(3, 3)).built == {GOLD: march(3)}
    assert shop.environment_of("dev").build(SILVER).built == {}
    assert shop.environment_of("dev").build(days=(1, 1)).built == {GOLD: march(1)}
    assert shop.environment_of("dev").revenue() == {1: 6, 2: 3, 3: 6}
    shop.declare(TRIPLED)
    assert shop.environment_of("dev").build(days=(1, 1)).built == {GOLD: march(1)}
    assert shop.environment_of("dev").revenue() == {1: 9, 2: 3, 3: 3}
    assert shop.promote("dev").reused == {GOLD: march(1)}
    assert shop.revenue() == {1: 9, 2: 9, 3: 9}


def test_a_promotion_checks_what_it_reuses_against_production_as_it_is(shop):
    days = lh.Table(
        "gold.days", sql=f"SELECT DISTINCT country FROM {SILVER} WHERE quantity = 1", key="country"
    )
    first = f"SELECT day, country FROM {SILVER} WHERE day = '2011-03-01' AND invoice_no = '900'"
    child = lh.Table(
        "gold.child",
        sql=first,
        contract=lh.Contract(references={"country": days}, severity={"references": "error"}),
    )
    shop.deliver(4, sale(900, 1, quantity=2, country="Spain"), sale(901, 4, country="Spain"))
    shop.build()
    shop.declare(daily_revenue, child)
    assert shop.environment_of("dev").build().passed
    shop.deliver(4, sale(900, 1, quantity=2, country="Spain"))
    assert shop.promote("dev").held == {"gold.child": march(1)}


def test_a_promotion_refuses_other_code(shop):
    shop.declare(DOUBLED)
    shop.environment_of("dev").build()
    shop.declare(TRIPLED)
    with pytest.raises(RefusedError, match=r"dev was built with other code for gold.daily_revenue"):
        shop.promote("dev")
    assert shop.revenue() == {1: 3, 2: 3, 3: 3}


def test_a_promotion_does_not_silently_undo_another(shop):
    shop.declare(daily_revenue, lines(1))
    shop.build()
    for name, tables in (("ann", (DOUBLED, lines(1))), ("bob", (daily_revenue, lines(2)))):
        shop.declare(*tables)
        shop.environment_of(name).build()
    shop.declare(DOUBLED, lines(1))
    shop.promote("ann")

    shop.declare(daily_revenue, lines(2))
    for _ in range(2):  # following production is no merge
        with pytest.raises(RefusedError, match=r"a change to gold.daily_revenue since bob began"):
            shop.promote("bob")
        assert "Merge it before you promote" in shop.environment_of("bob").build().notes[0]

    shop.declare(DOUBLED, lines(2))
    assert shop.environment_of("bob").build().built == {}
    assert shop.promote("bob").reused == {"gold.lines": ALL_DAYS}
    assert shop.revenue() == {1: 6, 2: 6, 3: 6}


def doubled_from(day):
    return replace(revenue_of("amount"), since={f"2011-03-0{day}": DOUBLED.sql})


@pytest.mark.parametrize(
    ("merged", "theirs"),
    [
        ([doubled_from(2)], [doubled_from(3)]),
        ([doubled_from(2)], [revenue_of("amount")]),
        ([DOUBLED], [daily_revenue]),
        ([daily_revenue], [replace(daily_revenue, name="gold.takings", renamed_from=GOLD)]),
        ([daily_revenue], [daily_revenue, replace(lines(1), name="gold.theirs")]),
        ([daily_revenue, lh.View("gold.view", sql=f"FROM {GOLD}")], [daily_revenue]),
    ],
    ids=["a date", "a dated rule", "a revert", "a rename", "a new table", "a view's removal"],
)
def test_a_promotion_undoes_no_kind_of_change(shop, merged, theirs):
    def bob_builds():
        shop.declare(*merged, lines(2))
        shop.environment_of("bob").build()

    shop.declare(daily_revenue, lines(2))
    shop.environment_of("bob").build()
    for tables, then in ((merged, bob_builds), (theirs, lambda: None)):
        shop.declare(*tables)
        shop.build()
        then()
    for _ in range(2):
        shop.declare(*merged, lines(2))
        with pytest.raises(RefusedError, match="which this would undo"):
            shop.promote("bob")
        bob_builds()
    shop.declare(*theirs, lines(2))
    shop.environment_of("bob").build()
    assert shop.promote("bob").reused == {"gold.lines": ALL_DAYS}


def test_an_environments_force_drops_no_days_that_production_gained_later(shop):
    def ending(day):
        calendar = {"start": "2011-03-01", "end": f"2011-03-{day}", "timezone": "Europe/London"}
        shop.use(lh.Project([daily_revenue], name="retail", **calendar))

    shop.environment_of("bob").build(force=True)
    ending(12)
    shop.build()
    ending(10)
    for attempt in (lambda: shop.promote("bob"), shop.environment_of("bob").build):
        with pytest.raises(UsageError, match="leaves out 2 published partitions"):
            attempt()


def test_publish_refuses_if_a_reader_has_come_to_use_what_it_changes(shop):
    def reader(total):
        return lh.Table("gold.reader", sql=f"SELECT day, sum({total}) AS n FROM {GOLD} GROUP BY 1")

    shop.declare(daily_revenue, reader("lines"))
    shop.build()
    shop.declare(DOUBLED, reader("lines"))
    assert list(shop.build(candidate="next").built) == [GOLD]
    shop.declare(daily_revenue, reader("revenue::BIGINT"))
    shop.build()
    with pytest.raises(RefusedError, match=r"code of gold.reader has changed since next"):
        publish(shop.workspace, "next", "reviewed")


def test_force_promotes_over_another_promotion_and_over_a_rollback(shop):
    for name, table in (("ann", DOUBLED), ("bob", TRIPLED)):
        shop.declare(table)
        shop.environment_of(name).build()
    shop.promote("bob")
    shop.declare(DOUBLED)
    assert shop.promote("ann", force=True).built == {}
    rollback(shop.workspace, 1, "wrong")
    with pytest.raises(RefusedError, match="has been rolled back since ann was built"):
        shop.promote("ann")
    assert shop.promote("ann", force=True).built == {}
    assert shop.revenue() == {1: 6, 2: 6, 3: 6}


def test_a_breaking_change_is_built_for_review_and_not_promoted(shop):
    shop.declare(
        lh.Table(
            GOLD,
            inputs=[sales_lines],
            sql=f"SELECT day, sum(amount) AS revenue FROM {SILVER} GROUP BY 1",
        )
    )
    built = shop.cli_of_project("build", "--env", "dev")
    assert built.status == 1
    assert "country is gone" in built.out
    with pytest.raises(RefusedError, match="would break its backward compatibility"):
        shop.promote("dev")


def test_maintain_spares_an_environment_in_the_lake_and_one_outside_rebuilds(shop):
    keeping_nothing(shop, DOUBLED)
    shop.environment_of("dev").build()
    keeping_nothing(shop, daily_revenue)
    shop.deliver(1, sale(1, 1, "5"))
    shop.build()
    maintain(shop.workspace, dry_run=False)
    keeping_nothing(shop, DOUBLED)

    read = shop.cli("query", f"SELECT count(*) AS n FROM {SILVER}", "--env", "dev", "--json")
    built = shop.environment_of("dev").build()

    if "environments" in shop.settings:
        assert read.status == 3
        assert "dev has lost files" in read.err
        assert "dev has lost files" in built.notes[0]
    else:
        assert (read.json, built.notes) == ([{"n": 9}], ())
    assert shop.environment_of("dev").revenue() == {1: 10, 2: 6, 3: 6}


def test_a_damaged_file_is_not_promoted(shop):
    shop.declare(DOUBLED)
    (dev := shop.environment_of("dev")).build()
    Path(dev.workspace.log.store.url(dev.files(GOLD)["2011-03-01"][0].path)).write_bytes(b"x")
    assert shop.promote("dev").built == {GOLD: march(1, 2, 3)}
    assert shop.revenue() == {1: 6, 2: 6, 3: 6}


def test_environments_are_listed_dropped_and_expire(shop, tmp_path):
    files = set(tmp_path.rglob("*.parquet"))
    for name, table in (("old", DOUBLED), ("new", TRIPLED), ("new", DOUBLED), ("gone", DOUBLED)):
        shop.declare(table)
        shop.environment_of(name).build()
        shop.now += timedelta(days=4)
    assert shop.cli("environments", "--drop", "gone").out == "Dropped gone.\n"
    listed = shop.cli("environments", "--json").json["environments"]
    assert [(e["name"], e["release"], e["tables"]) for e in listed] == [
        ("new", 1, [GOLD]),
        ("old", 1, [GOLD]),
    ]
    assert "There is no environment gone" in shop.cli("query", "SELECT 1", "--env", "gone").err

    shop.declare(daily_revenue)
    assert maintain(shop.workspace, dry_run=False)[1].expired_environments == ["old"]
    assert len(set(tmp_path.rglob("*.parquet")) - files) == 1


def test_every_reader_takes_an_environment_and_writes_nothing_to_production(tmp_path):
    production = Shop(tmp_path / "production")
    production.trade(1, 2)
    production.cli("build")
    before = contents(production.home)
    laptop = Shop(tmp_path / "laptop")
    shutil.rmtree(laptop.home / "landing")
    laptop.configure(lake=production.home / "lake")
    laptop.declare(DOUBLED)

    def run(*words):
        ran = laptop.cli_of_project(*words, "--env", "dev", "--json")
        assert ran.status == 0, ran.out + ran.err
        return ran.json

    assert run("build")["built"] == {GOLD: list(ALL_DAYS)}
    assert run("query", f"SELECT sum(revenue) AS total FROM {GOLD}") == [{"total": "12.000"}]
    assert run("query", "SELECT max(release) AS n FROM meta.checks") == [{"n": 2}]
    assert {t["table"]: t["stale"] for t in run("status")["tables"]}[GOLD] == 0
    assert run("check", "--deep")["passed"]
    assert [(t["table"], t["changed"]) for t in run("diff")["tables"]] == [(GOLD, 2)]
    assert "12" in Path(run("report")["report"]).read_text()
    assert "amount * 2" in run("trace", GOLD, "--partition", "2011-03-01")["chain"][0]["text"]
    with patch.dict(os.environ, laptop.environment):
        release = lh.open_release(env="dev")
        assert release.polars(GOLD)["revenue"].sum() == 12
        with pytest.raises(lh.LakehouseError, match="Promote it first"):
            release.pin("model")
    assert contents(production.home) == before

    production.trade(3)
    production.cli("build")
    assert run("status")["behind"] == run("diff")["behind"] == 1
    assert run("query", "SELECT count(*) AS n FROM meta.releases") == [{"n": 2}]


def test_an_environment_needs_only_to_read_a_lake_on_s3(shop_on_s3, monkeypatch):
    shop = shop_on_s3
    shop.trade(1, 2)
    shop.build()
    with monkeypatch.context() as reader:
        reader.setenv("AWS_ACCESS_KEY_ID", "reader")
        reader.setenv("AWS_SECRET_ACCESS_KEY", "reader-secret")
        shop.declare(DOUBLED)
        assert shop.cli_of_project("build").status == 3
        for command in ("build", "status", "check", "diff", "report"):
            ran = shop.cli_of_project(command, "--env", "dev")
            assert ran.status == 0, ran.err
        assert shop.environment_of("dev").revenue() == {1: 6, 2: 6}
    shop.declare(DOUBLED)
    assert shop.promote("dev").built == {}
    assert shop.delta(GOLD)["revenue"].sum() == 12


def test_a_code_location_serves_an_environment(shop):
    shop.cli("build")
    shop.declare(DOUBLED)
    dev = shop.environment_of("dev")
    with Dagster.beside(dev) as dagster:
        for day in march(1, 3):
            assert dagster.run("build", day, day).success
        assert dagster.statuses(GOLD)["2011-03-03"] == "MATERIALIZED"
        with dagster.definitions.resources["duckdb"].get_connection() as db:
            assert db.sql(f"SELECT sum(revenue) FROM {GOLD}").fetchall() == [(15,)]
    assert shop.revenue() == {1: 3, 2: 3, 3: 3}
    with Dagster.beside(shop) as dagster:
        run = dagster.run("build", *march(1, 1), definitions=definitions_for(dev.workspace))
        assert "has production's history" in failure_of(run)


def test_publish_uses_the_staged_code_whatever_the_working_code_is(shop):
    Path("mine.py").write_text(
        "import lakehouse as lh\n"
        "from lakehouse.examples.retail.silver import sales_lines\n"
        "def count(lines): return lines.group_by('day').len('n')\n"
        "table = lh.Table('gold.n', inputs=[sales_lines], polars=count)\n"
        "days = {'start': '2011-03-01', 'timezone': 'Europe/London'}\n"
        "project = lh.Project([table], name='retail', **days)\n"
    )
    assert shop.cli("build", "--stage", "next", LAKEHOUSE_PROJECT="mine.py").status == 0
    assert shop.cli("publish", "next").status == 0
    assert shop.value("SELECT sum(n) FROM gold.n") == 9

import shutil
from dataclasses import replace

import dagster as dg
import pytest
from dagster_duckdb import DuckDBResource

from lakehouse.contracts.catalog import CLAUSES
from lakehouse.examples.retail.bronze import sales
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, at, march, revenue_of, sale
from lakehouse_tests.orchestration.dagster_view import Dagster, asset_key, failure_of

REVENUE = ["--select", f"+{GOLD}"]


def test_the_asset_graph(dagster):
    graph = dagster.definitions.resolve_asset_graph()
    clauses = sorted([*CLAUSES, "completeness_overall", "schema_overall", "state"])
    described = {
        node.key.to_user_string(): (
            node.group_name,
            list(node.owners),
            [key.to_user_string() for key in node.parent_keys],
            sorted(key.name for key in node.check_keys),
        )
        for node in graph.asset_nodes
    }
    assert described == {
        "bronze/sales": ("bronze", ["team:shop"], [], ["completeness", "freshness", "state"]),
        "silver/sales_lines": (
            "silver",
            ["team:data_engineering"],
            ["bronze/sales"],
            clauses,
        ),
        "gold/daily_revenue": (
            "gold",
            ["team:data_engineering"],
            ["silver/sales_lines"],
            clauses,
        ),
    }
    columns = graph.get(asset_key(GOLD)).metadata["dagster/column_schema"].columns
    assert columns[2].name == "revenue"
    assert columns[2].type == "DECIMAL(18, 3)"
    assert columns[2].description == "Sales less cancellations. In GBP"


def test_a_range_is_one_release_and_each_day_shows_its_own_facts(shop, dagster):
    shop.trade(1)
    shop.deliver(2, sale(1, 2))

    run = dagster.run("build", *march(1, 3))

    assert run.success
    assert shop.rows("SELECT release, run_id FROM meta.releases") == [(1, run.run_id)]
    assert dagster.statuses(GOLD) == dict.fromkeys(march(1, 2, 3), "MATERIALIZED")
    assert [
        dagster.facts(SILVER, day)["dagster/partition_row_count"] for day in march(1, 2, 3)
    ] == [3, 1, 0]
    assert dagster.facts(SILVER, "2011-03-02")["dagster/row_count"] == 4
    for day in march(1, 2):
        record = dagster.materialization(SILVER, day)
        assert (
            record.asset_materialization.tags["dagster/data_version"] == shop.digests()[SILVER, day]
        )
        evaluation = dagster.evaluation(SILVER, "schema", day)
        assert evaluation.passed
        assert evaluation.target_materialization_data.storage_id == record.storage_id


def test_a_range_with_nothing_stale_still_reports_each_day(shop, dagster):
    shop.trade(1)
    dagster.run("build", *march(1, 2))
    run = dagster.run("build", *march(1, 2))

    assert shop.workspace.log.latest_number() == 1
    assert len(run.get_asset_materialization_events()) == 6


@pytest.mark.parametrize("through", ["dagster", "our command"])
def test_a_held_day_alone_shows_as_failed_until_it_is_fixed(shop, dagster, through):
    def build():
        """Return what the build said if it failed, and None if it passed."""
        if through == "dagster":
            run = dagster.run("build", *march(1, 10))
            return None if run.success else failure_of(run)
        ran = shop.cli("build", *REVENUE)
        assert ran.status in (0, 1), ran.err
        return ran.out if ran.status else None

    shop.trade(1, 2, 3)
    assert build() is None
    shop.spoil(2)
    shop.trade(4)

    assert f"{SILVER} 2011-03-02 is held" in build()
    assert shop.revenue() == {1: 3, 2: 3, 3: 3, 4: 3}
    assert [dagster.failed(table) for table in (BRONZE, SILVER, GOLD)] == [(), march(2), march(2)]
    assert dagster.facts(GOLD, "2011-03-04")["dagster/partition_row_count"] == 1
    evaluation = dagster.evaluation(SILVER, "schema", "2011-03-02")
    assert not evaluation.passed
    (failure,) = evaluation.metadata["failures"].records
    assert failure.data == {
        "column": "unit_price",
        "rule": "fails greater_than_or_equal_to(0)",
        "rows": "1",
    }
    (sample,) = evaluation.metadata["sample_rows"].records
    assert sample.data["delivery"] == "2011-03-02.csv"
    assert sample.data["UnitPrice"] == "-5"

    shop.trade(2)
    assert build() is None
    assert [dagster.failed(table) for table in (SILVER, GOLD)] == [(), ()]
    assert dagster.evaluation(SILVER, "schema", "2011-03-02").passed


def test_a_late_day_that_is_held_shows_as_failed_outside_the_range(shop, dagster):
    shop.trade(1, 2)
    dagster.run("build", *march(1, 8))
    shop.deliver(9, sale(900, 9), sale(901, 2, "-1"))

    assert f"{SILVER} 2011-03-02 is held" in failure_of(dagster.run("build", *march(9, 9)))
    assert dagster.failed(GOLD) == march(2)


def test_stale_marks_agree_with_the_plan(shop, dagster):
    shop.trade(1, 2, 3)
    dagster.run("build", *march(1, 10))
    assert shop.plan() == {}
    assert dagster.stale() == {}

    shop.deliver(9, sale(901, 2))  # it arrives on the 9th, and changes the 2nd
    dagster.run("build", *march(9, 9), select=[BRONZE])
    assert shop.plan(SILVER) == {SILVER: march(2)}
    assert dagster.stale() == {SILVER: march(2)}
    dagster.run("build", *march(2, 2), select=[SILVER])
    assert shop.plan() == {GOLD: march(2)}
    assert dagster.stale() == {GOLD: march(2)}
    dagster.run("build", *march(2, 2), select=[GOLD])
    assert shop.plan() == {}
    assert dagster.stale() == {}

    shop.deliver(10, sale(1001, 1))
    shop.cli("build", *REVENUE)
    assert shop.plan() == {}
    assert dagster.stale() == {}

    shop.declare(revenue_of("-amount"))
    dagster.run("build", *march(1, 8))
    assert shop.plan() == {GOLD: march(9, 10)}
    assert dagster.stale() == {GOLD: march(9, 10)}


def test_the_checks_job_builds_nothing_and_fails_on_a_broken_contract(shop, dagster):
    shop.trade(1, 2)
    shop.build()
    shop.trade(3)
    run = dagster.run("check", *march(1, 3))
    assert run.success
    assert shop.workspace.log.latest_number() == 1
    assert shop.revenue() == {1: 3, 2: 3}

    shop.spoil(2)
    shop.build()
    for days in (march(1, 3), ()):
        assert f"{SILVER} 2011-03-02 is held" in failure_of(dagster.run("check", *days))
    assert dagster.run("check", *march(3, 4)).success


def test_a_reversed_range_fails_the_run(dagster):
    (failure,) = dagster.run("build", *march(5, 1)).get_step_failure_events()
    assert "is reversed" in failure.step_failure_data.error.message


def test_an_ordinary_asset_reads_gold_through_the_duckdb_resource(shop, dagster):
    @dg.asset(deps=[asset_key(GOLD)])
    def total(duckdb: DuckDBResource) -> float:
        with duckdb.get_connection() as db:
            return float(db.execute(f"SELECT sum(revenue) FROM {GOLD}").fetchone()[0])

    mine = dg.Definitions(assets=[total], jobs=[dg.define_asset_job("everything")])
    merged = dg.Definitions.merge(dagster.definitions, mine)
    shop.trade(1, 2)

    run = dagster.run("everything", *march(1, 3), definitions=merged)
    assert run.output_for_node("total") == 6
    assert dagster.facts(GOLD, "2011-03-03")["dagster/partition_row_count"] == 0
    assert dagster.stale() == {}

    shop.spoil(2)
    run = dagster.run("everything", *march(1, 3), definitions=merged)
    assert f"{SILVER} 2011-03-02 is held" in failure_of(run)
    assert run.asset_materializations_for_node("total") == []


def test_our_command_records_one_run_and_none_when_there_is_nothing_to_do(shop, dagster):
    shop.trade(1)
    run_id = shop.cli("build", "--json", *REVENUE).json["run_id"]
    shop.cli("build", *REVENUE)

    assert [(run.run_id, run.is_success) for run in dagster.instance.get_runs()] == [(run_id, True)]
    assert len(dagster.statuses(GOLD)) == 10


def test_a_lost_dagster_database_is_rebuilt_from_the_lake(shop):
    shop.trade(1)
    shop.spoil(2)
    shop.cli("build", *REVENUE)
    shutil.rmtree(shop.home / "dagster")

    assert shop.cli("build", "--json", *REVENUE).json["release"] is None
    with Dagster.beside(shop) as dagster:
        assert len(dagster.statuses(GOLD)) == 10
        assert dagster.failed(GOLD) == march(2)
        assert dagster.facts(SILVER, "2011-03-01")["dagster/partition_row_count"] == 3


@pytest.mark.parametrize("through", ["dagster", "our command"])
def test_a_hold_that_dagster_missed_shows_as_failed_and_fails_no_other_range(
    shop, dagster, through
):
    shop.spoil(2)
    shop.build(days=(1, 3))

    if through == "dagster":
        assert dagster.run("build", *march(5, 6)).success
    else:
        ran = shop.cli("build", *REVENUE, "--from", "2011-03-05")
        assert ran.status == 0
        assert "Published release 2" in ran.out
    assert dagster.failed(GOLD) == march(2)


def test_a_files_name_cannot_become_markdown(shop, dagster):
    shop.land("sales/2011-03-01 `![x](y)`.csv", "junk")
    dagster.run("build", *march(1, 1))
    description = dagster.evaluation(BRONZE, "completeness", "2011-03-01").description
    assert description[0] == "`"
    assert description[-1] == "`"
    assert description.count("`") == 2


def test_dagster_follows_a_rollback(shop, dagster):
    shop.trade(1)
    dagster.run("build", *march(1, 1))
    shop.deliver(1, sale(1, 1))
    shop.trade(2)
    dagster.run("build", *march(1, 2))

    ran = shop.cli("rollback", "1")

    assert ran.status == 0
    assert "Published release 3, with the rows of release 1" in ran.out
    assert dagster.facts(SILVER, "2011-03-01")["dagster/partition_row_count"] == 3
    assert dagster.run("build", *march(1, 1)).success
    assert "2011-03-02 is rolled back" in failure_of(dagster.run("build", *march(2, 2)))
    assert shop.revenue() == {1: 3}


def test_each_clause_is_a_check_and_what_was_not_measured_has_no_verdict(shop, dagster):
    shop.trade(1)
    assert dagster.run("build", *march(1, 1)).success

    lag = dagster.evaluation(GOLD, "freshness", None)
    assert not lag.passed
    assert lag.severity.name == "WARN"
    assert "its newest event is" in lag.description
    day = dagster.evaluation(SILVER, "completeness", "2011-03-01")
    assert day.passed
    assert day.metadata["unique_key"].value == 0
    assert day.metadata["volume"].value.startswith("not measured")
    assert dagster.evaluation(GOLD, "recoverability", None) is None


def test_a_schedule_finds_a_stale_table_when_nothing_builds(shop, dagster):
    def requests():
        schedule = dagster.definitions.resolve_schedule_def("contracts")
        return schedule.evaluate_tick(dg.build_schedule_context(dagster.instance)).run_requests

    assert not requests()
    shop.configure(end="open")
    shop.trade(1)
    shop.now = at(2, 2)
    dagster.run("build_stale")
    assert dagster.evaluation(GOLD, "freshness", None).passed

    shop.now = at(4, 2)
    assert requests()
    assert dagster.run("measure_contracts").success

    assert not dagster.evaluation(GOLD, "freshness", None).passed
    assert shop.rows(
        f"SELECT passed FROM meta.checks WHERE table_name = '{GOLD}' AND check_name = 'event_lag' "
        "ORDER BY checked_at"
    ) == [(True,), (False,)]


def test_an_outside_asset_lands_the_files_of_a_source(shop, dagster):
    @dg.asset(key=["shop", "export"])
    def export():
        shop.trade(1)

    source = replace(sales, after="shop/export")
    shop.declare(replace(daily_revenue, inputs=[replace(sales_lines, inputs=[source])]))
    own = dg.Definitions(assets=[export], jobs=[dg.define_asset_job("everything")])

    ran = dagster.run(
        "everything", *march(1, 1), definitions=dg.Definitions.merge(dagster.definitions, own)
    )

    assert ran.success
    assert shop.revenue() == {1: 3}

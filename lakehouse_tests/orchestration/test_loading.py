"""Any project that builds also loads in Dagster, alone or beside other definitions."""

from dataclasses import replace
from datetime import date

import dagster as dg
import polars as pl
import pytest
from dagster._core.remote_representation.external_data import RepositorySnap
from dagster._serdes import serialize_value
from dagster_duckdb import DuckDBResource

import lakehouse as lh
from lakehouse.cli.results import record_release
from lakehouse.engine.build import build
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.progress import no_progress
from lakehouse_tests.lakes import GOLD, Shop, march, schema
from lakehouse_tests.orchestration.dagster_view import Dagster, asset_key

FILLS = lh.Source("bronze.fills", columns={"day": date, "litres": int})
DAILY = {"schema": schema(day=pl.Date, litres=int), "partition_by": "day"}
FUEL = lh.Table("silver.fuel", inputs=[FILLS], sql="SELECT day, litres FROM bronze.fills", **DAILY)


def gold(name, sql="FROM silver.fuel", **options):
    return lh.Table(f"gold.{name}", inputs=[FUEL], sql=sql, **DAILY | options)


def load(definitions):
    """Do all that a code server does, and return the asset graph."""
    dg.Definitions.validate_loadable(definitions)
    serialize_value(RepositorySnap.from_def(definitions.get_repository_def()))
    return definitions.resolve_asset_graph()


def whole(name, sql="SELECT sum(litres)::BIGINT AS litres FROM silver.fuel", **options):
    return gold(
        name, sql, partition_by=None, grain=None, **{"schema": schema(litres=int)} | options
    )


ODD = {
    "names of checks": [
        gold(n) for n in ("fuel", "fuel_cost", "fuel__cost", "fuel_schema_overall")
    ],
    "keywords": [whole(name) for name in ("context", "input", "lakehouse", "a_", "a" * 200)],
    "text": [
        whole(
            "a", description="```\n{x} %s \x00 é", contract=lh.Contract(consumers=["", "a,b", 7])
        ),
        whole("b", description=None),
        whole(
            "c",
            """SELECT litres AS "é/ x.y", litres AS "dagster/row_count" FROM silver.fuel""",
            schema=schema(**{"é/ x.y": int, "dagster/row_count": int}),
        ),
    ],
    "outside assets": [
        replace(FILLS, after=["a/b", "a_b", "a/b", "input", "my crm/é", "", "bronze/fills"])
    ],
    "a source after another": [
        FUEL,
        replace(FILLS, name="bronze.b", after="silver/fuel", optional=True),
    ],
    "every grain": [
        whole("total"),
        *(
            gold(
                grain,
                f"SELECT date_trunc('{grain}', day)::DATE AS day, litres FROM silver.fuel",
                grain=grain,
            )
            for grain in ("week", "month", "quarter", "year")
        ),
    ],
}


@pytest.mark.parametrize("kind", ODD)
def test_an_odd_project_loads_and_runs(lake_for, kind):
    lake = lake_for(*ODD[kind], end="2011-03-02")
    lake.land("fills/2011-03-01.csv", "day,litres", "2011-03-01,5")
    assert lake.build().passed

    with Dagster.beside(lake) as dagster:
        keys = load(dagster.definitions).materializable_asset_keys
        assert keys == set(map(asset_key, lake.workspace.tables))
        assert dagster.run("build", *march(1, 1)).success


def test_a_project_that_has_not_started_loads(lake_for):
    lake = lake_for(FUEL, start="2999-01-01", end=None)
    with Dagster.beside(lake) as dagster:
        assert asset_key(FUEL.name) in load(dagster.definitions).materializable_asset_keys


def test_any_text_is_an_owner():
    shown = {
        "@growth": "team:growth",
        "@": "team:_",
        "Data Engineering": "team:Data_Engineering",
        "ann@example.com": "ann@example.com",
        "Ann <ann@example.com>": "team:Ann__ann_example_com_",
        "ann@example.solutions": "team:ann_example_solutions",
        "équipe": "team:équipe",
    }
    tables = {o: whole(f"t{n}", contract=lh.Contract(owner=o)) for n, o in enumerate(shown)}
    graph = load(lh.dagster_definitions(lh.Project(list(tables.values()), start="2011-03-01")))

    nodes = {owner: graph.get(asset_key(table.name)) for owner, table in tables.items()}
    assert {node.metadata["owner"]: node.owners[0] for node in nodes.values()} == shown


def test_the_resource_can_make_way_for_your_own():
    own = DuckDBResource(database="mine.duckdb")
    ours = lh.dagster_definitions(Shop.PROJECT, resource="lake")

    merged = dg.Definitions.merge(ours, dg.Definitions(resources={"duckdb": own}))

    load(merged)
    assert merged.resources["duckdb"] is own
    assert merged.resources["lake"].database.endswith("lakehouse.duckdb")


def test_two_projects_share_a_code_location_and_an_instance(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "dagster"))
    shops = {prefix: Shop(tmp_path / prefix) for prefix in ("north", "south")}
    for prefix, shop in shops.items():
        days = {"start": "2011-03-01", "end": "2011-03-02"}
        shop.use(lh.Project([daily_revenue], key_prefix=prefix, name=prefix, **days))
    north, south = shops.values()
    north.trade(1)
    south.trade(1, 2)
    merged = dg.Definitions.merge(
        *(lh.dagster_definitions(s.workspace.project, home=s.home) for s in shops.values())
    )

    assert load(merged).get(asset_key(f"north.{GOLD}")).group_name == "north_gold"
    assert sorted(merged.resources) == ["north_duckdb", "south_duckdb"]
    assert {sensor.name for sensor in merged.sensors} > {"north_landing", "south_landing"}
    with Dagster.beside(north) as dagster:
        assert dagster.run("north_build", *march(1, 1), definitions=merged).success
        record_release(south.workspace, build(south.workspace, south.scope()), no_progress)

        assert [run.job_name for run in dagster.instance.get_runs()] == [
            "south_build_stale",
            "north_build",
        ]
        assert {key.path[0] for key in dagster.instance.get_asset_keys()} == {"north", "south"}
        rows = [dagster.facts(f"{p}.{GOLD}", "2011-03-01")["dagster/row_count"] for p in shops]
    assert rows == [1, 2]


@pytest.mark.parametrize("prefix", ["", "a/b", "my shop", ["a"]])
def test_a_prefix_that_dagster_would_refuse_is_refused_where_it_is_declared(prefix):
    with pytest.raises(lh.LakehouseError, match="Use letters, digits"):
        lh.Project([FUEL], start="2011-03-01", key_prefix=prefix)

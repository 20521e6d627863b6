"""The component, in a code location of someone else's, through `dg`."""

import gzip
import tomllib
from pathlib import Path

import dagster as dg
import pytest
import yaml

import lakehouse as lh
from lakehouse import load_project
from lakehouse.orchestration import component
from lakehouse_tests.lakes import CHECKOUT, Lake
from lakehouse_tests.orchestration.dagster_view import QUIET

TYPE = "lakehouse.orchestration.component.LakehouseProject"
PYPROJECT = """
[project]
name = "team"
version = "1"
[tool.dg]
directory_type = "project"
[tool.dg.project]
root_module = "team"
"""
DEFINITIONS = """
from pathlib import Path
import dagster as dg

@dg.definitions
def defs():
    return dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""
PROJECT = """
import pandera.polars as pa
import lakehouse as lh

source = lh.Source("bronze.fills", columns={{"litres": int}})
schema = pa.DataFrameSchema({{"litres": pa.Column(int)}})
sql = "SELECT litres FROM bronze.fills"
fuel = lh.Table("silver.fuel", schema=schema, inputs=[source], sql=sql, grain=None)
project = lh.Project([fuel], start="2011-03-01", end="2011-03-02", key_prefix={!r})
"""


@pytest.fixture
def root(tmp_path):
    (tmp_path / "team/defs").mkdir(parents=True)
    (tmp_path / "team/__init__.py").touch()
    (tmp_path / "team/defs/__init__.py").touch()
    (tmp_path / "team/definitions.py").write_text(DEFINITIONS)
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    return tmp_path


def load(root, **attributes):
    context = type("Context", (), {"project_root": root})
    return component.LakehouseProject(**attributes).build_defs(context)


def test_dg_scaffolds_checks_and_launches_a_project(root, monkeypatch):
    # An editable install may be older than the entry points, so give it those of the checkout.
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["entry-points"]
    (installed := root / "lakehouse-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: lakehouse\nVersion: 0\n")
    lines = [f"[{group}]\n{k} = {v}" for group in declared for k, v in declared[group].items()]
    (installed / "entry_points.txt").write_text("\n".join(lines))
    (root / "fuel.py").write_text(PROJECT.format(None))
    lake = Lake(root / "fuel_data", load_project(str(root / "fuel.py")))
    lake.land("fills/2011-03-01.csv", "litres", "5")

    def run(*arguments):
        environment = {"PYTHONPATH": f"{root}:{CHECKOUT}", "LAKEHOUSE_HOME": "elsewhere"}
        ran = lake.run("dg", *arguments, cwd=root, **environment)
        assert ran.status == 0, ran.out + ran.err
        return ran.out

    run("scaffold", "defs", TYPE, "fuel", "--project", "fuel.py", "--home", "fuel_data")
    assert yaml.safe_load(Path("team/defs/fuel/defs.yaml").read_text()) == {
        "type": TYPE,
        "attributes": {"project": "fuel.py", "home": "fuel_data", "automate": False},
    }
    run("check", "yaml")
    run("launch", "--job", "build_stale")
    assert lake.rows("SELECT litres FROM silver.fuel") == [(5,)]


def test_two_files_are_two_projects_that_each_record_their_own_code(root, monkeypatch):
    monkeypatch.chdir(root / "team")
    lakes = {}
    for name in ("north", "south"):
        (root / f"{name}.py").write_text(PROJECT.format(name))
        lakes[name] = Lake(root / name, load_project(str(root / f"{name}.py")))
        lakes[name].land("fills/2011-03-01.csv", "litres", len(lakes))

    both = dg.Definitions.merge(*(load(root, project=f"{n}.py", home=n) for n in lakes))

    for litres, (name, lake) in enumerate(lakes.items(), 1):
        assert both.resolve_job_def(f"{name}_build_stale").execute_in_process(QUIET).success
        assert lake.rows("SELECT litres FROM silver.fuel") == [(litres,)]
        (code,) = (root / name / "lake/_code").iterdir()
        assert f"{name}.py" in gzip.decompress(code.read_bytes()).decode()


def test_the_project_defaults_to_that_of_pyproject_toml(root):
    with pytest.raises(lh.LakehouseError, match="Name a project"):
        load(root)
    (root / "fuel.py").write_text(PROJECT.format(None))
    (root / "pyproject.toml").write_text('[tool.lakehouse]\nproject = "fuel.py"')

    definitions = load(root, nightly=None, automate=True, resource="lake")

    assert [each.name for each in definitions.schedules] == ["contracts"]
    assert {each.default_status.name for each in definitions.sensors} == {"RUNNING"}
    assert definitions.resources["lake"].database == str(root / "data/lakehouse.duckdb")

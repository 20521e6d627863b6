"""What is public stays public. Add to surface.txt, and never take from it."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import dagster
import pytest
import yaml

import lakehouse as lh
from lakehouse.cli.app import root_command
from lakehouse.settings import Settings

SURFACE = Path(__file__).with_name("surface.txt")
# Users' dagster.yaml files name these, so they must stay importable from here.
DAGSTER_MODULE, DAGSTER_CLASSES = (
    "lakehouse.orchestration.instance",
    ("BulkInstance", "HomeStorage"),
)


def surface():
    for name in lh.__all__:
        value = getattr(lh, name)
        yield f"lh.{name}{_parameters(value)}"
        for member, method in vars(value).items() if name == "PublishedRelease" else ():
            if not member.startswith("_"):
                yield f"lh.{name}.{member}{_parameters(method)}"
    yield from (f"{DAGSTER_MODULE}.{name}" for name in DAGSTER_CLASSES)
    component = import_module("lakehouse.orchestration.component").LakehouseProject  # in defs.yaml
    yield " ".join([f"{component.__module__}.{component.__name__}", *component.model_fields])
    yield from (f"LAKEHOUSE_{name.upper()}" for name in Settings.variables())
    yield from _commands("lakehouse", root_command())


def _parameters(value):
    if isinstance(value, property) or value in (lh.LakehouseError, lh.PublishedRelease):
        return ""
    signature = inspect.signature(value)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def _commands(name, command):
    yield " ".join([name, *(option for each in command.params for option in each.opts)])
    for own, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _commands(f"{name} {own}", inner)


def meta_tables(shop):
    sql = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'meta'"
    for table in shop.cli("query", sql, "--json").json:
        name = f"meta.{table['table_name']}"
        header = shop.cli("query", f"FROM {name} LIMIT 0", "--csv").out
        yield " ".join([name, *header.strip().split(",")])


def test_the_api_the_settings_the_commands_and_the_meta_tables_are_as_recorded(shop):
    shop.build()
    assert sorted([*surface(), *meta_tables(shop)]) == sorted(SURFACE.read_text().splitlines())


def test_workspace_yaml_can_load_the_definitions_module(shop, monkeypatch):
    for name, value in shop.environment.items():
        monkeypatch.setenv(name, value)
    definitions = import_module("lakehouse.definitions").defs()
    assert dagster.AssetKey(["gold", "daily_revenue"]) in definitions.resolve_all_asset_keys()


@pytest.mark.parametrize("name", DAGSTER_CLASSES)
def test_a_class_that_dagster_yaml_names_imports_from_where_it_did(name):
    assert inspect.isclass(getattr(import_module(DAGSTER_MODULE), name))


def test_the_dagster_yaml_that_init_writes_names_only_those_classes(shop):
    assert shop.cli("init", "new").status == 0
    written = yaml.safe_load(Path("new/dagster.yaml").read_text())
    named = [written["instance_class"], written["storage"]["custom"]]
    assert named == [{"module": DAGSTER_MODULE, "class": name} for name in DAGSTER_CLASSES]


def test_the_manual_has_each_public_name():
    page = (SURFACE.parents[1] / "docs" / "api.md").read_text()
    assert [name for name in lh.__all__ if f"`{name}" not in page] == []

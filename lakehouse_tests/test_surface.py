"""What is public stays public. Add to surface.txt, and never take from it."""

import inspect
import re
from pathlib import Path

import typer

import lakehouse as lh
from lakehouse import cli
from lakehouse.observe.query import query
from lakehouse.orchestration.instance import BulkInstance, HomeStorage
from lakehouse.settings import Settings
from lakehouse.storage.meta import VIEWS

SURFACE = Path(__file__).with_name("surface.txt")


def surface():
    for name in lh.__all__:
        value = getattr(lh, name)
        yield f"lh.{name}{_parameters(value)}"
        for member, method in vars(value).items() if name == "PublishedRelease" else ():
            if not member.startswith("_"):
                yield f"lh.{name}.{member}{_parameters(method)}"
    yield from (f"{each.__module__}.{each.__name__}" for each in (BulkInstance, HomeStorage))
    yield from (f"LAKEHOUSE_{name.upper()}" for name in Settings.model_fields)
    yield from _commands("lakehouse", typer.main.get_command(cli.app))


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


def meta_tables(release):
    for name in VIEWS:
        with query(release, f"FROM {name}") as answer:
            yield " ".join([name, *answer.columns])


def test_the_api_the_settings_the_commands_and_the_meta_tables_are_as_recorded(shop):
    shop.build()
    found = [*surface(), *meta_tables(shop.workspace.current_release())]
    assert found == SURFACE.read_text().splitlines()


def test_the_manual_has_each_public_name():
    page = (SURFACE.parents[1] / "docs" / "api.md").read_text()
    assert [name for name in lh.__all__ if f"`{name}" not in page] == []

"""What dbt makes of a project, and starting dbt to find that out."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, field, json

from lakehouse.errors import DeclarationError, UsageError
from lakehouse.settings import Settings

T = TypeVar("T")
Json = dict[str, Any]


class Dependencies(Struct):
    nodes: list[str] = []
    macros: list[str] = []


class Node(Struct):
    """A model, seed, snapshot, test, source, hook, macro or exposure, as dbt's manifest has it."""

    unique_id: str
    name: str
    resource_type: str = ""
    original_file_path: str = ""
    database: str | None = None
    schema: str | None = None
    alias: str = ""
    identifier: str = ""  # a source's alias
    relation_name: str | None = None
    config: Json = {}
    description: str | None = None
    columns: dict[str, Json] = {}
    constraints: list[Json] = []
    tags: list[str] = []
    meta: Json = {}
    owner: Json = {}
    language: str = "sql"
    raw_code: str = ""
    macro_sql: str = ""
    depends_on: Dependencies = field(default_factory=Dependencies)
    attached_node: str | None = None
    loaded_at_field: str | None = None
    freshness: Json | None = None

    @property
    def relation(self) -> tuple[str, str, str]:
        """Its database, schema and name, in lower case."""
        parts = self.database or "", self.schema or "", self.alias or self.identifier
        return parts[0].lower(), parts[1].lower(), parts[2].lower()


class Manifest(Struct):
    metadata: Json
    nodes: dict[str, Node]
    sources: dict[str, Node]
    macros: dict[str, Node]
    exposures: dict[str, Node]
    groups: dict[str, Node]
    unit_tests: dict[str, Node] = {}


class Extent(Struct):
    """The days in a model's time column, and how many rows have none."""

    column: str
    first: str | None
    last: str | None
    nulls: int


class Compiled(Struct):
    """One node once dbt has compiled it, or why it could not."""

    sql: str = ""
    error: str = ""
    columns: dict[str, str] = {}  # with DuckDB's types
    time: Extent | None = None


class Attached(Struct):
    path: str
    type: str | None


class Compilation(Struct):
    """What `driver.py` finds besides the manifest."""

    nodes: dict[str, Compiled]
    database: str
    warehouse: str  # its path, if it exists
    stored: list[tuple[str, str]]  # its tables, by schema and name
    attached: dict[str, Attached]
    settings: list[str]  # the names of those in the profile
    zone: str
    provided: dict[str, str]  # by source: the table or landing folder that stands for it
    asking: list[str]  # the nodes whose macros asked about more than columns
    variables: list[str]  # of the environment, that it read


def compile_project(
    folder: Path, scratch: Path, settings: Settings, zone: str, offered: Mapping[str, str]
) -> tuple[Manifest, Compilation]:
    """Have dbt compile a project. Each seed is left in `scratch` as Parquet, under its id."""
    found = run_driver("compile", folder, scratch, settings, Compilation, zone, offered)
    return json.decode((scratch / "manifest.json").read_bytes(), type=Manifest), found


def run_driver(
    action: str,
    folder: Path,
    scratch: Path,
    settings: Settings,
    kind: type[T],
    zone: str,
    offered: Mapping[str, str],
) -> T:
    """Run `driver.py` in a project's folder. Raises DeclarationError with dbt's message.

    `offered` has what follows FROM for each table or landing folder that may stand for a source.
    """
    (scratch / "offered.json").write_bytes(json.encode(offered))
    script = Path(__file__).with_name("driver.py")
    command = [dbt_python(settings), "-P", str(script), action, str(scratch), settings.dbt_vars]
    environment = os.environ | {"DO_NOT_TRACK": "1", "TZ": zone}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise DeclarationError(str(folder), f"dbt cannot {action} it. {said}")
    return json.decode((scratch / "answer.json").read_bytes(), type=kind)


def dbt_python(settings: Settings) -> str:
    """Return the Python that has dbt: the one that is set, this one, or that of `dbt` on PATH."""
    if settings.dbt_python:
        found = shutil.which(settings.dbt_python)
    elif find_spec("dbt"):
        found = sys.executable
    else:
        command = shutil.which("dbt")
        found = command and shutil.which("python", path=Path(command).resolve().parent)
    if not found:
        fix = "Install lakehouse[dbt], or set LAKEHOUSE_DBT_PYTHON to a Python that has dbt-duckdb."
        raise UsageError(f"A dbt project needs dbt. {fix}")
    return os.path.abspath(found)

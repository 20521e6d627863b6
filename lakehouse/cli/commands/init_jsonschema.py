"""The `init` and `jsonschema` commands."""

import json
import shlex
import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from lakehouse.cli.options import Json, Zone, flag, option
from lakehouse.cli.output import print_answer, write_file
from lakehouse.errors import UsageError
from lakehouse.installation import requirement

_STARTER = Path(__file__).parents[1] / "starter"
_DAYS = 7  # of sample data
_ORDERS = 24  # in each day
_LANDING = "data/landing"
_SCHEMAS = Path(".schemas")
_NEXT_STEPS = (
    "lakehouse build",
    "lakehouse status",
    "dagster asset list -m lakehouse.definitions",
    "dagster dev",
)
_FROM = "Files, or a folder of them, to write SQL for. They are copied into the landing folder."


def init(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="DIR", help="It is created if it is missing.")
    ] = None,
    sql: Annotated[bool, flag("--sql", "Write SQL and YAML files, not Python.")] = False,
    data: Annotated[list[Path] | None, option("FILES", _FROM, "--from")] = None,
    timezone: Zone = "UTC",
    as_json: Json = False,
) -> None:
    """Write a small working project with a CI workflow, on sample data or on your own."""
    from lakehouse.engine.compile.project import CompiledProject
    from lakehouse.engine.workspace.loading import load_project
    from lakehouse.reporting.drafts.folder import draft_folder
    from lakehouse.reporting.odcs import SUFFIX, as_yaml

    folder, data = _folder_and_data(paths or [], data or [])
    today = datetime.now(UTC).date()
    is_python = not (sql or data)
    files = _rendered("common", has_tests=not data)
    notes: list[str] = []
    copies: dict[str, Path] = {}  # the user's files, by their paths in the project
    if data:
        draft = draft_folder(data, timezone, today)
        files |= draft.files
        notes = draft.notes
        copies = {f"{_LANDING}/{name}": path for name, path in draft.deliveries.items()}
    elif timezone != "UTC":
        raise UsageError("--timezone is for the times in your own files. Give those with --from.")
    else:
        days = [today - timedelta(days=_DAYS - n) for n in range(_DAYS)]
        files |= _rendered("sql" if sql else "python", start=days[0])
        files |= {f"{_LANDING}/orders/{day}.csv": _orders(day) for day in days}
    if not is_python:
        files |= {str(_SCHEMAS / name): text for name, text in _schemas().items()}
    copies = {n: path for n, path in copies.items() if (folder / n).resolve() != path.resolve()}
    for path in (folder / name for name in (*files, *copies, "contracts")):
        if path.exists():
            raise UsageError(f"{path} exists already. Give init a folder without it.", value=path)
    written = [write_file(folder / name, text.encode()) for name, text in files.items()]
    for name, path in copies.items():
        written.append(write_file(folder / name, b""))
        shutil.copy2(path, folder / name)  # with its time, which may say when it arrived
    project = load_project(folder.absolute() / ("shop.py" if is_python else ""))
    for name, table in CompiledProject(project).items():
        written.append(write_file(folder / f"contracts/{name}{SUFFIX}", as_yaml(table).encode()))
    where = "shop.py" if is_python else "bronze/, silver/ and gold/"
    steps = f"cd {shlex.quote(str(folder))}", *_NEXT_STEPS
    text = "\n  ".join([f"Wrote a project in {folder}. Its tables are in {where}. Next:\n", *steps])
    answer = {"folder": folder.absolute(), "files": written, "notes": notes}
    print_answer(as_json, answer, "\n".join([*notes, text]))


def jsonschema(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put them.")] = _SCHEMAS,
    as_json: Json = False,
) -> None:
    """Write the JSON Schemas with which an editor checks a project's YAML."""
    written = [write_file(folder / name, text.encode()) for name, text in _schemas().items()]
    print_answer(as_json, {"files": written}, "\n".join(f"Wrote {path}." for path in written))


def _folder_and_data(paths: list[Path], data: list[Path]) -> tuple[Path, list[Path]]:
    """Return the folder to write in, and the paths of the data.

    A shell expands `--from *.csv` to several arguments, of which only the first goes to `--from`.
    """
    more = [path for path in paths if data and path.is_file()]
    folders = [path for path in paths if path not in more]
    if data and not folders:
        folders = [Path()]
    if len(folders) != 1:
        raise UsageError("Give init one folder to write in. For folders of data, repeat --from.")
    return folders[0], [*data, *more]


def _rendered(part: str, **values: object) -> dict[str, str]:
    """Return the files of one part of the starter project, by their paths in the project."""
    import jinja2

    files = {}
    for template in sorted((_STARTER / part).rglob("*.jinja")):
        name = template.relative_to(_STARTER / part).as_posix().removesuffix(".jinja")
        text = jinja2.Template(template.read_text(encoding="utf-8"), keep_trailing_newline=True)
        files[name.removeprefix("dot")] = text.render(requirement=requirement(), **values)
    return files


def _schemas() -> dict[str, str]:
    from lakehouse.projects.folder.forms import json_schemas

    return {f"{kind}.json": json.dumps(each, indent=2) for kind, each in json_schemas().items()}


def _orders(day: date) -> str:
    """Return a day of made-up orders as CSV, one for each hour."""
    amounts = (5 + (day.toordinal() + hour) * 37 % 90 for hour in range(_ORDERS))
    lines = (f"{day:%m%d}-{n},{day} {n:02d}:30,{amount}.50\n" for n, amount in enumerate(amounts))
    return "id,placed_at,amount\n" + "".join(lines)

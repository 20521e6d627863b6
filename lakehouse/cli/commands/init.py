"""`init`."""

import shlex
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from lakehouse.cli.options import Json
from lakehouse.cli.output import print_json, write_file
from lakehouse.errors import UsageError
from lakehouse.installation import requirement

_STARTER = Path(__file__).parents[1] / "starter"
_DAYS, _ORDERS = 7, 24


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is made if need be.")],
    as_json: Json = False,
) -> None:
    """Write a small working project, with sample data, a test and a CI workflow."""
    import jinja2

    from lakehouse.engine.compile.project import CompiledProject
    from lakehouse.projects.python import load_project
    from lakehouse.reporting.odcs import SUFFIX, as_yaml

    start = datetime.now(UTC).date() - timedelta(days=_DAYS)
    files = {
        f"data/landing/orders/{day}.csv": _orders(day)
        for day in (start + timedelta(n) for n in range(_DAYS))
    }
    for template in sorted(_STARTER.rglob("*.jinja")):
        name = template.relative_to(_STARTER).as_posix().removesuffix(".jinja").removeprefix("dot")
        text = jinja2.Template(template.read_text(encoding="utf-8"), keep_trailing_newline=True)
        files[name] = text.render(start=start, requirement=requirement())
    if taken := [name for name in (*files, "contracts") if (folder / name).exists()]:
        raise UsageError(f"{folder / taken[0]} exists already. Give init a folder without it.")
    written = [write_file(folder / name, text.encode()) for name, text in files.items()]
    for name, table in CompiledProject(load_project(str(folder / "shop.py"))).items():
        written += [write_file(folder / f"contracts/{name}{SUFFIX}", as_yaml(table).encode())]
    if as_json:
        print_json({"folder": folder.absolute(), "files": written})
    else:
        print(f"Wrote a project in {folder}. Its tables are in shop.py. Next:\n")
        steps = f"cd {shlex.quote(str(folder))}", "lakehouse build", "lakehouse status"
        print(*(f"  {step}" for step in (*steps, "dagster dev")), sep="\n")


def _orders(day: date) -> str:
    """Made-up ones, one an hour."""
    amounts = (5 + (day.toordinal() + hour) * 37 % 90 for hour in range(_ORDERS))
    lines = (f"{day:%m%d}-{n},{day} {n:02d}:30,{amount}.50\n" for n, amount in enumerate(amounts))
    return "id,placed_at,amount\n" + "".join(lines)

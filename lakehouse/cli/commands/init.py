"""The `init` command."""

import shlex
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from lakehouse.cli.options import Json
from lakehouse.cli.output import print_answer, write_file
from lakehouse.errors import UsageError
from lakehouse.installation import requirement

_STARTER = Path(__file__).parents[1] / "starter"
_DAYS, _ORDERS = 7, 24


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is created if it is missing.")],
    as_json: Json = False,
) -> None:
    """Write a small working project, with sample data, a test and a CI workflow."""
    import jinja2

    from lakehouse.engine.compile.project import CompiledProject
    from lakehouse.projects.python import load_project
    from lakehouse.reporting.odcs import SUFFIX, as_yaml

    start = datetime.now(UTC).date() - timedelta(days=_DAYS)
    days = (start + timedelta(days=n) for n in range(_DAYS))
    files = {f"data/landing/orders/{day}.csv": _orders(day) for day in days}
    for template in sorted(_STARTER.rglob("*.jinja")):
        name = template.relative_to(_STARTER).as_posix().removesuffix(".jinja").removeprefix("dot")
        text = jinja2.Template(template.read_text(encoding="utf-8"), keep_trailing_newline=True)
        files[name] = text.render(start=start, requirement=requirement())
    for path in (folder / name for name in (*files, "contracts")):
        if path.exists():
            raise UsageError(f"{path} exists already. Give init a folder without it.", value=path)
    written = [write_file(folder / name, text.encode()) for name, text in files.items()]
    for name, table in CompiledProject(load_project(str(folder / "shop.py"))).items():
        written += [write_file(folder / f"contracts/{name}{SUFFIX}", as_yaml(table).encode())]
    steps = f"cd {shlex.quote(str(folder))}", "lakehouse build", "lakehouse status", "dagster dev"
    text = "\n  ".join([f"Wrote a project in {folder}. Its tables are in shop.py. Next:\n", *steps])
    print_answer(as_json, {"folder": folder.absolute(), "files": written}, text)


def _orders(day: date) -> str:
    """Return a day of made-up orders as CSV, one for each hour."""
    amounts = (5 + (day.toordinal() + hour) * 37 % 90 for hour in range(_ORDERS))
    lines = (f"{day:%m%d}-{n},{day} {n:02d}:30,{amount}.50\n" for n, amount in enumerate(amounts))
    return "id,placed_at,amount\n" + "".join(lines)

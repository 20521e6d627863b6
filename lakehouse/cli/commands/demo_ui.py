"""The `demo` and `ui` commands."""

import os
import shutil
import sys
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.commands.doctor_monitor_report import write_report
from lakehouse.cli.options import Env, Json
from lakehouse.cli.output import counted, plain, print_answer, print_json
from lakehouse.cli.results import exit_status, print_result, record_release
from lakehouse.cli.session import (
    EXAMPLE,
    current_settings,
    open_log,
    open_session,
    open_workspace,
    working,
)
from lakehouse.errors import UsageError

if TYPE_CHECKING:
    from lakehouse.settings import Settings

_DEMO_DAYS = 90
_DEMO_MARK = ".lakehouse-demo"
_NEXT_STEPS = """
Try next:
  {lakehouse} status
  {lakehouse} query "SELECT * FROM gold.daily_revenue ORDER BY day DESC, revenue DESC LIMIT 10"
  {lakehouse} quarantine
  {lakehouse} verify
  {lakehouse} ui"""


def demo(as_json: Json = False) -> int:
    """Land 90 days of generated shop sales, and build them. Safe to run again."""
    from lakehouse.engine.build import build
    from lakehouse.examples.retail import project
    from lakehouse.examples.retail.generator import deliveries

    settings = current_settings()
    yesterday = datetime.now(project.zone).date() - timedelta(days=1)
    if not isinstance(landing := settings.landing_path, Path):
        raise UsageError("The demo lands its files on this machine. Unset LAKEHOUSE_LANDING.")
    start = _claim(settings, landing, yesterday - timedelta(days=_DEMO_DAYS - 1))
    with working() as progress:
        landed = sum(_land(landing / name, text) for name, text in deliveries(start, yesterday))
        chosen = {"project": EXAMPLE, "start": start, "end": None}
        workspace = open_workspace(settings.model_copy(update=chosen))
        result = build(workspace, workspace.scope(), progress=progress)
        result = record_release(workspace, result, progress)
        report = write_report(workspace)
    if as_json:
        about = {"generated": True, "report": report, "landed": landed, "start": start}
        print_json(about | plain(result))
    else:
        print(f"This data is generated: a made-up shop's sales from {start} to {yesterday}.")
        print(f"Landed {counted(landed, 'new delivery')} in {settings.landing_path}.\n")
        print_result(workspace, result)
        print(f"\nThe report is at {report}")
        print(_NEXT_STEPS.format(lakehouse=_command()))
    return exit_status(result)


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to serve on.")] = 3000,
    host: Annotated[str, typer.Option(help="The address. The UI has no login.")] = "127.0.0.1",
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Serve the Dagster UI for this project and lake, until Ctrl-C."""
    from lakehouse.orchestration.home import prepare_home

    if env is not None:
        os.environ["LAKEHOUSE_DAGSTER_ENV"] = env  # for the code location's process
    with open_session(current_settings().for_dagster()) as (workspace, _):
        workspace.current_release()
        workspace.tables.check()  # a mistake in the project is one line here, and a traceback there
    url = f"http://{host}:{port}"
    print_answer(as_json, {"url": url}, f"Starting the Dagster UI at {url}")
    sys.stdout.flush()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ["DAGSTER_HOME"] = str(prepare_home(workspace.settings))
    has_workspace = Path("workspace.yaml").exists()
    target = ["-w", "workspace.yaml"] if has_workspace else ["-m", "lakehouse.definitions"]
    serve = ["-m", "dagster", "dev", *target, "--host", host, "--port", str(port)]
    os.execv(sys.executable, [sys.executable, *serve])


def _claim(settings: "Settings", landing: Path, start: date) -> date:
    """Mark the landing folder as the demo's, and return the day on which its sales start.

    Raises UsageError if the folder or the lake holds other data.
    """
    recorded = open_log().latest().manifest.identity
    mark = landing / _DEMO_MARK
    if mark.exists():
        start = date.fromisoformat(mark.read_text().strip())
    elif any(path.is_file() for path in landing.rglob("*")):
        raise _not_ours(landing)
    if recorded and not (mark.exists() and (recorded.project, recorded.start) == ("retail", start)):
        raise _not_ours(settings.lake_path)
    if not mark.exists():
        landing.mkdir(parents=True, exist_ok=True)
        mark.write_text(start.isoformat())
    return start


def _not_ours(folder: Path | str) -> UsageError:
    return UsageError(
        f"{folder} holds data that the demo did not make. Give the demo an empty LAKEHOUSE_HOME, "
        "and unset LAKEHOUSE_LANDING and LAKEHOUSE_LAKE."
    )


def _land(path: Path, text: str) -> bool:
    """Write a delivery unless it exists, and return whether it is new. The user's edits stay."""
    if path.exists():
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.tmp")
    temporary.write_text(text, encoding="utf-8", newline="")
    temporary.replace(path)
    return True


def _command() -> str:
    """Return the command that runs this program, even if its virtualenv is not active."""
    script = Path(sys.argv[0])
    if shutil.which("lakehouse") or script.name != "lakehouse":
        return "lakehouse"
    return str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)

"""The functions that open what a command works on, and show its progress."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lakehouse.errors import UsageError
from lakehouse.progress import Progress, no_progress

if TYPE_CHECKING:
    from lakehouse.engine.workspace.workspace import Workspace
    from lakehouse.orchestration.recorder_process import RecorderProcess
    from lakehouse.settings import Settings
    from lakehouse.storage.metadata.log import ReleaseLog
    from lakehouse.storage.records import ProjectIdentity

logger = logging.getLogger(__name__)

EXAMPLE = "lakehouse.examples.retail"


def current_settings(**overrides: Any) -> "Settings":
    """Read the settings, importing pydantic only now. An override of None is ignored."""
    from lakehouse.settings import read_settings

    return read_settings(**{name: value for name, value in overrides.items() if value is not None})


def open_workspace(settings: "Settings | None" = None) -> "Workspace":
    """Open the configured project and its lake."""
    from lakehouse.engine.workspace.workspace import Workspace

    workspace = Workspace.open(settings or current_settings(), fallback=_example_if_meant)
    logger.info("Loaded a project of %d tables", len(workspace.project.tables))
    return workspace


def _example_if_meant(settings: "Settings", recorded: "ProjectIdentity | None") -> str:
    """Return the retail example for its own lake, repository or deliveries. Else raise."""
    from lakehouse.sources.connectors import landing_has_folder

    here, source = Path.cwd(), Path(*EXAMPLE.split("."))
    if (
        (recorded and recorded.project == "retail")
        or any((folder / source).is_dir() for folder in (here, *here.parents))
        or landing_has_folder(settings, "sales")
    ):
        return EXAMPLE
    raise UsageError(
        f"There is no project in {here}. Start one with `lakehouse init DIR`, or draft one from a "
        "file with `lakehouse profile FILE --draft`. If you have one, set LAKEHOUSE_PROJECT to it."
    )


def open_log() -> "ReleaseLog":
    """Open the lake's release log, for a command that needs no project."""
    from lakehouse.storage.metadata import log

    return log.open_log(current_settings())


@contextmanager
def open_session(settings: "Settings | None" = None) -> Iterator[tuple["Workspace", Progress]]:
    """Open the workspace inside `working()`, and yield it with the progress callback."""
    with working() as progress:
        yield open_workspace(settings), progress


@contextmanager
def early_recorder(arguments: Sequence[str]) -> Iterator["RecorderProcess | None"]:
    """Start Dagster's process for a build, before any slow import. A small build waits for it."""
    command = next((word for word in arguments if not word.startswith("-")), None)
    is_staged = any(word.startswith("--stage") for word in arguments)
    if command != "build" or is_staged or {"-h", "--help"} & {*arguments} or not _expects_release():
        yield None
        return
    from lakehouse.orchestration.recorder_process import RecorderProcess

    with closing(RecorderProcess()) as process:
        yield process


def _expects_release() -> bool:
    """Guess whether a build will publish, without importing anything slow."""
    home = Path(os.getenv("LAKEHOUSE_HOME") or "data")
    landing = Path(os.getenv("LAKEHOUSE_LANDING") or home / "landing")
    if "dagster" in sys.modules or not landing.is_dir():
        return False
    try:
        built = (home / "lakehouse.duckdb").stat().st_mtime
        return any(folder.stat().st_mtime > built for folder in landing.iterdir())
    except OSError:
        return True


@contextmanager
def working() -> Iterator[Progress]:
    """Yield a progress callback, which draws bars on a terminal.

    Anything that a project prints meanwhile goes to standard error, so that `--json` stays valid.
    """
    if not sys.stderr.isatty():
        with redirect_stdout(sys.stderr):
            yield no_progress
        return

    from rich import progress as rich
    from rich.console import Console

    columns = "{task.description}", rich.BarColumn(), rich.MofNCompleteColumn()
    console = Console(stderr=True)
    with rich.Progress(rich.SpinnerColumn(), *columns, console=console, transient=True) as bars:
        tasks: dict[str, rich.TaskID] = {}

        def show(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)

        with redirect_stdout(sys.stderr):
            yield show

"""The functions that open what a command works on, and show its progress."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lakehouse.errors import UsageError
from lakehouse.progress import Progress, no_progress

if TYPE_CHECKING:
    from lakehouse.engine.workspace.workspace import Workspace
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
        f"There is no project in {here}. Start one with `lakehouse init DIR`, or from your own "
        "files with `lakehouse init DIR --from FILES`. Or set LAKEHOUSE_PROJECT to yours."
    )


def open_log(env: str | None = None) -> "ReleaseLog":
    """Open the lake's release log, or an environment's, for a command that needs no project."""
    from lakehouse.storage.metadata import opening

    return opening.open_log(current_settings(env=env))


def settings_to_read(env: str | None) -> "Settings":
    """Return the settings for production, or for an environment once it is seen to be whole."""
    if env is not None:
        open_log(env).chosen(None)
    return current_settings(env=env)


@contextmanager
def open_session(settings: "Settings | None" = None) -> Iterator[tuple["Workspace", Progress]]:
    """Open the workspace inside `working()`, and yield it with the progress callback."""
    with working() as progress:
        yield open_workspace(settings), progress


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

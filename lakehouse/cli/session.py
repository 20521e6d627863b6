"""What a command works on, and how it shows that it is working."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from lakehouse.progress import Progress, no_progress

if TYPE_CHECKING:
    from lakehouse.engine.workspace.workspace import Workspace
    from lakehouse.settings import Settings
    from lakehouse.storage.metadata.log import ReleaseLog

EXAMPLE = "lakehouse.examples.retail"


def open_workspace(settings: "Settings | None" = None) -> "Workspace":
    from lakehouse.engine.workspace.workspace import Workspace
    from lakehouse.settings import read_settings

    return Workspace.open(settings or read_settings(), fallback=EXAMPLE)


def open_log() -> "ReleaseLog":
    """The lake alone, for a command that needs no project."""
    from lakehouse.settings import read_settings
    from lakehouse.storage.metadata import log

    return log.open_log(read_settings())


def expects_release() -> bool:
    """A guess at whether a build will publish, made before anything slow is imported."""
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
    """Progress bars on a terminal. What a project prints meanwhile goes to standard error."""
    if not sys.stderr.isatty():
        with redirect_stdout(sys.stderr):
            yield no_progress
        return

    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.SpinnerColumn(),
        "{task.description}",
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
    )
    with rich.Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        tasks: dict[str, rich.TaskID] = {}

        def show(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)

        with redirect_stdout(sys.stderr):
            yield show

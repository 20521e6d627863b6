"""`watch` and `eta`."""

import math
import signal
import sys
from contextlib import closing, redirect_stdout, suppress
from datetime import timedelta
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lakehouse.cli.options import First, Json, Last, Select
from lakehouse.cli.output import print_json, print_lines, span
from lakehouse.cli.session import open_workspace, working
from lakehouse.errors import UsageError
from lakehouse.tables.partitioning import WHOLE

if TYPE_CHECKING:
    from lakehouse.engine.build import BuildResult


def watch(
    select: Select = None,
    settle: Annotated[
        float,
        typer.Option(
            min=0, metavar="SECONDS", help="How long a file must be still, unless renamed."
        ),
    ] = 0.5,
    as_json: Json = False,
) -> None:
    """Publish each delivery as it lands, until Ctrl-C or SIGTERM."""
    from lakehouse.lineage.emit import emit_openlineage
    from lakehouse.operations.watch import watch
    from lakehouse.orchestration.recorder import BackgroundRecorder, Recorder

    stopping = Event()  # not an exception, which a library could take for a fault of its own
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    out, last = sys.stderr if as_json else sys.stdout, None
    with working():
        workspace = open_workspace()
        tables = workspace.project.select(select or ())
        workspace.tables.check()
        len(workspace.files.contents)  # read now, so that releases record the code that runs
    if not any(name.startswith("bronze.") for name in tables):
        raise UsageError("None of those tables is a source. Add what is upstream, as in +TABLE.")
    with (
        closing(BackgroundRecorder(Recorder(workspace))) as recorder,
        redirect_stdout(out),
        suppress(KeyboardInterrupt),
    ):
        for position, result in enumerate(watch(workspace, tables, timedelta(seconds=settle))):
            if result:
                last = result.release or last
                _print_build(emit_openlineage(workspace, result))
            print_lines(recorder.submit(result), "")
            if not position:
                print(f"Watching {workspace.settings.landing_path}")
                if workspace.project.keep_releases is None:
                    print("Every release is kept. To bound the lake's size, set keep_releases.")
            out.flush()
            if stopping.is_set():
                break
    if as_json:
        print_json({"release": last})


def _print_build(result: "BuildResult") -> None:
    built = (keys for name, keys in result.built.items() if not name.startswith("bronze."))
    if result.release:
        days = sorted({key for keys in built for key in keys} - {WHOLE})
        print(f"Release {result.release}: {span(days) or 'no new rows'}")
    if result.release or result.outages:
        print_lines([*result.notes, *result.problems], "see `lakehouse status`.")


def _rate(meaning: str) -> Any:
    return typer.Option(min=0, metavar="N", help=f"{meaning} By default, as measured.")


def eta(
    select: Select = None,
    first: First = None,
    last: Last = None,
    backlog: Annotated[float | None, _rate("Rows that are waiting.")] = None,
    arrivals: Annotated[float | None, _rate("Rows arriving each second.")] = None,
    capacity: Annotated[float | None, _rate("Rows built each second.")] = None,
    publish: Annotated[float | None, _rate("Seconds to publish.")] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 900 or 15m.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say how long until the data is usable, and whether that meets a deadline."""
    from lakehouse.reporting.eta import Flow
    from lakehouse.tables.durations import format_seconds, seconds_of

    given = {"backlog": backlog, "arrivals": arrivals, "capacity": capacity, "publish": publish}
    figures = {name: figure for name, figure in given.items() if figure is not None}
    if not all(map(math.isfinite, figures.values())):
        raise UsageError("Give each figure as a finite number.")
    if len(figures) < len(given):
        figures = _measured(select, first, last, figures)
    flow = Flow(**figures)
    limit = deadline and (
        float(deadline) if deadline.isdecimal() else seconds_of(deadline, "--deadline")
    )
    seconds = flow.seconds and round(flow.seconds, 3)
    needed = flow.capacity_for(limit) if isinstance(limit, float) else flow.arrivals
    is_in_time = seconds is not None and seconds <= limit if isinstance(limit, float) else None
    if as_json:
        whole = int(seconds) if seconds is not None and seconds.is_integer() else seconds
        print_json(
            {"seconds": whole, "meets_deadline": is_in_time, "capacity_needed": needed, **figures}
        )
        return
    print(
        f"{flow.backlog:,.0f} rows wait, {flow.arrivals:,.6g} arrive and {flow.capacity:,.0f} are "
        f"built each second, and publishing takes {format_seconds(flow.publish)}."
    )
    if seconds is None:
        print(
            f"Never: there is no spare capacity. It takes over {flow.arrivals:,.6g} rows a second."
        )
    else:
        print(
            f"Usable in {seconds:,.6g} s"
            + (f" ({format_seconds(seconds)})." if seconds >= 60 else ".")
        )
    if is_in_time:
        print(f"That meets the deadline of {deadline}.")
    elif deadline:
        remedy = (
            f"It takes {math.ceil(needed):,} rows a second"
            if needed
            else "Publishing alone takes that long"
        )
        print(f"That misses the deadline of {deadline}. {remedy}.")


def _measured(
    select: Select, first: First, last: Last, given: dict[str, float]
) -> dict[str, float]:
    from lakehouse.engine.build import plan
    from lakehouse.reporting.eta import measured_arrivals, measured_backlog, measured_speed

    with working():
        workspace = open_workspace()
        release = workspace.current_release()
        speed = measured_speed(workspace, release)
        if speed is None and "capacity" not in given:
            raise UsageError(
                "No build has been measured yet. Build a few days, or give --capacity."
            )
        capacity, publish = speed or (0, 0)
        found = {
            "arrivals": measured_arrivals(workspace, release),
            "capacity": capacity,
            "publish": publish,
        }
        if "backlog" not in given:
            stale = plan(workspace, workspace.scope(select, first, last))
            found["backlog"] = measured_backlog(workspace, stale)
    return {name: float(figure) for name, figure in (found | given).items()}

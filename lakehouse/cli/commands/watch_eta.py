"""The `watch` and `eta` commands."""

import math
import signal
import sys
from contextlib import closing, redirect_stdout, suppress
from datetime import timedelta
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

from lakehouse.cli.options import First, Json, Last, Select, option
from lakehouse.cli.output import print_json, print_lines, span
from lakehouse.cli.session import open_session
from lakehouse.errors import UsageError
from lakehouse.tables.durations import format_seconds, parse_duration
from lakehouse.tables.partitioning import WHOLE

if TYPE_CHECKING:
    from lakehouse.engine.build import BuildResult
    from lakehouse.engine.workspace.workspace import Workspace


def watch(
    select: Select = None,
    settle: Annotated[
        float, option("SECONDS", "How long a file must be unchanged, unless renamed.", min=0)
    ] = 0.5,
    as_json: Json = False,
) -> None:
    """Publish each delivery as it lands, until Ctrl-C or SIGTERM."""
    from lakehouse.lineage.emit import emit_openlineage
    from lakehouse.operations.watch import watch
    from lakehouse.orchestration.recorder import BackgroundRecorder, Recorder

    stopping = Event()  # not an exception, which a library could take for a fault of its own
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    out = sys.stderr if as_json else sys.stdout
    last = None
    with open_session() as (workspace, _):
        tables = workspace.project.select(select or ())
        workspace.tables.check()
        _ = workspace.files.contents  # read now, so that releases record the code that runs
    if not any(name.startswith("bronze.") for name in tables):
        raise UsageError("None of those tables is a source. Add what is upstream, as in +TABLE.")
    recorder = BackgroundRecorder(Recorder(workspace))
    with closing(recorder), redirect_stdout(out), suppress(KeyboardInterrupt):
        for position, result in enumerate(watch(workspace, tables, timedelta(seconds=settle))):
            if result:
                last = result.release or last
                _print_build(emit_openlineage(workspace, result))
            print_lines(recorder.submit(result), "")
            if not position:
                _print_watched(workspace, tables)
            out.flush()
            if stopping.is_set():
                break
    if as_json:
        print_json({"release": last})


def _print_watched(workspace: "Workspace", tables: tuple[str, ...]) -> None:
    sources = [source for name, source in workspace.project.sources.items() if name in tables]
    watched = [source.name for source in sources if source.log]
    if not all(source.log for source in sources):
        watched.insert(0, str(workspace.settings.landing_path))
    print("Watching", ", ".join(watched))
    if workspace.project.keep_releases is None:
        print("Every release is kept. To bound the lake's size, set keep_releases.")


def _print_build(result: "BuildResult") -> None:
    built = (keys for name, keys in result.built.items() if not name.startswith("bronze."))
    if result.release:
        days = sorted({key for keys in built for key in keys} - {WHOLE})
        print(f"Release {result.release}: {span(days) or 'no new rows'}")
    if result.release or result.outages:
        print_lines([*result.notes, *result.problems], "see `lakehouse status`.")


def _rate(meaning: str) -> Any:
    return option("N", f"{meaning} By default, as measured.", min=0)


def eta(
    select: Select = None,
    first: First = None,
    last: Last = None,
    backlog: Annotated[float | None, _rate("Rows that are waiting.")] = None,
    arrivals: Annotated[float | None, _rate("Rows arriving each second.")] = None,
    capacity: Annotated[float | None, _rate("Rows built each second.")] = None,
    publish: Annotated[float | None, _rate("Seconds to publish.")] = None,
    deadline: Annotated[str | None, option("TIME", "Such as 900 or 15m.")] = None,
    as_json: Json = False,
) -> None:
    """Say how long until the data is usable, and whether that meets a deadline."""
    from lakehouse.reporting.eta import Flow

    given = {"backlog": backlog, "arrivals": arrivals, "capacity": capacity, "publish": publish}
    figures = {name: figure for name, figure in given.items() if figure is not None}
    if not all(map(math.isfinite, figures.values())):
        raise UsageError("Give each figure as a finite number.")
    if len(figures) < len(given):
        figures = _measured(select, first, last, figures)
    flow = Flow(**figures)
    seconds = flow.seconds and round(flow.seconds, 3)
    needed: float | None = flow.arrivals
    is_in_time = None
    if deadline:
        limit = _deadline_seconds(deadline)
        needed = flow.capacity_for(limit)
        is_in_time = seconds is not None and seconds <= limit
    if as_json:
        whole = int(seconds) if seconds is not None and seconds.is_integer() else seconds
        answer = {"seconds": whole, "meets_deadline": is_in_time, "capacity_needed": needed}
        print_json(answer | figures)
        return
    print(
        f"{flow.backlog:,.0f} rows wait, {flow.arrivals:,.6g} arrive and {flow.capacity:,.0f} are "
        f"built each second, and publishing takes {format_seconds(flow.publish)}."
    )
    if seconds is None:
        minimum = f"{flow.arrivals:,.6g} rows a second"
        print(f"Never: there is no spare capacity. It takes over {minimum}.")
    else:
        readable = f" ({format_seconds(seconds)})" if seconds >= 60 else ""
        print(f"Usable in {seconds:,.6g} s{readable}.")
    missed = f"That misses the deadline of {deadline}."
    if is_in_time:
        print(f"That meets the deadline of {deadline}.")
    elif deadline and needed:
        print(f"{missed} It takes {math.ceil(needed):,} rows a second.")
    elif deadline:
        print(f"{missed} Publishing alone takes that long.")


def _deadline_seconds(text: str) -> float:
    return float(text) if text.isdecimal() else parse_duration(text, "--deadline").total_seconds()


def _measured(
    select: Select, first: First, last: Last, given: dict[str, float]
) -> dict[str, float]:
    """Return the figures of a `Flow`, measuring from the lake those that were not given."""
    from lakehouse.engine.build import plan
    from lakehouse.reporting.eta import measured_arrivals, measured_backlog, measured_speed

    with open_session() as (workspace, _):
        release = workspace.current_release()
        speed = measured_speed(workspace, release)
        if speed is None and "capacity" not in given:
            fix = "Build a few days, or give --capacity."
            raise UsageError(f"No build has been measured yet. {fix}")
        capacity, publish = speed or (0, 0)
        arrivals = measured_arrivals(workspace, release)
        found = {"arrivals": arrivals, "capacity": capacity, "publish": publish}
        if "backlog" not in given:
            stale = plan(workspace, workspace.scope(select, first, last))
            found["backlog"] = measured_backlog(workspace, stale)
    return {name: float(figure) for name, figure in (found | given).items()}

"""`doctor`, `monitor` and `report`."""

from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Json
from lakehouse.cli.output import plain, print_json, print_table, write_file
from lakehouse.cli.session import open_workspace, working
from lakehouse.errors import LakehouseError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.engine.workspace.workspace import Workspace
    from lakehouse.monitoring.probes import Probe

_ANSWERS = {True: "yes", False: "NO", None: "not in use"}


def _probe(workspace: "Workspace") -> list["Probe"]:
    from lakehouse.monitoring.probes import probe

    return probe(workspace, partial(_daemon, workspace))


def _daemon(workspace: "Workspace") -> str:
    from lakehouse.monitoring.probes import NotInUseError

    if not workspace.settings.dagster_home.is_dir():
        raise NotInUseError("it has never run here")
    from lakehouse.orchestration.daemon import daemon_alive
    from lakehouse.orchestration.instance import open_instance

    with open_instance(workspace.settings) as instance:
        return daemon_alive(instance)


def doctor(as_json: Json = False) -> int:
    """Test each link from the source to a query on gold, and name the first that is broken."""
    from lakehouse.monitoring.objectives import bad_share
    from lakehouse.monitoring.state import State, load

    with working():
        workspace = open_workspace()
        probes = _probe(workspace)
    try:
        state = load(workspace.log.store)
    except (OSError, LakehouseError):  # a probe has said so
        state = State()
    now, day = workspace.clock(), timedelta(days=1)
    failing = {
        p.name: bad_share(state.samples.get(f"probe {p.name}", ()), now, day) for p in probes
    }
    broken = next((each for each in probes if each.ok is False), None)
    if as_json:
        listed = [plain(each) | {"failed_share_24h": failing[each.name]} for each in probes]
        print_json({"broken": broken and broken.name, "probes": listed})
    else:
        uptime = {name: "" if bad is None else f"{1 - bad:.1%}" for name, bad in failing.items()}
        rows = [(each.name, _ANSWERS[each.ok], uptime[each.name], each.detail) for each in probes]
        print_table(["link", "now", "last 24h", "detail"], rows)
        verdict = f"The first broken link is: {broken.name}." if broken else "Every link works."
        print(f"\n{verdict}")
    return 3 if broken else 0


def monitor(
    metrics: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write Prometheus metrics here, or with -, print them."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Record and send nothing.")] = False,
    as_json: Json = False,
) -> int:
    """Run the probes, count the objectives, and send alerts. For cron, each minute."""
    from lakehouse.monitoring.monitor import evaluate, monitor
    from lakehouse.monitoring.notifications import wording
    from lakehouse.monitoring.state import Notice

    with working():
        workspace = open_workspace()
        health = (evaluate if dry_run else monitor)(workspace, _probe(workspace))
    status = 3 if health.undelivered else 0
    if metrics:
        from lakehouse.monitoring.metrics import as_prometheus

        text = as_prometheus(workspace, health)
        if str(metrics) == "-" and not as_json:
            print(text.decode(), end="")
            return status
        if str(metrics) != "-":  # swapped in, since a collector may read it at any moment
            write_file(metrics.with_name(f".{metrics.name}.tmp"), text).replace(metrics)
    if as_json:
        told = {
            name: [{"alert": n.alert, "resolved": n.is_resolved, "at": n.at} for n in notices]
            for name, notices in (("notices", health.notices), ("undelivered", health.undelivered))
        }
        print_json(
            {"firing": health.firing, **told, "budgets": health.budgets, "probes": health.probes}
        )
        return status
    rows = [
        (
            b.table,
            b.objective,
            f"{b.target * 100:g}%",
            f"{b.achieved:.2%}",
            f"{b.left:.0%}",
            round(b.burn_rate, 1),
        )
        for b in health.budgets
        if b.achieved is not None
    ]
    print_table(["table", "objective", "target", "30 days", "budget left", "burn rate"], rows)
    ended = [notice for notice in health.notices if notice.is_resolved]
    for notice in (*ended, *(Notice(alert, False, alert.since) for alert in health.firing)):
        print("", *wording(notice), sep="\n")
    for each in (each for each in health.probes if each.ok is False):
        print(printable(f"Not {each.name}: {each.detail}"))
    if health.undelivered:
        print("\nAn alert could not be sent, and will be tried again. See LAKEHOUSE_ALERTS.")
    elif not health.firing:
        print("\nNo alert is firing.")
    return status


def report(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="[<home>/report.html]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write one HTML file that says whether to trust each table, and why."""
    with working():
        path = write_report(open_workspace(), output)
    print_json({"report": path}) if as_json else print(path)


def write_report(workspace: "Workspace", path: Path | None = None) -> Path:
    from lakehouse.reporting.report.page import render

    path = path or workspace.settings.views_path.with_name("report.html")
    return write_file(path.absolute(), render(workspace).encode())

"""The `doctor`, `monitor` and `report` commands."""

from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from lakehouse.cli.options import Env, Json, flag, option
from lakehouse.cli.output import plain, print_answer, print_json, print_table, write_file
from lakehouse.cli.session import open_session, open_workspace, settings_to_read, working
from lakehouse.errors import LakehouseError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.engine.workspace.workspace import Workspace
    from lakehouse.monitoring.monitor import Health
    from lakehouse.monitoring.probes import Probe
_ANSWERS = {True: "yes", False: "NO", None: "not in use"}


def _probe(workspace: "Workspace") -> list["Probe"]:
    from lakehouse.monitoring.probes import probe

    return probe(workspace, partial(_daemon, workspace))


def _daemon(workspace: "Workspace") -> str:
    """Probe Dagster's daemon. Dagster is imported only if it has run here."""
    from lakehouse.monitoring.probes import NotInUseError

    if not workspace.settings.dagster_home.is_dir():
        raise NotInUseError("it has never run here")
    from lakehouse.orchestration.compat.daemon import daemon_alive
    from lakehouse.orchestration.instance import open_instance

    with open_instance(workspace.settings) as instance:
        return daemon_alive(instance)


def doctor(as_json: Json = False) -> int:
    """Test each link from the source to a query on gold, and name the first that is broken."""
    from lakehouse.monitoring.objectives import bad_share
    from lakehouse.monitoring.state import load

    with open_session() as (workspace, _):
        probes = _probe(workspace)
    try:
        samples = load(workspace.log.store).samples
    except (OSError, LakehouseError):  # a probe reports this
        samples = {}
    now, day = workspace.clock(), timedelta(days=1)
    failing = {p.name: bad_share(samples.get(f"probe {p.name}", ()), now, day) for p in probes}
    broken = next((each for each in probes if each.ok is False), None)
    if as_json:
        listed = [plain(each) | {"failed_share_24h": failing[each.name]} for each in probes]
        print_json({"broken": broken and broken.name, "probes": listed})
    else:
        uptime = {name: "" if bad is None else f"{1 - bad:.1%}" for name, bad in failing.items()}
        rows = [(each.name, _ANSWERS[each.ok], uptime[each.name], each.detail) for each in probes]
        print_table(["link", "now", "last 24h", "detail"], rows, end="\n")
        print(f"The first broken link is: {broken.name}." if broken else "Every link works.")
    return 3 if broken else 0


def monitor(
    metrics: Annotated[
        Path | None, option("FILE", "Write Prometheus metrics here, or with -, print them.")
    ] = None,
    dry_run: Annotated[bool, flag("--dry-run", "Record and send nothing.")] = False,
    as_json: Json = False,
) -> int:
    """Run the probes, count the objectives, and send alerts. For cron, each minute."""
    from lakehouse.monitoring.monitor import evaluate, monitor

    with open_session() as (workspace, _):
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
        listed = {
            name: [{"alert": n.alert, "resolved": n.is_resolved, "at": n.at} for n in notices]
            for name, notices in (("notices", health.notices), ("undelivered", health.undelivered))
        }
        print_json(
            {"firing": health.firing, **listed, "budgets": health.budgets, "probes": health.probes}
        )
    else:
        _print_health(health)
    return status


def _print_health(health: "Health") -> None:
    from lakehouse.monitoring.notifications import wording
    from lakehouse.monitoring.state import Notice

    rows = []
    for budget in health.budgets:
        if budget.achieved is not None:
            shares = f"{budget.target * 100:g}%", f"{budget.achieved:.2%}", f"{budget.left:.0%}"
            rows.append((budget.table, budget.objective, *shares, round(budget.burn_rate, 1)))
    print_table(["table", "objective", "target", "30 days", "budget left", "burn rate"], rows)
    ended = [notice for notice in health.notices if notice.is_resolved]
    for notice in (*ended, *(Notice(alert, False, alert.since) for alert in health.firing)):
        print("", *wording(notice), sep="\n")
    for probe in health.probes:
        if probe.ok is False:
            print(printable(f"Not {probe.name}: {probe.detail}"))
    if health.undelivered:
        print("\nAn alert could not be sent, and will be tried again. See LAKEHOUSE_ALERTS.")
    elif not health.firing:
        print("\nNo alert is firing.")


def report(
    output: Annotated[
        Path | None, option("FILE", "By default, report.html in the home.", "--output", "-o")
    ] = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Write one HTML file that says whether to trust each table, and why."""
    with working():
        path = write_report(open_workspace(settings_to_read(env)), output)
    print_answer(as_json, {"report": path}, str(path))


def write_report(workspace: "Workspace", path: Path | None = None) -> Path:
    """Write the HTML report, by default in LAKEHOUSE_HOME, and return its path."""
    from lakehouse.reporting.report.page import render

    path = path or workspace.settings.views_path.with_name("report.html")
    return write_file(path.absolute(), render(workspace).encode())

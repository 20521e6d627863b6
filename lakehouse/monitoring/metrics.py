"""A lake's health in Prometheus's text format."""

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.monitoring.indicators import latest_values
from lakehouse.monitoring.monitor import Health
from lakehouse.storage.metadata.quarantine import quarantined_rows


def as_prometheus(workspace: Workspace, health: Health) -> bytes:
    registry, release = CollectorRegistry(), health.release

    def gauge(name: str, meaning: str, labels: str, rows: Iterable[Sequence[object]]) -> None:
        """Each row has its labels' values, then its own. What was not measured is left out."""
        metric = Gauge(f"lakehouse_{name}", meaning, labels.split(), registry=registry)
        for *values, figure in rows:
            if isinstance(figure, int | float):
                (metric.labels(*values) if values else metric).set(figure)

    states = {name: release.table(name) for name in workspace.tables}
    checks = [(r.table, r.verdict.contract, r.verdict.check, r.verdict) for r in health.measured]
    budgets = [(each.table, each.objective, each) for each in health.budgets]
    gauge("release", "The current release.", "", [[release.number]])
    gauge(
        "evaluated_timestamp_seconds",
        "When this was measured.",
        "",
        [[workspace.clock().timestamp()]],
    )
    gauge("probe_success", "1 if a link works.", "probe", ((p.name, p.ok) for p in health.probes))
    gauge(
        "probe_duration_seconds",
        "A probe's time.",
        "probe",
        ((p.name, p.seconds) for p in health.probes),
    )
    for name, meaning, figure in (
        ("rows", "Published rows.", lambda s: sum(v.rows for v in s.published.values())),
        (
            "held_partitions",
            "Held partitions.",
            lambda s: len(s.holds),
        ),
        ("quarantined_rows", "Rows in quarantine.", quarantined_rows),
    ):
        gauge(name, meaning, "table", ((table, figure(state)) for table, state in states.items()))
    for name in ("observed", "threshold", "passed"):
        rows = ((*labels, getattr(verdict, name)) for *labels, verdict in checks)
        gauge(f"check_{name}", f"As {name} in meta.checks.", "table clause check", rows)
    for name, attribute, meaning in (
        ("objective_ratio", "achieved", "The share that was good over 30 days."),
        ("error_budget_left_ratio", "left", "What is left of an error budget."),
        ("burn_rate", "burn_rate", "How fast an error budget went in the last hour."),
    ):
        gauge(
            name, meaning, "table objective", ((*own, getattr(b, attribute)) for *own, b in budgets)
        )
    gauge(
        "alert_firing",
        "1 for each alert.",
        "table kind",
        ((a.table, a.kind, 1) for a in health.firing),
    )
    gauge("indicator", "Its latest whole window.", "indicator", latest_values(release).items())
    return generate_latest(registry)

"""A lake's health in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from lakehouse.diagnosis import STATES
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.monitoring.indicators import latest_values
from lakehouse.monitoring.monitor import Health
from lakehouse.storage.metadata.quarantine import quarantined_rows


def as_prometheus(workspace: Workspace, health: Health) -> bytes:
    """Return one evaluation's results as Prometheus gauges."""
    registry, release = CollectorRegistry(), health.release

    def gauge(name: str, meaning: str, labels: str, rows: Iterable[Sequence[object]]) -> None:
        """Add a gauge. Each row has its labels, then its value, and is skipped if that is None."""
        metric = Gauge(f"lakehouse_{name}", meaning, labels.split(), registry=registry)
        for *values, figure in rows:
            if isinstance(figure, int | float):
                (metric.labels(*values) if values else metric).set(figure)

    now = workspace.clock().timestamp()
    gauge("release", "The current release.", "", [[release.number]])
    gauge("evaluated_timestamp_seconds", "When this was measured.", "", [[now]])

    durations = [(probe.name, probe.seconds) for probe in health.probes]
    gauge("probe_success", "1 if a link works.", "probe", [(p.name, p.ok) for p in health.probes])
    gauge("probe_duration_seconds", "A probe's time.", "probe", durations)

    states = [(name, release.table(name)) for name in workspace.tables]
    published = [(name, state.rows(release.store).row_count) for name, state in states]
    held = [(name, len(state.holds)) for name, state in states]
    quarantined = [(name, quarantined_rows(state)) for name, state in states]
    gauge("rows", "Published rows.", "table", published)
    gauge("held_partitions", "Held partitions.", "table", held)
    gauge("quarantined_rows", "Rows in quarantine.", "table", quarantined)

    diagnosis = health.diagnosis
    worst, counts = [], []
    for name, marks in diagnosis.marks.items():
        table_state = diagnosis.state(name)
        marked = Counter(mark.state for mark in marks.values())
        worst += [(name, each, each == table_state) for each in STATES]
        counts += [(name, each, marked[each]) for each in STATES if each != "good"]
    gauge("table_state", "1 for the state that a table is in.", "table state", worst)
    gauge("partitions_in_state", "Partitions that are not good.", "table state", counts)

    for name, attribute, meaning in (
        ("log_lag_messages", "messages", "Messages or changes that the lake does not have."),
        ("log_lag_seconds", "seconds", "The age of the oldest of those."),
        ("log_held_bytes", "held_bytes", "The log that a database keeps for our slot."),
    ):
        lags = [(log.source, getattr(log, attribute)) for log in diagnosis.logs]
        gauge(name, meaning, "table", lags)

    verdicts = [(result.table, result.verdict) for result in health.measured]
    for name in ("observed", "threshold", "passed"):
        checks = [(table, v.contract, v.check, getattr(v, name)) for table, v in verdicts]
        gauge(f"check_{name}", f"As {name} in meta.checks.", "table clause check", checks)
    for name, attribute, meaning in (
        ("objective_ratio", "achieved", "The share that was good over 30 days."),
        ("error_budget_left_ratio", "left", "What is left of an error budget."),
        ("burn_rate", "burn_rate", "How fast an error budget went in the last hour."),
    ):
        budgets = [(b.table, b.objective, getattr(b, attribute)) for b in health.budgets]
        gauge(name, meaning, "table objective", budgets)

    firing = [(alert.table, alert.kind, 1) for alert in health.firing]
    gauge("alert_firing", "1 for each alert.", "table kind", firing)
    gauge("indicator", "Its latest whole window.", "indicator", latest_values(release).items())
    return generate_latest(registry)

"""Whether Dagster's daemon is alive, by its heartbeats."""

import dagster as dg

from lakehouse.monitoring.probes import NotInUseError, ProbeError


def daemon_alive(instance: dg.DagsterInstance) -> str:
    statuses = instance.get_daemon_statuses(instance.get_required_daemon_types()).values()
    if not any(status.last_heartbeat for status in statuses):
        raise NotInUseError("it has never run here")
    if silent := sorted(status.daemon_type for status in statuses if not status.healthy):
        raise ProbeError(
            f"no heartbeat from {', '.join(silent)}. Start `lakehouse ui` or `dagster-daemon run`"
        )
    return "its heartbeats are recent"

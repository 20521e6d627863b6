"""The probe of Dagster's daemon, which reads its heartbeats."""

import dagster as dg

from lakehouse.monitoring.probes import NotInUseError, ProbeError


def daemon_alive(instance: dg.DagsterInstance) -> str:
    """Return a description of a healthy daemon.

    Raises NotInUseError if it has never run, and ProbeError if a heartbeat is late.
    """
    statuses = instance.get_daemon_statuses(instance.get_required_daemon_types()).values()
    if not any(status.last_heartbeat for status in statuses):
        raise NotInUseError("it has never run here")
    if silent := sorted(status.daemon_type for status in statuses if not status.healthy):
        fix = "Start `lakehouse ui` or `dagster-daemon run`"
        raise ProbeError(f"no heartbeat from {', '.join(silent)}. {fix}")
    return "its heartbeats are recent"

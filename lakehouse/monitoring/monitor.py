"""The monitor: it records what happened, decides which alerts fire, and sends the changes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from lakehouse.diagnosis import Diagnosis, diagnose
from lakehouse.engine.audit.tables import audit_release
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.monitoring.alerts import alerts
from lakehouse.monitoring.notifications import send_in_order, senders
from lakehouse.monitoring.objectives import Budget, budgets, count
from lakehouse.monitoring.probes import Probe
from lakehouse.monitoring.state import WINDOW, Alert, Notice, State, load, save
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import CheckResult

logger = logging.getLogger(__name__)

_CLAIM_TIMEOUT = timedelta(minutes=5)  # after this, a notice's sender is presumed dead


@dataclass
class Health:
    """The result of one evaluation of a lake."""

    diagnosis: Diagnosis
    state: State
    probes: Sequence[Probe]
    measured: list[CheckResult]
    budgets: list[Budget]
    notices: list[Notice] = field(default_factory=list)  # what this evaluation had to send
    undelivered: list[Notice] = field(default_factory=list)

    @property
    def release(self) -> Release:
        return self.diagnosis.release

    @property
    def firing(self) -> list[Alert]:
        return list(self.state.firing.values())


def evaluate(workspace: Workspace, probes: Sequence[Probe] = ()) -> Health:
    """Return a lake's health now. Nothing is saved or sent."""
    diagnosis = diagnose(workspace)
    release, now = diagnosis.release, workspace.clock()
    state = load(workspace.log.store)
    measured = audit_release(workspace, release, workspace.tables) if release.number else []
    count(state, workspace, release, measured)
    for each in probes:
        if each.ok is not None:
            state.add(f"probe {each.name}", now, each.ok)
    state.prune(now)
    found = list(budgets(state, workspace, now))
    _update_alerts(state, alerts(workspace, diagnosis, found, now) if release.number else {}, now)
    return Health(diagnosis, state, probes, measured, found)


def monitor(workspace: Workspace, probes: Sequence[Probe]) -> Health:
    """Evaluate a lake, save the state, and send a notice for each alert that began or ended.

    A notice is claimed before it is sent, so that of two concurrent evaluations only one sends it.
    """
    addresses, store = senders(workspace.settings), workspace.log.store
    with workspace.log.lease():
        while True:
            health, now = evaluate(workspace, probes), workspace.clock()
            unsent = health.state.unsent
            is_taken = any(n.claimed_at and now - n.claimed_at < _CLAIM_TIMEOUT for n in unsent)
            if not is_taken:
                health.notices = health.state.unsent = [replace(n, claimed_at=now) for n in unsent]
            if save(store, health.state):
                break
        logger.info("%d alerts fire, %d notices are due", len(health.firing), len(health.notices))
        health.undelivered = send_in_order(health.notices, addresses)
        while health.notices:
            state = load(store)
            later = [notice for notice in state.unsent if notice not in health.notices]
            state.unsent = [replace(n, claimed_at=None) for n in health.undelivered] + later
            if save(store, state):
                break
        workspace.log.journal.forget_failures(now - WINDOW)
    return health


def _update_alerts(state: State, wanted: dict[str, Alert], now: datetime) -> None:
    """Make `wanted` the firing alerts, and queue a notice for each that began or ended."""
    ended = [Notice(alert, True, now) for key, alert in state.firing.items() if key not in wanted]
    begun = [Notice(alert, False, now) for key, alert in wanted.items() if key not in state.firing]
    state.firing = {k: replace(a, since=state.firing.get(k, a).since) for k, a in wanted.items()}
    state.unsent += [*ended, *begun]
    state.history += [*ended, *begun]

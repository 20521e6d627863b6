"""Polling a source's connector, and recording the new deliveries in the transaction."""

import logging
from datetime import timedelta

from msgspec.structs import replace

from lakehouse.engine.ingest.small_deliveries import with_fewer_deliveries
from lakehouse.engine.runtime.context import Context
from lakehouse.errors import UsageError
from lakehouse.sources.connectors import connector_for
from lakehouse.sources.connectors.base import Poll
from lakehouse.tables.source import Source

logger = logging.getLogger(__name__)


def poll_source(context: Context, source: Source, quiet_for: timedelta) -> None:
    """Take the deliveries that are new, and have not changed for `quiet_for`."""
    transaction, known = context.transaction, context.state(source.name).deliveries
    if not source.log and any(delivery.position for delivery in known.values()):
        problem = f"{source.name} has read a log, and no longer declares one. Give it a new name."
        raise UsageError(problem, table=source.name)
    # An environment has production's deliveries. What dbt reads, such as a seed, may be code.
    is_published = source.name in transaction.base.manifest.tables
    is_environment = context.is_trial and not context.workspace.log.is_production
    if is_environment and is_published and not source.extract:
        return
    if source.name not in transaction.polls:  # else it came with another of its database
        transaction.polls |= _polls(context, source, quiet_for)
    poll = transaction.polls[source.name]
    transaction.notes += [f"{source.name}: {note}" for note in poll.notes]
    if new := [d for d in poll.deliveries if d.key not in known]:  # a new etag alone is no release
        logger.info("%s: %d new deliveries", source.name, len(new))
        taken = (*poll.deliveries, *(replace(d, release=transaction.number) for d in new))
        known = with_fewer_deliveries(context, source) if source.log else known
        transaction.update(source.name, deliveries={**known, **{d.key: d for d in taken}})


def _polls(context: Context, source: Source, quiet_for: timedelta) -> dict[str, Poll]:
    """Poll a source, along with any others that read the same database's log."""
    workspace, whole = context.workspace, context.transaction.change.resync
    store, calendar = context.store, context.calendar
    if source.changes:
        from lakehouse.sources.connectors.logs.changes import change_log

        log = change_log(workspace.project, source, context.state, workspace.settings)
        return log.poll(store, calendar, whole, is_trial=context.is_trial)
    connector = connector_for(source, workspace.settings)
    known = context.state(source.name).deliveries.values()
    if not connector.exists() and not source.optional:
        _report_missing_folder(context, source, connector.location)
    if source.name in whole:
        return {source.name: connector.resync(known, store, calendar)}
    return {source.name: connector.poll(known, store, calendar, quiet_for)}


def _report_missing_folder(context: Context, source: Source, folder: str) -> None:
    """Refuse a folder that was never there. One that has gone costs bronze nothing, so note it."""
    settings, recorded = context.workspace.settings, context.transaction.base.manifest.identity
    problem = f"{source.name} has no landing folder at {folder}"
    is_another = settings.landing and recorded and recorded.landing != str(settings.landing_path)
    if is_another or not context.state(source.name).deliveries:
        fix = "Create it, set LAKEHOUSE_LANDING or LAKEHOUSE_PROJECT, or try `lakehouse demo`."
        raise UsageError(f"{problem}. {fix}", table=source.name, value=folder)
    context.transaction.notes.append(f"{problem}, so nothing new can arrive.")

"""Polling a source's connector, and recording the new deliveries in the transaction."""

import logging
from datetime import timedelta

from msgspec.structs import replace

from lakehouse.engine.runtime.context import Context
from lakehouse.errors import UsageError
from lakehouse.sources.connectors import connector_for
from lakehouse.tables.source import Source

logger = logging.getLogger(__name__)


def poll_source(context: Context, source: Source, quiet_for: timedelta) -> None:
    """Take the deliveries that are new, and have not changed for `quiet_for`."""
    transaction, known = context.transaction, context.state(source.name).deliveries
    connector = connector_for(source, context.workspace.settings)
    if not connector.exists() and not source.optional:
        _report_missing_folder(context, source, connector.location)
    if source.name in transaction.change.resync:
        poll = connector.resync(known.values(), context.store, context.calendar)
    else:
        poll = connector.poll(known.values(), context.store, context.calendar, quiet_for)
    transaction.polls[source.name] = poll
    transaction.notes += [f"{source.name}: {note}" for note in poll.notes]
    if new := [d for d in poll.deliveries if d.key not in known]:  # a new etag alone is no release
        logger.info("%s: %d new deliveries", source.name, len(new))
        taken = (*poll.deliveries, *(replace(d, release=transaction.number) for d in new))
        transaction.update(source.name, deliveries={**known, **{d.key: d for d in taken}})


def _report_missing_folder(context: Context, source: Source, folder: str) -> None:
    """Refuse a folder that was never there. One that has gone costs bronze nothing, so note it."""
    settings, recorded = context.workspace.settings, context.transaction.base.manifest.identity
    problem = f"{source.name} has no landing folder at {folder}"
    is_another = settings.landing and recorded and recorded.landing != str(settings.landing_path)
    if is_another or not context.state(source.name).deliveries:
        fix = "Create it, set LAKEHOUSE_LANDING or LAKEHOUSE_PROJECT, or try `lakehouse demo`."
        raise UsageError(f"{problem}. {fix}", table=source.name, value=folder)
    context.transaction.notes.append(f"{problem}, so nothing new can arrive.")

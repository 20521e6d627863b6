"""Reporting releases to an OpenLineage collector, until it has taken each one's events."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from lakehouse.engine.build import BuildResult
from lakehouse.engine.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

_UNSENT = "_lineage"  # a file for each release that waits, with how many events have been taken


def emit_openlineage(workspace: Workspace, result: BuildResult) -> BuildResult:
    """Send a build's events after any that wait, if a collector is set, and return its result.

    A failure to send never fails the build. It only adds a note to the result.
    """
    target, store = workspace.settings.openlineage, workspace.log.store
    if not target or workspace.settings.env or not (result.releases or store.json_names(_UNSENT)):
        return result
    logger.info("Sending OpenLineage events for %d releases", len(result.releases))
    try:
        from lakehouse.lineage.collector import send  # slow to import, and seldom needed

        for number in result.releases:
            store.write(f"{_UNSENT}/{number}.json", b"0")
        if not (refused := send(target, _waiting(workspace))):
            return result
        note = f"OpenLineage refused {refused} events as invalid, so they are dropped."
    except Exception as error:  # its message is left out, since the address may hold a secret
        note = (
            f"OpenLineage events were not sent ({type(error).__name__}), so the next build tries "
            "again. See LAKEHOUSE_OPENLINEAGE."
        )
    return replace(result, notes=(*result.notes, note))


def _waiting(workspace: Workspace) -> Iterator[Any]:
    """Yield the unsent events in order. Asking for the next shows that one was taken."""
    from lakehouse.lineage.openlineage import events_of

    log = workspace.log
    oldest = log.latest().manifest.kept_from
    for number in sorted(map(int, log.store.json_names(_UNSENT))):
        name = f"{_UNSENT}/{number}.json"
        events = events_of(workspace, log.release(number)) if number >= oldest else ()
        taken = int(log.store.read(name))
        for count, event in enumerate(islice(events, taken, None), start=taken + 1):
            yield event
            log.store.write(name, b"%d" % count)
        log.store.delete(name)

"""The hook that reports a finished build to an OpenLineage collector."""

import logging
from dataclasses import replace

from lakehouse.engine.build import BuildResult
from lakehouse.engine.workspace.workspace import Workspace

logger = logging.getLogger(__name__)


def emit_openlineage(workspace: Workspace, result: BuildResult) -> BuildResult:
    """Send a build's events, if a collector is set, and return the build's result.

    A failure to send never fails the build. It only adds a note to the result.
    """
    target = workspace.settings.openlineage
    if not target or not result.releases:
        return result
    logger.info("Sending OpenLineage events for %d releases", len(result.releases))
    try:
        from lakehouse.lineage.openlineage import send  # slow to import, and seldom needed

        send(workspace, target, [workspace.log.release(number) for number in result.releases])
    except Exception as error:  # its message is left out, since the address may hold a secret
        cause = type(error).__name__
        note = f"OpenLineage events were not sent ({cause}). See LAKEHOUSE_OPENLINEAGE."
        return replace(result, notes=(*result.notes, note))
    return result

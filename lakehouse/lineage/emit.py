"""Telling a lineage collector of a build. Its failure is never the build's."""

from dataclasses import replace

from lakehouse.engine.build import BuildResult
from lakehouse.engine.workspace.workspace import Workspace


def emit_openlineage(workspace: Workspace, result: BuildResult) -> BuildResult:
    target = workspace.settings.openlineage
    if not target or not result.releases:
        return result
    try:
        from lakehouse.lineage.openlineage import send  # slow to import, and seldom needed

        send(workspace, target, [workspace.log.release(number) for number in result.releases])
    except Exception as error:  # its message is left out, since the address may hold a secret
        note = (
            f"OpenLineage events were not sent ({type(error).__name__}). See LAKEHOUSE_OPENLINEAGE."
        )
        return replace(result, notes=(*result.notes, note))
    return result

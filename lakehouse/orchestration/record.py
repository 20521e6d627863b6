"""Recording a build that our own command line made as a Dagster run."""

from collections.abc import Mapping

from lakehouse.engine.result import BuildResult
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import StorageError
from lakehouse.orchestration.home import note_reported
from lakehouse.orchestration.instance import open_instance
from lakehouse.orchestration.news import last_reported
from lakehouse.orchestration.runs import stale_job


def record_run(workspace: Workspace, result: BuildResult, tags: Mapping[str, str]) -> None:
    """The run also tells Dagster of any earlier release that it missed."""
    release = workspace.current_release()
    with open_instance(workspace.settings) as instance:
        known = last_reported(instance, workspace, release)
        if result.release or known is None or known.number < release.number:
            run = stale_job(workspace, lambda _: result).execute_in_process(
                run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
                instance=instance,
                run_id=result.run_id,
                tags=tags,
                raise_on_error=False,
            )
            if last_reported(instance, workspace, release) is None or (
                result.passed and not run.success
            ):
                failures = [
                    event.step_failure_data.error for event in run.get_step_failure_events()
                ]
                cause = next((e.cause.message if e.cause else e.message for e in failures if e), "")
                raise StorageError(
                    f"Release {release.number} is published, but Dagster did not record it "
                    f"({cause.strip()}). The next build tries again."
                )
    note_reported(workspace.settings, release)

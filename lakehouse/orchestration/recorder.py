"""The recorders, which store the command line's builds as Dagster runs."""

import logging
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from lakehouse.contracts.masking import Scrubber
from lakehouse.engine.build import BuildResult
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import StorageError
from lakehouse.orchestration.bookmarks import bookmark, bookmark_key, is_recorded, mark_recorded

if TYPE_CHECKING:
    from lakehouse.orchestration.recorder_process import RecorderProcess
    from lakehouse.orchestration.recording import Recording

logger = logging.getLogger(__name__)

_INTERVAL = 10  # seconds between the runs of a process that goes on building


class Recorder:
    """A recorder of builds. It uses a second process unless Dagster is already imported."""

    def __init__(self, workspace: Workspace, process: "RecorderProcess | None" = None) -> None:
        self._workspace, self._process = workspace, process
        self._recording: Recording | RecorderProcess | None = None

    def prepare(self) -> "Recording | RecorderProcess":
        """Open the Dagster instance, here or in the second process, and return the recording."""
        if self._recording is None and self._process is None and "dagster" in sys.modules:
            from lakehouse.orchestration.recording import Recording

            self._recording = Recording(self._workspace.settings)
        elif self._recording is None:
            from lakehouse.orchestration.recorder_process import RecorderProcess

            self._recording = self._process = self._process or RecorderProcess()
            self._process.open(self._workspace.settings)
        return self._recording

    def record(self, result: BuildResult) -> None:
        """Record a build, and any earlier release that Dagster missed.

        Raises StorageError if Dagster cannot store it. The release stays published.
        """
        workspace, release = self._workspace, self._workspace.current_release()
        if not result.release and is_recorded(workspace, release):
            return
        from lakehouse.orchestration.changes import report_changes  # only now, as it is slow

        words = ["erase"] if "erase" in sys.argv else sys.argv[1:]  # whose others name a person
        recording, tags = self.prepare(), {"lakehouse/command": " ".join(words)[:200]}
        try:
            recorded = recording.bookmark(bookmark_key(workspace))
            if result.release or recorded != bookmark(release):
                logger.info("Recording release %d in Dagster", release.number)
                report = report_changes(workspace, recorded, result, {})
                if cause := recording.record(report, result.run_id or None, tags):
                    raise StorageError(cause)
        except StorageError as error:
            raise StorageError(
                f"Release {release.number} is published, but Dagster did not record it ({error}). "
                "The next build tries again."
            ) from error
        mark_recorded(workspace, release)

    def scrub(self, scrubber: Scrubber) -> None:
        """Take samples and quoted values out of the runs that have been recorded."""
        project, headers = (
            self._workspace.project,
            self._workspace.current_release().manifest.tables,
        )
        names = {*project.tables, *headers, *(n for h in headers.values() for n in h.former_names)}
        self.prepare().scrub(project.key_prefix, names, scrubber)

    def close(self) -> None:
        if recording := self._recording or self._process:
            recording.close()
        self._recording = self._process = None


class BackgroundRecorder:
    """A recorder for a stream of builds. It works at intervals, so that no build waits for it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._thread = recorder, ThreadPoolExecutor(1)
        self._running: Future[None] | None = None
        self._unrecorded: BuildResult | None = BuildResult("")  # an earlier process may have died
        self._due = 0.0

    def submit(self, result: BuildResult | None) -> list[str]:
        """Queue a build for recording, and return the error of the last attempt, if it failed."""
        if result and result.release:  # its holds are reported later, in a run of their own
            self._unrecorded = BuildResult(result.run_id, result.release)
        faults = []
        if self._running and self._running.done():
            if error := self._running.exception():
                faults, self._unrecorded = [str(error)], BuildResult("")
                self._recorder.close()
            self._running = None
        if self._unrecorded and not self._running and time.monotonic() >= self._due:
            self._running = self._thread.submit(self._recorder.record, self._unrecorded)
            self._unrecorded, self._due = None, time.monotonic() + _INTERVAL
        return faults

    def close(self) -> None:
        """Wait for the thread, and record whatever is left."""
        self._thread.shutdown()
        try:
            self._recorder.record(self._unrecorded or BuildResult(""))
        finally:
            self._recorder.close()

"""Recording the builds that our own command line makes as Dagster runs."""

import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from lakehouse.engine.build import BuildResult
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import StorageError
from lakehouse.orchestration.bookmarks import bookmark, bookmark_key, is_reported, note_reported
from lakehouse.orchestration.changes import report_changes
from lakehouse.orchestration.recorder_process import RecorderProcess

if TYPE_CHECKING:
    from lakehouse.orchestration.recording import Recording

_EVERY = 10  # seconds between the runs of a process that goes on building


class Recorder:
    def __init__(self, workspace: Workspace, process: RecorderProcess | None = None) -> None:
        self._workspace, self._process = workspace, process
        self._recording: Recording | RecorderProcess | None = None

    def prepare(self) -> "Recording | RecorderProcess":
        """Start on what recording needs, now that there will be something to record."""
        if self._recording is None and self._process is None and "dagster" in sys.modules:
            from lakehouse.orchestration.recording import Recording

            self._recording = Recording(self._workspace.settings)
        elif self._recording is None:
            self._recording = self._process = self._process or RecorderProcess()
            self._process.open(self._workspace.settings)
        return self._recording

    def record(self, result: BuildResult) -> None:
        workspace, release = self._workspace, self._workspace.current_release()
        if not result.release and is_reported(workspace.settings, release):
            return
        recording, tags = self.prepare(), {"lakehouse/command": " ".join(sys.argv[1:])[:200]}
        try:
            noted = recording.bookmark(bookmark_key(release))
            if result.release or noted != bookmark(release):
                report = report_changes(workspace, release, noted, result, {})
                if cause := recording.record(report, result.run_id or None, tags):
                    raise StorageError(cause)
        except StorageError as error:
            raise StorageError(
                f"Release {release.number} is published, but Dagster did not record it ({error}). "
                "The next build tries again."
            ) from error
        note_reported(workspace.settings, release)

    def close(self) -> None:
        if recording := self._recording or self._process:
            recording.close()
        self._recording = self._process = None


class BackgroundRecorder:
    """Records a stream of builds now and then, without keeping the next one waiting."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._thread = recorder, ThreadPoolExecutor(1)
        self._running: Future[None] | None = None
        self._unrecorded: BuildResult | None = BuildResult("")  # an earlier process may have died
        self._due = 0.0

    def submit(self, result: BuildResult | None) -> list[str]:
        """Gives what went wrong with the last run, if anything did."""
        if result and result.release:  # its holds are told of as another build's, by a run apart
            self._unrecorded = BuildResult(result.run_id, result.release)
        faults = []
        if self._running and self._running.done():
            if error := self._running.exception():
                faults, self._unrecorded = [str(error)], BuildResult("")
                self._recorder.close()
            self._running = None
        if self._unrecorded and not self._running and time.monotonic() >= self._due:
            self._running = self._thread.submit(self._recorder.record, self._unrecorded)
            self._unrecorded, self._due = None, time.monotonic() + _EVERY
        return faults

    def close(self) -> None:
        self._thread.shutdown()
        try:
            self._recorder.record(self._unrecorded or BuildResult(""))
        finally:
            self._recorder.close()

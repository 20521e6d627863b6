"""A second process for Dagster, which takes as long to import as a small build takes to run."""

import logging
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from lakehouse.errors import StorageError

logger = logging.getLogger(__name__)

# It ends when its connection does. A clean shutdown of Dagster would only keep the build waiting.
_PROGRAM = """
import gc, os, sys
gc.disable()
from lakehouse.bytecode import cached_bytecode
with cached_bytecode("dagster"):
    from lakehouse.orchestration.compat.startup import import_dagster
    import_dagster()
    from lakehouse.orchestration.recording import serve
gc.freeze(), gc.set_threshold(200_000), gc.enable()
serve(int(sys.argv[1]))
os._exit(0)
"""


class RecorderProcess:
    """A proxy for a `Recording` in a child process, which touches nothing until `open`.

    `meanwhile` is work for this process to do while the child stores a run.
    """

    def __init__(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        self._meanwhile = meanwhile
        logger.debug("Starting a process for Dagster")
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the build. A run must not be left half recorded
            )
        self._connection, self._is_open = Connection(ours.detach()), False

    def open(self, settings: object) -> None:
        """Send the settings, so that the process opens the instance. Later calls do nothing."""
        if not self._is_open:
            self._is_open = True
            self._connection.send(settings)

    def bookmark(self, key: str) -> str:
        return self._call("bookmark", key)

    def record(self, *arguments: Any) -> str:
        return self._call("record", *arguments)

    def scrub(self, *arguments: Any) -> str:
        return self._call("scrub", *arguments)

    def close(self) -> None:
        self._connection.close()
        if not self._is_open:
            self._process.kill()
        self._process.wait()

    def _call(self, method: str, *arguments: Any) -> str:
        try:
            self._connection.send((method, arguments))
            if method == "record":
                self._meanwhile()
            answer, fault = self._connection.recv()
        except (EOFError, ConnectionError):
            answer, fault = "", "its process ended"
        if fault:
            raise StorageError(fault)
        return str(answer)

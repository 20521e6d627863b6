"""A second process for Dagster, which takes as long to import as a small build takes to run."""

import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

from lakehouse.errors import StorageError

# It ends when its connection does. Taking Dagster apart then would only keep the build waiting.
_PROGRAM = """
import gc, os, sys
gc.disable()
from lakehouse.orchestration.recording import serve
gc.freeze(), gc.set_threshold(200_000), gc.enable()
serve(int(sys.argv[1]))
os._exit(0)
"""


class RecorderProcess:
    """Stands in for a `Recording`. It touches nothing until it is given the settings."""

    def __init__(self) -> None:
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
        if not self._is_open:
            self._is_open = True
            self._connection.send(settings)

    def bookmark(self, key: str) -> str:
        return self._call("bookmark", key)

    def record(self, *arguments: Any) -> str:
        return self._call("record", *arguments)

    def close(self) -> None:
        self._connection.close()
        if not self._is_open:
            self._process.kill()
        self._process.wait()

    def _call(self, method: str, *arguments: Any) -> str:
        try:
            self._connection.send((method, arguments))
            answer, fault = self._connection.recv()
        except (EOFError, ConnectionError):
            answer, fault = "", "its process ended"
        if fault:
            raise StorageError(fault)
        return str(answer)

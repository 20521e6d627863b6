"""Starting and stopping real servers on loopback."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.25)
    raise TimeoutError(f"gave up waiting for {what}")


@contextmanager
def stopping(process):
    """End a process that has a session of its own, with all that it started."""
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def dagster_ui(lake, *command, cwd=None):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    log = (lake.home.parent / "ui.log").open("w")
    with log, stopping(lake.start(*command, "--port", port, cwd=cwd, log=log)):
        wait_for(lambda: urllib.request.urlopen(f"{url}/server_info", timeout=5), "the UI")
        yield url

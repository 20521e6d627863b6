"""The command line, which parses arguments, calls the layers below, and prints the answer.

It holds no rule about the lake. A command imports the engine only when it runs, so that help is
quick.
"""

import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from types import FrameType
from typing import NoReturn

from lakehouse.bytecode import cached_bytecode

_interrupted = threading.Event()


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. An expected error is printed as one line."""
    with ExitStack() as stack:
        recorder = None
        if _expects_release(arguments):  # a small build waits for Dagster, so that starts first
            from lakehouse.orchestration.recorder_process import RecorderProcess

            with suppress(OSError):  # the build tries again, and reports it
                recorder = stack.enter_context(closing(RecorderProcess(_prepare_to_print)))
        from lakehouse.cli.dispatch import dispatch

        return dispatch(arguments, recorder, _interrupted)


def _prepare_to_print() -> None:
    import rich.console
    import rich.table  # noqa: F401


def _expects_release(arguments: Sequence[str]) -> bool:
    """Guess whether a command will publish a release, without importing anything slow."""
    command = next((word for word in arguments if not word.startswith("-")), None)
    is_environment = any(word.startswith(("--stage", "--env")) for word in arguments)
    asks_for_help = "-h" in arguments or "--help" in arguments
    if is_environment or asks_for_help or "dagster" in sys.modules:
        return False
    if command == "build":
        return _has_new_landing()
    return command in ("promote", "erase")


def _has_new_landing() -> bool:
    """Guess from modification times whether a file has landed since the last build."""
    home = os.getenv("LAKEHOUSE_HOME") or "data"
    landing = os.getenv("LAKEHOUSE_LANDING") or os.path.join(home, "landing")
    if not os.path.isdir(landing):
        return False
    try:
        built = os.stat(os.path.join(home, "lakehouse.duckdb")).st_mtime
        return any(folder.stat().st_mtime > built for folder in [*os.scandir(landing)])
    except OSError:
        return True


def _stop(signal_number: int, frame: FrameType | None) -> NoReturn:
    """Note an interrupt before raising it, since a library may turn it into its own error."""
    _interrupted.set()
    raise KeyboardInterrupt


def _ignore_locale() -> None:
    """Start again in UTF-8 mode unless paths are UTF-8, since Python fixes that as it starts."""
    if sys.getfilesystemencoding() != "utf-8" and os.getenv("PYTHONUTF8") != "1":
        os.environ["PYTHONUTF8"] = "1"  # for the processes that it starts, too
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def main() -> NoReturn:
    """Run the `lakehouse` program, and exit with the command's status."""
    _ignore_locale()
    gc.set_threshold(200_000)  # a command makes many small objects, and few cycles
    signal.signal(signal.SIGINT, _stop)
    try:
        with cached_bytecode("commands"):
            exit_status = run(sys.argv[1:])
    except KeyboardInterrupt:  # before the command began
        exit_status = 130
    if _interrupted.is_set():
        print("Stopped. What was published stands, and the next build carries on.", file=sys.stderr)
    gc.freeze()  # or Python would go through every object once more as it ends
    sys.exit(130 if _interrupted.is_set() else exit_status)

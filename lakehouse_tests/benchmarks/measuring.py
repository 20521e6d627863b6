"""Timing a whole process, and printing what was found."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from threading import Event, Thread

import psutil


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float  # the peak of it and its children together
    cpu_seconds: float = 0  # likewise together

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def measure(command, environment, folder, *, every=0.1, status=0) -> Measurement:
    """Run a command that must end with `status`, and sample its memory `every` few seconds."""
    peaks, ended = [0], Event()
    with (folder / "output.log").open("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)

        def sample():
            while not ended.wait(every):
                peaks.append(megabytes(process.pid))

        Thread(target=sample).start()
        _, ending, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
        seconds = time.perf_counter() - start
        ended.set()
        if process.returncode != status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    return Measurement(seconds, max(peaks), usage.ru_utime + usage.ru_stime)


def megabytes(pid):
    with suppress(psutil.Error):
        family = [process := psutil.Process(pid), *process.children(recursive=True)]
        return sum(each.memory_info().rss for each in family) / 2**20
    return 0


def typical(measurements) -> Measurement:
    return Measurement(
        median(m.seconds for m in measurements),
        max(m.megabytes for m in measurements),
        median(m.cpu_seconds for m in measurements),
    )


def print_header(*columns):
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def require(what, found, expected):
    if found != expected:
        sys.exit(f"{what} is {found}, not {expected}")

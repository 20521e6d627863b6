"""The command line, which parses arguments, calls the layers below, and prints the answer.

It holds no rule about the lake. A command imports the engine only when it runs, so that help is
quick.
"""

import gc
import io
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from copy import copy
from types import FrameType
from typing import Annotated, Any, NoReturn

import typer

from lakehouse.cli.commands import indicators
from lakehouse.cli.commands.approve_withdraw import approve, withdraw
from lakehouse.cli.commands.check_contract_cost import check, contract, cost, failing_in_junit
from lakehouse.cli.commands.demo_ui import demo, ui
from lakehouse.cli.commands.doctor_monitor_report import doctor, monitor, report
from lakehouse.cli.commands.drop import drop
from lakehouse.cli.commands.init import init
from lakehouse.cli.commands.lineage_trace_reproduce import lineage, reproduce, trace
from lakehouse.cli.commands.pin_consumers_attest import attest, consumers, pin
from lakehouse.cli.commands.plan_build import build, plan
from lakehouse.cli.commands.profile_quarantine import profile, quarantine
from lakehouse.cli.commands.releases_diff_publish_rollback import diff, publish, releases, rollback
from lakehouse.cli.commands.repair_drill_maintain import drill, maintain, repair
from lakehouse.cli.commands.resync import resync
from lakehouse.cli.commands.status_query import query, status
from lakehouse.cli.commands.verify import verify
from lakehouse.cli.commands.watch_eta import eta, watch
from lakehouse.cli.output import print_error, print_faults
from lakehouse.cli.session import early_recorder
from lakehouse.errors import DeclarationError, LakehouseError, one_line

_COMMANDS: dict[str, list[Callable[..., object]]] = {
    "Get started": [demo, init, ui],
    "Build": [plan, build, watch, eta],
    "Inspect": [status, query, verify],
    "Health": [report, doctor, monitor],
    "Contracts": [check, contract, cost],
    "Explain": [lineage, trace, reproduce],
    "Consumers": [pin, consumers, attest],
    "Deliveries": [profile, quarantine, resync],
    "Releases": [releases, diff, publish, drop],
    "Override": [approve, withdraw, rollback],
    "Recover and tidy": [repair, drill, maintain],
}

_interrupted = threading.Event()

app = typer.Typer(
    help="Bronze, silver and gold tables on Dagster: build what is stale, publish what passed.",
    epilog=(
        "Settings: LAKEHOUSE_PROJECT, LAKEHOUSE_HOME, LAKEHOUSE_LANDING, LAKEHOUSE_LAKE, "
        "LAKEHOUSE_START, LAKEHOUSE_END, LAKEHOUSE_MEMORY.\n\n"
        "Exit status: 0 done; 1 a check failed or a partition is held; 2 wrong usage; "
        "3 an I/O error, or a service failed."
    ),
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"lakehouse {version('lakehouse')}")
        raise typer.Exit


def _log_to_stderr(context: typer.Context, is_asked: bool) -> None:
    """Send our log lines to standard error until the command ends.

    Other libraries' loggers stay off, since one might log a URL with its secret.
    """
    logger = logging.getLogger("lakehouse")
    if is_asked and not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        context.call_on_close(lambda: logger.removeHandler(handler))
        context.call_on_close(lambda: logger.setLevel(logging.NOTSET))


_VERSION = typer.Option("--version", callback=_print_version, help="Print the version.")
_VERBOSE = typer.Option(
    "--verbose", "-v", callback=_log_to_stderr, expose_value=False, help="Log each step."
)


@app.callback()
def _options(
    _: Annotated[bool, _VERSION] = False, verbose: Annotated[bool, _VERBOSE] = False
) -> None:
    """Declare the options that come before a command. Their callbacks do the work."""


for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(indicators.app, name="indicators", rich_help_panel="Health")


def root_command(only: str = "") -> Any:
    """Return the tree of commands, each of which takes `--verbose` as the root does.

    If `only` names a command, the others are left out, since each takes time to set up.
    """
    chosen = copy(app)
    if named := [c for c in app.registered_commands if getattr(c.callback, "__name__", "") == only]:
        chosen.registered_commands, chosen.registered_groups = named, []
    tree: list[Any] = [root := typer.main.get_command(chosen)]
    for each in tree:
        tree += getattr(each, "commands", {}).values()
        each.params += [p for p in root.params if p.name == "verbose" and each is not root]
    return root


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. An expected error is printed as one line."""
    as_json = "--json" in arguments
    try:
        with failing_in_junit(arguments), early_recorder(arguments) as process:
            words = [*arguments] or ["-h"]
            command = root_command(words[0])
            status = command.main(words, "lakehouse", standalone_mode=False, obj=process)
        return int(status or 0)
    except DeclarationError as error:
        print_faults(error, as_json)
        return error.exit_status
    except LakehouseError as error:
        print_error(str(error), as_json)
        return error.exit_status
    except typer.TyperException as error:
        print_error(f"{error.format_message()} See `lakehouse --help`.", as_json)
        return 2
    except BrokenPipeError:  # `| head` has all that it wants
        return 0
    except (OSError, MemoryError) as error:
        is_missing = isinstance(error, FileNotFoundError)
        advice = "Try `lakehouse repair`." if is_missing else "Run it again once that is fixed."
        print_error(f"I/O error: {one_line(error)}. {advice}", as_json)
        return 3
    except Exception as error:  # Python would exit with 1, which here means a failed check
        if _interrupted.is_set():
            return 130
        if _is_storage_fault(error):
            print_error(f"{one_line(error)} If a file is damaged, try `lakehouse repair`.", as_json)
            return 3
        traceback.print_exc()
        print_error(f"Unexpected {type(error).__name__}: {one_line(error)}", as_json)
        return 3


def _is_storage_fault(error: Exception) -> bool:
    from duckdb import IOException, OutOfMemoryException
    from polars.exceptions import ComputeError
    from pyarrow import ArrowInvalid

    return isinstance(error, IOException | OutOfMemoryException | ComputeError | ArrowInvalid)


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
    exit_status = run(sys.argv[1:])
    if _interrupted.is_set():
        print("Stopped. What was published stands, and the next build carries on.", file=sys.stderr)
    gc.freeze()  # or Python would go through every object once more as it ends
    sys.exit(130 if _interrupted.is_set() else exit_status)

"""The command line. It parses, calls and prints.

A command imports the engine only when it runs, so that help is quick.
"""

import gc
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Annotated, NoReturn

import typer

from lakehouse.cli import (
    building,
    consuming,
    contracts,
    deciding,
    deliveries,
    health,
    indicators,
    initialising,
    inspecting,
    live,
    recovering,
    releasing,
    starting,
    tracing,
    verifying,
)
from lakehouse.cli.output import print_error
from lakehouse.errors import LakehouseError, one_line

_COMMANDS: dict[str, list[Callable[..., object]]] = {
    "Get started": [starting.demo, initialising.init, starting.ui],
    "Build": [building.plan, building.build, live.watch, live.eta],
    "Inspect": [inspecting.status, inspecting.query, verifying.verify],
    "Health": [health.report, health.doctor, health.monitor],
    "Contracts": [contracts.check, contracts.contract, contracts.cost],
    "Explain": [tracing.lineage, tracing.trace, tracing.reproduce],
    "Consumers": [consuming.pin, consuming.consumers, consuming.attest],
    "Deliveries": [deliveries.profile, deliveries.quarantine],
    "Releases": [releasing.releases, releasing.diff, releasing.publish],
    "Overrule": [deciding.approve, deciding.withdraw, releasing.rollback],
    "Recover and tidy": [recovering.repair, recovering.drill, recovering.maintain],
}

_interrupted = threading.Event()

app = typer.Typer(
    help="Bronze, silver and gold tables on Dagster: build what is stale, publish what passed.",
    epilog=(
        "Settings: LAKEHOUSE_PROJECT, LAKEHOUSE_HOME, LAKEHOUSE_LANDING, LAKEHOUSE_LAKE, "
        "LAKEHOUSE_START, LAKEHOUSE_END, LAKEHOUSE_MEMORY.\n\n"
        "Exit status: 0 done; 1 a check failed or a partition is held; 2 wrong usage; "
        "3 the machine failed."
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


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(indicators.app, name="indicators", rich_help_panel="Health")


def run(arguments: Sequence[str]) -> int:
    """Run one command and give its exit status. A foreseen error is one line."""
    as_json = "--json" in arguments
    try:
        return int(app(list(arguments) or ["--help"], "lakehouse", standalone_mode=False) or 0)
    except LakehouseError as error:
        print_error(str(error), as_json)
        return error.exit_status
    except typer.TyperException as error:
        print_error(f"{error.format_message()} See `lakehouse --help`.", as_json)
        return 2
    except BrokenPipeError:  # `| head` has all that it wants
        return 0
    except (OSError, MemoryError) as error:
        advice = (
            "Try `lakehouse repair`."
            if isinstance(error, FileNotFoundError)
            else "Run it again once mended."
        )
        print_error(f"The machine failed: {one_line(error)}. {advice}", as_json)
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
    """Told by name, since the libraries that raise these are not imported here."""
    faults = ("IOException", "OutOfMemoryException", "ComputeError", "ArrowInvalid")
    return type(error).__name__ in faults


def _stop(signal_number: int, frame: FrameType | None) -> NoReturn:
    """A library may turn the interrupt into an error of its own, so note that there was one."""
    _interrupted.set()
    raise KeyboardInterrupt


def main() -> NoReturn:
    gc.set_threshold(200_000)  # a command makes many small objects, and few cycles
    signal.signal(signal.SIGINT, _stop)
    status = run(sys.argv[1:])
    if _interrupted.is_set():
        print("Stopped. What was published stands, and the next build carries on.", file=sys.stderr)
    gc.freeze()  # or Python would go through every object once more as it ends
    sys.exit(130 if _interrupted.is_set() else status)

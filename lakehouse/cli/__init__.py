"""The command line. It parses, calls and prints.

A command imports the engine only when it runs, so that help is quick.
"""

import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

import typer

from lakehouse.cli import building, deciding, deliveries, inspecting, starting, verifying
from lakehouse.cli.output import print_error
from lakehouse.errors import LakehouseError, one_line

_COMMANDS: dict[str, list[Callable[..., object]]] = {
    "Get started": [starting.demo, starting.ui],
    "Build": [building.plan, building.build],
    "Inspect": [inspecting.status, inspecting.query, inspecting.check, verifying.verify],
    "Deliveries": [deliveries.profile, deliveries.quarantine],
    "Overrule": [deciding.approve, deciding.withdraw],
}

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
for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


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
        print_error(
            f"The machine failed: {error or 'out of memory'}. Run it again once mended.", as_json
        )
        return 3
    except Exception as error:  # Python would exit with 1, which here means a failed check
        traceback.print_exc()
        print_error(f"Unexpected {type(error).__name__}: {one_line(error)}", as_json)
        return 3


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))

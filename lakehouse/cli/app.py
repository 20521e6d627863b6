"""The tree of commands, and the options that they all take."""

import logging
from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, Any

import typer

from lakehouse.cli import commands
from lakehouse.cli.options import flag

# Each is a function, or a group's `app`, in the file of `commands/` that has it in its name.
_PANELS = {
    "Get started": ["demo", "init", "jsonschema", "ui"],
    "Build": ["plan", "build", "watch", "eta"],
    "Inspect": ["status", "query", "verify"],
    "Health": ["report", "doctor", "monitor", "indicators"],
    "Contracts": ["check", "contract", "cost"],
    "Explain": ["lineage", "trace", "reproduce"],
    "Consumers": ["pin", "consumers", "attest"],
    "Deliveries": ["profile", "quarantine", "resync", "slot"],
    "Environments": ["diff", "promote", "publish", "environments"],
    "Releases": ["releases", "drop"],
    "Override": ["approve", "withdraw", "rollback"],
    "People": ["erase", "erasures", "subject"],
    "Recover and tidy": ["repair", "drill", "maintain"],
}
_HELP = "Bronze, silver and gold tables on Dagster: build what is stale, publish what passed."
_EPILOG = (
    "Settings: LAKEHOUSE_PROJECT, LAKEHOUSE_HOME, LAKEHOUSE_LANDING, LAKEHOUSE_LAKE, "
    "LAKEHOUSE_START, LAKEHOUSE_END, LAKEHOUSE_MEMORY.\n\n"
    "Exit status: 0 done; 1 a check failed or a partition is held; 2 wrong usage; "
    "3 an I/O error, or a service failed."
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


_VERSION = flag("--version", "Print the version.", callback=_print_version)
_VERBOSE = flag("--verbose", "Log each step.", "-v", callback=_log_to_stderr, expose_value=False)
_HELP_NAMES = ["-h", "--help"]


def _options(
    _: Annotated[bool, _VERSION] = False, verbose: Annotated[bool, _VERBOSE] = False
) -> None:
    """Declare the options that come before a command. Their callbacks do the work."""


def root_command(only: str = "") -> Any:
    """Return the tree of commands, each of which takes `--verbose` as the root does.

    If `only` names a command, the others are left out, since each takes time to import and set up.
    """
    app = typer.Typer(
        help=_HELP,
        epilog=_EPILOG,
        callback=_options,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": _HELP_NAMES},
    )
    panels = {name: panel for panel, names in _PANELS.items() for name in names}
    files = {
        name: file.name for file in iter_modules(commands.__path__) for name in file.name.split("_")
    }
    for name in [only] if only in panels else panels:
        module = import_module(f"{commands.__name__}.{files[name]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name, rich_help_panel=panels[name])
        else:
            app.command(rich_help_panel=panels[name])(getattr(module, name))
    root = typer.main.get_command(app)
    (verbose,) = (option for option in root.params if option.name == "verbose")
    for command in _with_subcommands(root):
        if command is not root:
            command.params.append(verbose)
        # Typer makes --help itself, and would show <bool> beside it.
        command.get_help_option(typer.Context(command, help_option_names=_HELP_NAMES)).metavar = ""
    return root


def _with_subcommands(command: Any) -> Iterator[Any]:
    yield command
    for subcommand in getattr(command, "commands", {}).values():
        yield from _with_subcommands(subcommand)

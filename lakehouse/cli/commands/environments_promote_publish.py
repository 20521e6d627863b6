"""The `environments`, `promote` and `publish` commands."""

from contextlib import ExitStack, closing
from typing import Annotated

import typer

from lakehouse.cli.options import Json, Reason, flag, option
from lakehouse.cli.output import print_answer, print_json, print_table, span
from lakehouse.cli.results import report_result
from lakehouse.cli.session import current_settings, open_log, open_session
from lakehouse.errors import NotFoundError

_FORCE = "Go ahead though it undoes another promotion, or a rollback."


def environments(
    drop: Annotated[str | None, option("NAME", "Drop this one.")] = None, as_json: Json = False
) -> None:
    """List the environments, or drop one."""
    from lakehouse.operations.environments import drop_environment, list_environments

    if drop is not None:
        drop_environment(current_settings(), drop)
        print_answer(as_json, {"dropped": drop}, f"Dropped {drop}.")
        return
    found = list_environments(current_settings())
    if as_json:
        print_json({"environments": found})
    elif found:
        rows = [
            (
                each.name,
                "the lake" if each.is_in_lake else "outside",
                each.release,
                each.behind,
                f"{each.expires_at:%Y-%m-%d}" if each.expires_at else "never",
                span(each.tables),
            )
            for each in found
        ]
        print_table(["environment", "kept in", "on release", "behind", "expires", "changes"], rows)
    else:
        print("There are no environments. Make one with `lakehouse build --env NAME`.")


def promote(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="As given to `build --env`.")],
    force: Annotated[bool, flag("--force", _FORCE)] = False,
    reason: Reason = "none given",
    as_json: Json = False,
) -> int:
    """Build production as one release, reusing all that an environment has computed."""
    from lakehouse.operations.promote import promote
    from lakehouse.orchestration.recorder import Recorder

    with ExitStack() as stack:
        with open_session() as (workspace, progress):
            stack.enter_context(
                workspace.tables.remembering(workspace.settings.memo_path, writes=True)
            )
            recorder = stack.enter_context(closing(Recorder(workspace, context.obj)))
            recorder.prepare()
            result = promote(workspace, name, reason, force=force, progress=progress)
        return report_result(workspace, result, as_json, recorder)


def publish(
    name: Annotated[str, typer.Argument(help="As given to `build --stage`.")],
    discard: Annotated[bool, flag("--discard", "Throw it away instead.")] = False,
    reason: Reason = "none given",
    as_json: Json = False,
) -> int:
    """Publish a staged candidate as it is, unless its inputs have changed."""
    from lakehouse.operations.environments import drop_environment
    from lakehouse.operations.promote import publish

    if discard:
        if name not in (candidates := open_log().candidates()):
            raise NotFoundError("candidate", name, candidates)
        drop_environment(current_settings(environments="lake"), name)
        print_answer(as_json, {"discarded": name}, f"Discarded {name}.")
        return 0
    with open_session() as (workspace, _):
        result = publish(workspace, name, reason)
    return report_result(workspace, result, as_json)

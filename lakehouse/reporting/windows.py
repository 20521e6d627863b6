"""What `plan --explain` says of each input's window."""

from collections.abc import Iterable
from dataclasses import dataclass

from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.compile.windows.derive import ExplainedWindow


@dataclass(frozen=True)
class InputExplanation:
    """How much of an input one partition reads, and why."""

    table: str
    input: str
    window: str
    because: tuple[str, ...]
    advice: str | None  # on how to narrow a whole read


def explain_windows(
    tables: Iterable[CompiledModel], partition_columns: dict[str, str | None]
) -> list[InputExplanation]:
    """Explain the inputs of the tables that read other tables."""
    found = []
    for table in (table for table in tables if not table.declared.source):
        found += [_explain(table, w, partition_columns[w.name]) for w in table.windows.inputs]
        if table.windows.previous:
            because = ("it is declared with lh.previous",)
            found.append(
                InputExplanation(table.name, table.name, "the partition before", because, None)
            )
    return found


def _explain(table: CompiledModel, window: ExplainedWindow, column: str | None) -> InputExplanation:
    read, because, advice = window.read, window.causes, None
    is_whole = window.shape.is_whole
    if not table.grain or not (column or read.window == "as_known"):
        because = (f"{read.name if table.grain else table.name} has no partitions",)
    elif table.declared.polars or read.assume:
        because = ("it is assumed" if read.assume else "a Polars function gets what it declares",)
    elif read.window not in ("same", "as_known") and not window.is_widened:
        because = (f"it is declared with lh.{read.window}",)
        advice = (
            "Drop the declaration, and the window is derived from the SQL." if is_whole else None
        )
    elif is_whole:
        advice = (
            f"Tie its {column or 'known_from'} to {table.declared.partition_by} in that clause: "
            "group or partition by it, or join or frame by a fixed interval of it. "
            "If the data never reaches far, declare how far with assume=True."
        )
    return InputExplanation(table.name, read.name, window.shape.description, because, advice)

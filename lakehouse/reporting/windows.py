"""What `plan --explain` says of each input's window."""

from collections.abc import Iterable
from dataclasses import dataclass

from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.compile.windows.derive import ExplainedWindow
from lakehouse.tables.partitioning import Grain


@dataclass(frozen=True)
class InputExplanation:
    """How much of an input one partition reads, and why."""

    table: str
    grain: Grain | None
    input: str
    window: str
    because: tuple[str, ...]
    advice: str | None = None  # on how to narrow a whole read


def explain_windows(
    tables: Iterable[CompiledModel], partition_columns: dict[str, str | None]
) -> list[InputExplanation]:
    """Explain the inputs of the tables that read other tables."""
    found = []
    for table in (table for table in tables if not table.declared.source):
        found += [_explain(table, w, partition_columns[w.name]) for w in table.windows.inputs]
        if table.windows.previous:
            name, because = table.name, ("it is declared with lh.previous",)
            found.append(InputExplanation(name, table.grain, name, "the partition before", because))
    return found


def _explain(table: CompiledModel, window: ExplainedWindow, column: str | None) -> InputExplanation:
    read, because = window.read, window.causes
    advice = None
    is_whole = window.shape.is_whole
    if not table.grain or not (column or read.window == "as_known"):
        because = (f"{read.name if table.grain else table.name} has no partitions",)
    elif table.declared.polars or read.assume:
        because = ("it is assumed" if read.assume else "a Polars function gets what it declares",)
    elif read.window not in ("same", "as_known") and not window.is_widened:
        because = (f"it is declared with lh.{read.window}",)
        if is_whole:
            advice = "Drop the declaration, and the window is derived from the SQL."
    elif is_whole:
        advice = (
            f"Group or partition by {read.name}.{column or 'known_from'} there, or keep it within "
            f"a fixed interval of the result's {table.declared.partition_by}. "
            "If you know how far the rows reach, declare that window with assume=True."
        )
    elif not (because or window.shape.is_own_period or read.window == "as_known"):
        because = (f"the expression for its {table.declared.partition_by} moves the time",)
    return InputExplanation(
        table.name, table.grain, read.name, window.shape.description, because, advice
    )

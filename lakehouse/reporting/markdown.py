"""A diff as a pull request's comment. Whatever a user or a delivery wrote is in a code span."""

from collections.abc import Iterator, Sequence

from lakehouse.engine.audit.problems import describe_problems
from lakehouse.quoting import markdown_code, printable
from lakehouse.reporting.diff import TableDiff
from lakehouse.reporting.environment_diff import EnvironmentDiff

_MAX_CHARACTERS = 60_000  # GitHub takes 65,536
_MAX_LINES = 20
_MAX_COLUMNS = 12
_MAX_TEXT_LENGTH = 200
_CUT = "_{} more tables differ. Run `lakehouse diff` for all._"


def as_markdown(tables: Sequence[TableDiff], environment: EnvironmentDiff | None = None) -> str:
    """Return the verdicts, and then as many tables as fit."""
    sections = ["\n".join(_verdicts(environment))] if environment else []
    if not tables:
        sections.append("No table differs.")
    room = _MAX_CHARACTERS - sum(map(len, sections)) - len(_CUT)
    for shown, table in enumerate(tables):
        section = "\n".join(_table(table))
        if (room := room - len(section) - 2) < 0:
            sections.append(_CUT.format(len(tables) - shown))
            break
        sections.append(section)
    return "\n\n".join(sections)


def _verdicts(found: EnvironmentDiff) -> Iterator[str]:
    errors = [result for result in found.failed if result.verdict.blocking]
    held = sum(map(len, found.held.values()))
    yield f"## {_text(found.environment)} beside release {found.release}\n"
    yield (
        f"Checks: {found.passed:,} passed, {len(errors):,} failed, "
        f"{len(found.failed) - len(errors):,} warned. Partitions held: {held:,}.\n"
    )
    yield from _bounded(
        [f"- {_text(line)}" for line in describe_problems(found.held, found.failed)]
        + [f"- The view {_text(name)} differs." for name in found.views]
    )


def _table(table: TableDiff) -> Iterator[str]:
    yield f"### {_text(table.table)}\n"
    yield (
        f"Partitions that differ: {len(table.partitions):,}. Their rows go from "
        f"{table.rows.old:,} to {table.rows.new:,}: {table.added:,} added, "
        f"{table.removed:,} removed, {table.changed:,} changed."
    )
    changes = [(name, "type", pair) for name, pair in table.schema.items()]
    changes += [
        (name, measure, pair)
        for name, measures in table.columns.items()
        for measure, pair in measures.items()
        if measure in ("total", "null_share", "distinct")
    ]
    rows = [(name, measure, pair.old, pair.new) for name, measure, pair in changes]
    yield from _grid(["column", "measure", "old", "new"], rows)
    for side, samples in table.samples.items():
        names = list(samples[0])[:_MAX_COLUMNS] if samples else []
        yield from _grid(["sample", *names], [(side, *map(row.get, names)) for row in samples])


def _grid(names: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    if rows:
        header, *lines = (f"| {' | '.join(map(_cell, row))} |" for row in (names, *rows))
        yield from ("", header, "|" + " --- |" * len(names), *_bounded(lines))


def _bounded(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LINES
    return lines[:_MAX_LINES] + ([f"\n_And {more:,} more._"] if more > 0 else [])


def _cell(value: object) -> str:
    """Return a value as a table's cell.

    A bar would end the cell even in a code span, and a backslash could undo its escape, so a
    look-alike takes its place.
    """
    return "" if value in (None, "") else _text(value).replace("|", "\u2223")


def _text(value: object) -> str:
    text = printable(value)
    return markdown_code(text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}...")

"""Choosing each input's window: what its table declares, joined with what its SQL needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.engine.compile.windows.analysis import Analysis, Shown, TimeLink, Use
from lakehouse.tables.inputs import Input, whole
from lakehouse.tables.partitioning import Grain
from lakehouse.tables.spans import Span
from lakehouse.tables.table import Table
from lakehouse.tables.window_shapes import WindowShape, is_within, shape_of_window
from lakehouse.tables.windows import PARTITIONS, Window

Analyse = Callable[[Mapping[str, Shown]], Analysis]
_OWN_DAYS = Span(*[(("date", ""), ("midnight", ""))] * 2)


@dataclass(frozen=True)
class ExplainedWindow(Window):
    """A window, with what `plan --explain` says of it."""

    shape: WindowShape = field(kw_only=True)
    causes: tuple[str, ...] = ()  # the clauses that make it wider than a partition's own period
    is_widened: bool = False  # beyond what was declared

    @property
    def spelt_out(self) -> Input:
        """Its declaration, or for a bare input one that would read the same, if there is one."""
        same = Input("", "whole") if self.shape.is_whole else self.shape.same_as
        is_bare = self.read.window == "same"
        return replace(same, table=self.read.table) if same and is_bare else self.read


@dataclass(frozen=True)
class Windows:
    """All that follows for a table from how far its query looks."""

    inputs: tuple[ExplainedWindow, ...] = ()
    partitions: Window | None = None  # of the `partitions` table, if it is not the own period
    links: tuple[TimeLink, ...] = ()
    runs_alone: bool = False  # a partition's rows would depend on what else its query is shown
    previous: Window | None = None  # on the table itself

    @property
    def all(self) -> list[Window]:
        """Every window that a partition's fingerprint covers."""
        return [*self.inputs, *filter(None, [self.partitions, self.previous])]


def derive_windows(
    table: Table,
    inputs: Mapping[str, Shown],
    grains: Mapping[str, Grain | None],
    analyse: Analyse | None,
    zone: ZoneInfo,
) -> Windows:
    """Return a table's windows. `analyse` is None for a Polars function, which cannot be."""
    found = analyse(inputs) if analyse and table.grain else Analysis({})
    is_analysed = analyse is not None and table.grain is not None and not table.source
    windows, runs_alone = [], analyse is None
    for read in (whole(r.table) if r.name in table.lookups else r for r in table.reads):
        window, uses, theirs = Window(read), found.uses.get(read.name, []), grains[read.name]
        is_narrow = False
        if is_analysed and table.grain and inputs[read.name].placed_by:
            window = Window(read, _spans(uses))
            if read.window == "as_known" and analyse:
                window = _timeline_window(window, inputs, analyse)
            is_narrow = read.window != "same" and not is_within(
                window, read, table.grain, theirs, zone
            )
            if read.assume:
                window, runs_alone = Window(read), True
            elif read.window == "whole" or window.spans in ((_OWN_DAYS,), (Span((), ()),)):
                window = Window(read)
        shape = shape_of_window(window, table.grain, theirs, zone)
        wide = (use for use in uses if use.span != _OWN_DAYS and not shape.is_own_period)
        causes = tuple(dict.fromkeys(cause for use in wide for cause in use.causes))
        is_widened = is_narrow and not read.assume
        windows.append(
            ExplainedWindow(read, window.spans, window.relies_on, causes, is_widened, shape=shape)
        )
    partitions = Window(Input(PARTITIONS), _spans(found.uses.get(PARTITIONS, [])))
    previous = Window(table.previous) if table.previous else None
    is_assumed = previous or any(read.assume for read in table.reads)
    needs_others = partitions.spans and partitions.spans != (_OWN_DAYS,) and not is_assumed
    links = () if table.books_corrections else tuple(found.links)
    return Windows(
        tuple(windows), partitions if needs_others else None, links, runs_alone, previous
    )


def _spans(uses: list[Use]) -> tuple[Span, ...]:
    spans = tuple(dict.fromkeys(use.span for use in uses))
    return (Span(),) if Span() in spans else spans


def _timeline_window(window: Window, inputs: Mapping[str, Shown], analyse: Analyse) -> Window:
    """Try again for a timeline that is read whole, supposing that events lie in their partitions.

    A table's records have its newest events, so that can be checked each time that it is planned.
    """
    if all(span.last is not None for span in window.spans or ()):
        return window
    for name, shown in inputs.items():
        if shown.placed_by and shown.event_time and shown.columns[shown.placed_by] == pl.Date:
            link = TimeLink(shown.placed_by, shown.event_time, "last", (("midnight", ""),))
            supposed = {**inputs, name: replace(shown, links=[*shown.links, link])}
            spans = _spans(analyse(supposed).uses.get(window.name, []))
            if all(span.last is not None for span in spans):
                return Window(window.read, spans, relies_on=name)
    return window

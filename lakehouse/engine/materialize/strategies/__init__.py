"""One strategy for each kind of table, and the one place where a table's kind is decided."""

from typing import Any

from lakehouse.engine.compile.tables import CompiledModel, CompiledSource, CompiledTable
from lakehouse.engine.materialize.strategies.base import Strategy
from lakehouse.engine.materialize.strategies.dated import DatedStrategy
from lakehouse.engine.materialize.strategies.derived import DerivedStrategy
from lakehouse.engine.materialize.strategies.history import HistoryStrategy
from lakehouse.engine.materialize.strategies.indicator import IndicatorStrategy
from lakehouse.engine.materialize.strategies.merged import MergedStrategy
from lakehouse.engine.materialize.strategies.raw import RawStrategy
from lakehouse.engine.plan.planner import Planner
from lakehouse.engine.runtime.context import Context


def strategy_for(table: CompiledTable) -> Strategy[Any]:
    """Choose how a table is planned and built."""
    if isinstance(table, CompiledSource):
        return RawStrategy(table)
    assert isinstance(table, CompiledModel)
    if table.declared.history:
        return HistoryStrategy(table)
    if table.declared.source:
        return MergedStrategy(table)
    if table.dated:
        return DatedStrategy(table)
    return IndicatorStrategy(table) if table.declared.thresholds else DerivedStrategy(table)


def planner_for(context: Context) -> Planner:
    """Return the planner for a build."""
    follows = context.request.scope.follows is not None
    return Planner(context.tables, context.calendar, strategy_for, follows)

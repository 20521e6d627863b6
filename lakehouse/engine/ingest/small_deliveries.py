"""Replacing a log's many small deliveries by one, where that can change no table's rows."""

import re
from collections.abc import Mapping

from lakehouse.engine.runtime.context import Context
from lakehouse.sources.deliveries import in_order
from lakehouse.storage.records import Delivery
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table

_ORIGIN = re.compile(r"(?i)\b_(delivery|line|arrived_at)\b|\bcolumns\s*\(")


def with_fewer_deliveries(context: Context, source: Source) -> Mapping[str, Delivery]:
    """Return a source's deliveries. The build reads any that is new, as it would another."""
    known, project = context.state(source.name).deliveries, context.workspace.project
    readers = [project.models[name] for name in project.children(source.name)]
    request = context.request
    is_in_scope = all(table.name in request.scope.tables for table in readers)
    is_production = request.mode == "build" and context.workspace.log.is_production
    if not (is_production and is_in_scope) or any(map(_tells_deliveries_apart, readers)):
        return known
    from lakehouse.sources.connectors.logs.absorbing import absorbed, small_run

    def may_go(delivery: Delivery) -> bool:
        """Return False if a hold, an approval or a rollback rests on it."""
        for table in readers:
            state = context.state(table.name)
            entry = state.entries.get(
                context.sources(table.name).prefix(source.name) + delivery.key
            )
            if entry is None or entry.fault:
                return False
            parts = map(state.partition, entry.partitions)
            if any(part.hold or part.approved or part.rolled_back_from for part in parts):
                return False
        return True

    run = small_run(in_order(known.values()), may_go)
    if not (run and (one := absorbed(run, context.store))):
        return known
    return {**{key: d for key, d in known.items() if key not in one.absorbs}, one.key: one}


def _tells_deliveries_apart(table: Table) -> bool:
    """Return whether its rows may depend on which delivery each came in, or when."""
    closes = table.lateness is not None and table.lateness.policy != "revise"
    may_read_origin = not table.sql or _ORIGIN.search(table.sql)  # a function may read anything
    return bool(closes or may_read_origin or table.history or table.since)

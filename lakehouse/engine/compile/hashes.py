"""The hashes of a table's code and contract, which every partition's fingerprint holds.

What goes into them, and in what form, is part of the lake's format: any change here makes
published partitions stale. Add a new setting only when it is not at its default.
"""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import msgspec

from lakehouse.contracts.catalog import CHECKS, keys_across
from lakehouse.contracts.rule import Rule
from lakehouse.contracts.rules import Rules
from lakehouse.engine.compile.content import Content
from lakehouse.engine.compile.query import Query
from lakehouse.hashing import hash_of
from lakehouse.storage.data.types import to_delta
from lakehouse.tables.contract import Contract, Reconcile
from lakehouse.tables.inputs import Input
from lakehouse.tables.schedule import DeliverySchedule
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.time import History, Lateness
from lakehouse.tables.types import Columns

# A contract's options that are hashed in a fixed form below, or that check no partition.
_ACCOUNTED_FOR = {
    *("max_invalid", "wait", "max_nulls", "checks", "volume", "references", "reconcile"),
    *("severity", "owner", "consumers", "freshness", "backlog", "sequence", "compatibility"),
    *("dictionary", "until", "reproduce_every", "evidence", "latency", "cost", "replay_day"),
    *("replay_month", "drill_every", "ready_by", "objectives", "allow_personal"),
}

_LATER_SETTINGS = ("quote", "escape", "header_rows", "skip_top", "skip_end", "totals", "language")


def source_hash(source: Source, zone: ZoneInfo) -> str:
    """Hash the settings that decide how a source's deliveries are read."""
    columns = [(c.aliases, c.optional, c.nulls, c.format) for c in source.described.values()]
    notation = [source.format, source.encoding, source.separator, source.decimal, source.dates]
    where = [source.records, source.sheet]
    later = [(n, value) for n in _LATER_SETTINGS if (value := getattr(source, n)) is not None]
    later += [
        (n, (c.percent, c.currency)) for n, c in source.described.items() if c.percent or c.currency
    ]
    later += [("log", True)] if source.log else []
    if source.header_rows == 0:
        later.append(("order", list(source.columns)))
    return hash_of(to_delta(source.types), columns, source.nulls, notation, where, zone.key, *later)


def model_hash(
    table: Table,
    query: Query,
    source: str | None,
    columns: Columns,
    rules: Rules,
    zone: ZoneInfo,
    reads: Sequence[Input],
) -> str:
    """Hash all that shapes a model's rows. `source` is the hash of the source that it reads.

    Derived windows are left out. They decide which inputs a fingerprint holds.
    """
    shape = (
        [table.grain, table.partition_by, table.event_time, table.key, table.group],
        [table.version, table.deleted, _history(table.history), _lateness(table.lateness)],
        [(*_window(read), *["assume"] * read.assume) for read in reads],
        [to_delta(columns), rules.declared_types, rules.required, *rules.later_additions],
    )
    if table.previous:
        shape[2].append(("previous", table.arguments.index(table.previous)))
    params = Content(dict(sorted(table.params.items())), "params").text
    return hash_of(query.code, source, params, shape, _rules(rules.for_rows, table), zone.key)


def contract_hash(
    table: Table, rules: Rules, schedule: DeliverySchedule, reads: Sequence[Input]
) -> str:
    """Hash all that checks a model's partitions. Checks on the whole table run afresh anyway.

    `reads` are the windows that its code's hash stands for.
    """
    contract, unset = table.contract, vars(Contract())
    clause_of = {name: check.clause for name, check in CHECKS.items()}
    options = [
        [table.max_invalid, contract.wait, dict(contract.max_nulls), dict(contract.checks)],
        [contract.volume, sorted(map(sorted, schedule.days_off))],
        list(contract.dimensions.items()),
        [_reconcile(each, table, reads) for each in contract.reconciliations],
        [
            (name, severity)
            for name, severity in sorted(contract.severity.items())
            if clause_of.get(name.partition(":")[0], name) in ("completeness", "schema")
        ],
        *(  # so that a change to any newer option checks the partitions again
            (name, Content(value, name).text)
            for name, value in sorted(vars(contract).items())
            if name not in _ACCOUNTED_FOR and value != unset[name]
        ),
        *map(msgspec.to_builtins, table.tests),
        *(("unique_across", key) for key in keys_across(table, rules) if key != table.key),
    ]
    return hash_of(options, rules.unique, _rules(rules.for_partitions, table))


def _window(read: Input) -> tuple[object, ...]:
    return read.name, read.window, read.count, read.grain


def _reconcile(reconcile: Reconcile, table: Table, reads: Sequence[Input]) -> tuple[object, ...]:
    read = reconcile.read_among(table.reads)
    own = (
        () if not read or not table.grain or _window(read) in map(_window, reads) else _window(read)
    )
    return reconcile.name, dict(reconcile.totals), reconcile.tolerance, *own


def _rules(rules: list[Rule], table: Table) -> list[str]:
    hashes = []
    for rule in rules:
        check = rule.check
        code = Content(rule.function, check.name, owner=table.schema).text
        options = [check._check_kwargs, check.element_wise, check.ignore_na, check.raise_warning]
        hashes.append(hash_of(str(rule.breach), code, Content(options, check.name).text))
    return hashes


def _history(history: History | None) -> str | None:
    form = "History(changed_at={changed_at!r}, snapshots={snapshots!r}, known_at={known_at!r})"
    return form.format(**vars(history)) if history else None  # as format 1 fixed it


def _lateness(lateness: Lateness | None) -> object:
    if lateness is None or lateness.policy == "revise":
        return None
    return lateness.policy, lateness.horizon.total_seconds(), lateness.reverse

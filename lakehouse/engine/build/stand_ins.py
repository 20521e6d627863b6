"""What a plan puts in the place of rows that it does not compute."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile

from msgspec.structs import replace

from lakehouse.engine.compile.code_changes import changed_columns
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.materialize.writer import digest_key
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.workspace.provenance import recorded_code
from lakehouse.hashing import hash_of
from lakehouse.storage.records import Version


def stand_ins(context: Context, table: CompiledModel, steps: Sequence[Step]) -> Iterator[Version]:
    """Pretend to build rows unlike any others, so that all that reads them is stale.

    If only its code has changed, the columns that its SQL leaves alone keep their digests.
    """
    transaction, state = context.transaction, context.state(table.name)

    @cache
    def kept_since(release: int, code: str, own_code: str) -> list[str]:
        one = next(each for each in table.queries if each.is_its_code(own_code))
        recorded = recorded_code(context.workspace.log, transaction.base, table.name, release)
        changed = changed_columns(recorded and recorded.having(code), state.header, one)
        names, key = list(table.columns), digest_key(table)
        if key and changed.isdisjoint(key):
            return [name for name in names if name not in changed]
        # With no key, a column's digest may rest on those to its left.
        return [] if key else list(takewhile(lambda name: name not in changed, names))

    for step in steps:
        wanted, last = step.fingerprint, state.published.get(step.partition)
        digest = hash_of(str(step.partition), wanted.value) if wanted.inputs else ""
        version = Version(wanted, digest, release=transaction.number)
        kept = []  # the columns that keep their values
        if last and last.fingerprint.inputs == wanted.inputs and not step.is_forced:
            kept = kept_since(last.release, last.fingerprint.code, wanted.code)
        if last and kept and (known := last.digests_by_column):
            columns = dict.fromkeys(table.columns, digest)
            columns |= {name: known[name] for name in kept if name in known}
            version = replace(version, files=last.files).with_digests(digest, columns)
        elif last and kept and not last.digest:
            version = replace(version, digest="")
        else:
            kept = []
        made_up = transaction.pretended.setdefault(table.name, set())
        if digest:
            made_up.update(table.columns.keys() - kept)
        yield version

"""The second half of the audit: partitions that passed by themselves, against all else."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from lakehouse.contracts.catalog import VOLUME, graded
from lakehouse.contracts.checks import as_warnings
from lakehouse.engine.clauses.baselines import Baselines
from lakehouse.engine.clauses.row_checks import Finding, RowChecks
from lakehouse.engine.compiled import CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.stage import Outcome, hold_for
from lakehouse.storage.records import Comparand, Hold, Version


def compare(
    context: Context, table: CompiledTable, outcomes: Mapping[str, Outcome]
) -> dict[str, Outcome]:
    """The same outcomes with more verdicts. Those that fail an error are held."""
    judged = {
        key: replace(each, against=())
        for key, each in sorted(outcomes.items())
        if isinstance(each, Version)
    }
    if not judged:
        return dict(outcomes)
    state, result = context.draft.table(table.name), {**outcomes, **judged}

    def add(key: str, findings: Iterable[Finding]) -> None:
        version, findings = result[key], list(findings)
        assert isinstance(version, Version)
        verdicts = graded(table.declared.contract, (finding.verdict for finding in findings))
        if state.partition(key).approved == version.recipe.fingerprint:
            verdicts = as_warnings(verdicts)
        errors = [
            (f, verdict) for f, verdict in zip(findings, verdicts, strict=True) if verdict.blocking
        ]
        # A key that a dimension has is seldom taken away. A week's median moves with any late file.
        watched = tuple(
            c for f, v in errors if v.blocks or v.check == VOLUME.name for c in f.against
        )
        against = (*version.against, *watched)
        verdicts = (*version.verdicts, *verdicts)
        version = replace(version, against=against).with_verdicts(verdicts)
        hold = hold_for(version.recipe, verdicts, version.rejects)
        result[key] = replace(hold, against=against) if hold else version

    found = defaultdict(list)
    for finding in RowChecks(context, table, judged).findings():
        found[finding.partition].append(finding)

    sound = {key: p.published for key, p in state.partitions.items() if p.published and not p.hold}
    sound = {key: version for key, version in sound.items() if key not in outcomes}
    baselines = Baselines(table, context.calendar, sound)
    for key, version in judged.items():  # in order, since a held day is in no later baseline
        for verdict in baselines.verdicts(key, version):
            week = baselines.week_before(key) if verdict.check == VOLUME.name else []
            against = (Comparand(table.name, week[0], week[-1]),) if week else ()
            found[key].append(Finding(key, verdict, against))
        add(key, found[key])
        if not isinstance(result[key], Hold):
            sound[key] = version

    # A held partition goes on serving its old keys, which may clash with others in their turn.
    while table.may_repeat_across:
        passing = {key: v for key, v in judged.items() if not isinstance(result[key], Hold)}
        others = {key: v for key, v in state.published.items() if key not in passing}
        findings = list(RowChecks(context, table, passing).unique_across(others))
        before = dict(result)
        for finding in findings:
            add(finding.partition, [finding])
        if not any(isinstance(result[key], Hold) for key in passing):
            break
        result |= {key: before[key] for key in passing if not isinstance(result[key], Hold)}
    return result

"""The `verify` command."""

from typing import Annotated

from lakehouse.cli.options import (
    Every,
    First,
    Json,
    Last,
    Sample,
    Seed,
    Select,
    flag,
    seed_or_random,
)
from lakehouse.cli.output import Count, counted, plain, print_json, print_lines, print_table
from lakehouse.cli.session import open_session
from lakehouse.errors import UsageError


def verify(
    select: Select = None,
    first: First = None,
    last: Last = None,
    sample: Sample = 5,
    every: Every = False,
    seed: Seed = None,
    against_dbt: Annotated[bool, flag("--against-dbt", "Compare with dbt, run on a copy.")] = False,
    as_json: Json = False,
) -> int:
    """Rebuild partitions one at a time from bronze, compare, and account for every row."""
    if against_dbt:
        if first or last:
            raise UsageError("--against-dbt compares whole tables. Remove --from and --to.")
        return _against_dbt(select, as_json)
    from lakehouse.operations.verify import verify

    seed = seed_or_random(seed)
    with open_session() as (workspace, progress):
        scope = workspace.scope(select, first, last)
        found = verify(workspace, scope, None if every else sample, seed, progress)
    if as_json:
        print_json({"passed": found.passed, "seed": seed, **plain(found)})
        return 0 if found.passed else 1

    if found.accounts:
        columns = [*plain(found.accounts[0]), "unaccounted"]
        for rare in ("unnested", "erased"):
            if not any(getattr(account, rare) for account in found.accounts):
                columns.remove(rare)
        rows = [(a.table, *(Count(getattr(a, c)) for c in columns[1:])) for a in found.accounts]
        print_table(columns, rows, end="\n")
    for name, count in found.skipped.items():
        skipped = counted(count, "partition")
        print(f"Skipped {skipped} of {name}: stale, held, expired in bronze, or left to row order.")
    print_lines(list(map(str, found.mismatches)), "see --json, which has sample rows too.")
    rebuilt = counted(sum(map(len, found.verified.values())), "partition")
    sampled = "" if every else f" (--seed {seed})"
    differing = len(found.mismatches) or "none"
    print(f"Rebuilt {rebuilt} of release {found.release}{sampled}: {differing} differ.")
    return 0 if found.passed else 1


def _against_dbt(select: list[str] | None, as_json: bool) -> int:
    from lakehouse.operations.against_dbt import compare_with_dbt

    with open_session() as (workspace, _):
        found = compare_with_dbt(workspace, select)
    passed = all(each.passed for each in found)
    if as_json:
        print_json({"passed": passed, "models": found})
        return 0 if passed else 1
    for each in (each for each in found if each.outcome != "equal"):
        said = ": ".join(filter(None, [each.table or each.node, each.outcome, each.detail]))
        print_lines([said, *(f"  {row}" for row in each.samples)])
    equal = sum(each.outcome == "equal" for each in found)
    print(f"{equal:,} of {counted(len(found), 'table')} equal dbt's.")
    return 0 if passed else 1

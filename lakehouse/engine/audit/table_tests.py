"""Running a table's tests on all its rows, as they would be with some new partitions."""

import json
from collections.abc import Iterator

from lakehouse.contracts.catalog import TEST
from lakehouse.contracts.validation import SAMPLES
from lakehouse.engine.audit.row_checks import Finding, Versions
from lakehouse.engine.compile.query import QueryError, Relations
from lakehouse.engine.compile.sql_query import run_sql
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.records import CheckDependency
from lakehouse.tables.table_test import TableTest
from lakehouse.tables.verdict import Verdict


def findings_of_tests(context: Context, table: CompiledTable, new: Versions) -> Iterator[Finding]:
    """Yield each test's verdict for each new partition. They pass or fail together."""

    def rows(name: str) -> FileSet:
        versions = {**context.state(name).published, **(new if name == table.name else {})}
        files = tuple(file for key in sorted(versions) for file in versions[key].files)
        return FileSet(context.store, files, context.tables[name].columns)

    for test in table.declared.tests:
        verdict = _verdict(context, test, {name: rows(name) for name in (table.name, *test.reads)})
        # A warning stays on a partition until it is tested again, whichever one is fixed.
        has_others = table.grain and not verdict.passed and not verdict.blocks
        watched = [*test.reads, *([table.name] if has_others else [])]
        dependencies = tuple(map(CheckDependency, watched))
        yield from (Finding(key, verdict, dependencies, is_watched=True) for key in new)


def _verdict(context: Context, test: TableTest, inputs: Relations) -> Verdict:
    check, rows = TEST.of(test.name), f"FROM ({test.sql}\n) AS dbt_internal_test"
    fails = f"{test.measure} {test.error_if}" if test.error_if else "false"
    judged = (
        f"SELECT ({test.measure})::DOUBLE AS n, {test.measure} {test.warn_if} AS w, {fails} AS e"
    )
    try:
        figure, warns, blocks = run_sql(f"{judged} {rows}", inputs, context.runtime.db).row(0)
        if not (warns or blocks):
            return check.verdict(figure or 0, None, blocking=bool(test.error_if))
        shown = f"SELECT COLUMNS(*)::VARCHAR {rows} ORDER BY ALL LIMIT {SAMPLES}"
        samples = tuple(json.loads(run_sql(shown, inputs, context.runtime.db).write_json()))
    except QueryError as error:
        return check.failure(f"its test {test.name} fails to run: {error}")
    limit = test.error_if if blocks else test.warn_if
    message = f"its test {test.name} gives {figure:g}, which is {limit}"
    return Verdict(
        check.name, check.clause, False, figure, None, bool(blocks), message, samples=samples
    )

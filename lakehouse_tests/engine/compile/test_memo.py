"""A build that reuses work on unchanged queries does what one that has no memo does."""

import pytest

from lakehouse.engine.compile import memo, parsing
from lakehouse.engine.compile.project import CompiledProject
from lakehouse.examples import flights, retail
from lakehouse_tests.lakes import Lake

PROJECT = """
import os
from datetime import date, datetime
from pathlib import Path
import lakehouse as lh
import pandera.polars as pa

here, setting = Path(__file__).parent, os.environ.get
columns = {"at": datetime, "n": eval(setting("KIND", "int"))}
sales = lh.Source("bronze.sales", columns=columns, cadence=None)
lines = lh.Table(
    "silver.lines",
    inputs=[sales],
    schema=pa.DataFrameSchema({"day": pa.Column(date), "n": pa.Column(columns["n"])}),
    sql='SELECT "at"::DATE AS day, n FROM bronze.sales',
)
totals = lh.Table(
    "gold.totals",
    inputs=[lines, *[lh.previous()] * bool(setting("UNUSED"))],
    schema=pa.DataFrameSchema({"day": pa.Column(date), "total": pa.Column(int)}),
    sql=(here / "totals.sql").read_text(),
    params=eval(setting("PARAMS", "{'back': 0}")),
    contract=lh.Contract(
        checks={"known": setting("CHECK", "FROM gold.totals WHERE total < 0")},
        reconcile=lh.Reconcile(lines, {setting("TOTAL", "0 * count(*)"): "0 * count(*)"}),
    ),
)
project = lh.Project([totals], start="2011-03-01", timezone=setting("ZONE", "UTC"))
"""
TOTALS = """
SELECT partitions.day, sum(n) AS total FROM partitions
JOIN silver.lines ON lines.day BETWEEN partitions.day - $back AND partitions.day GROUP BY ALL
"""


@pytest.fixture
def built(tmp_path):
    (tmp_path / "shop.py").write_text(PROJECT)
    (tmp_path / "totals.sql").write_text(TOTALS)
    lake = Lake(tmp_path / "data", retail.project)
    lake.configure(project=str(tmp_path / "shop.py"), start="2011-03-01", end="2011-03-03")
    lake.land("sales/2011-03-02.csv", "at,n", "2011-03-01 23:30:00Z,1", "2011-03-02 10:00:00Z,2")
    assert lake.cli("build").status == 0
    assert lake.workspace.settings.memo_path.exists()
    return lake


@pytest.fixture
def parsed(monkeypatch):
    """The tables whose SQL is parsed from now on."""
    names, read = [], parsing.read_syntax
    monkeypatch.setattr(parsing, "read_syntax", lambda sql: names.append(sql.name) or read(sql))
    return names


@pytest.mark.parametrize(
    "change",
    [
        {"KIND": "str"},
        {"KIND": "float"},
        {"PARAMS": "{'back': 1}"},
        {"PARAMS": "{}"},
        {"UNUSED": "yes"},
        {"ZONE": "Asia/Tokyo"},
        {"TOTAL": "max(day)"},
        {"CHECK": "FROM gold.totals WHERE missing"},
        {"LAKEHOUSE_END": "2011-03-04"},
    ],
    ids=str,
)
def test_a_change_gives_the_same_plan_or_error_as_with_no_memo(built, change):
    def planned(**environment):
        ran = built.cli("plan", "--explain", "--json", **environment)
        return ran.status, ran.json | {"estimated_seconds": None}, ran.err

    unchanged, remembering = planned(), planned(**change)
    built.workspace.settings.memo_path.unlink()
    assert remembering == planned(**change)
    assert remembering != unchanged


def test_only_an_edited_query_is_parsed_again(built, parsed, tmp_path):
    assert built.cli("build").out == "Nothing to build.\n"
    assert parsed == []
    (tmp_path / "totals.sql").write_text(TOTALS.replace("- $back", "- 1"))
    assert built.cli("build").status == 0
    assert parsed == ["gold.totals"]
    assert built.rows("SELECT total FROM gold.totals ORDER BY day") == [(1,), (3,), (2,)]


@pytest.mark.parametrize("setting", ["CHECK", "TOTAL"])
def test_a_contract_that_reads_a_file_is_refused_once_that_is_gone(built, tmp_path, setting):
    (file := tmp_path / "limits.csv").write_text("n\n1\n")
    rows = f"FROM '{file}' WHERE n < 0"
    sql = {"CHECK": rows, "TOTAL": f"count(*) * (SELECT count(*) {rows})"}
    assert built.cli("build", **{setting: sql[setting]}).status == 0
    file.unlink()
    assert "limits.csv" in built.cli("build", **{setting: sql[setting]}).err


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b.replace(b"sum(n)", b"max(n)")]
)
def test_a_damaged_memo_is_written_again(built, parsed, damage):
    path = built.workspace.settings.memo_path
    path.write_bytes(damage(whole := path.read_bytes()))
    assert built.cli("build").out == "Nothing to build.\n"
    assert parsed == ["silver.lines", "gold.totals"]
    assert path.read_bytes() == whole


def test_a_memo_that_cannot_be_read_or_written_is_done_without(built):
    (path := built.workspace.settings.memo_path).unlink()
    path.mkdir()
    assert built.cli("build").out == "Nothing to build.\n"


def test_another_installation_of_a_library_parses_again(built, parsed, tmp_path, monkeypatch):
    library = tmp_path / "some_parser.py"
    library.write_text("version = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(memo, "_LIBRARIES", ["some_parser"])
    built.cli("build")
    parsed.clear()
    library.write_text("version = 1.1")
    built.cli("build")
    assert parsed == ["silver.lines", "gold.totals"]


def test_a_plan_writes_no_memo(built):
    (path := built.workspace.settings.memo_path).unlink()
    assert built.cli("plan").out == "Nothing is stale.\n"
    assert not path.exists()


@pytest.mark.parametrize("example", [retail, flights])
def test_the_examples_compile_alike_from_a_memo(example, parsed, tmp_path):
    def facts():
        tables = CompiledProject(example.project)
        with tables.remembering(tmp_path / "memo", writes=True):
            return [
                (t.code_hash, t.contract_hash, t.output_columns, t.windows, t.row_order)
                for t in tables.models().values()
            ]

    first = facts()
    parsed.clear()
    assert facts() == first
    assert parsed == []

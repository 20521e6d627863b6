"""Loading a project reports all its faulty tables at once, each with its file and line."""

import json
import pickle
import sys

import pytest

from lakehouse.errors import DeclarationError
from lakehouse.projects.python import import_project

HEAD = """\
from datetime import date
import lakehouse as lh
from lakehouse_tests.lakes import schema
raw = lh.Source("bronze.raw", columns={"day": date, "n": int})
S = schema(day=date, n=int)
base = lh.Table("silver.base", schema=S, inputs=[raw], sql="SELECT day, n FROM bronze.raw")
"""
FIRST = HEAD.count("\n") + 1
TAIL = """
tables = [each for name, each in list(globals().items()) if name.startswith("t_")]
project = lh.Project([base, *tables], start="2011-03-01", end="2011-03-02")
"""


def table(name, select="day, n", reads="silver.base", inputs=None, more=""):
    sql, inputs = f"SELECT {select} FROM {reads}", inputs or repr(reads)
    return f"t_{name} = lh.Table('gold.{name}', schema=S, inputs=[{inputs}], sql={sql!r}, {more})"


IN_QUERIES = {
    table("a", "day, m AS n"): "gold.a: its query cannot run",
    table("b", "day"): "gold.b: its schema has a column n",
    table("c", more="key='id'"): "gold.c: key names no column id",
}
IN_ARGUMENTS = {
    table("d", more="grain='decade'"): "gold.d: 'decade' is not a valid grain",
    table("e", reads="silver.gone"): "gold.e: its input silver.gone is not in the project",
    table("f", more="contract=lh.Contract(freshness='soon')"): "gold.f: Contract(freshness=): ",
    table("g", more="contract=lh.Contract(cost=lh.Cost(money=-1))"): "gold.g: Cost: money=-1",
    table("h", inputs="lh.trailing(base, days=0)"): "gold.h: trailing(silver.base): give one",
    "t_i = lh.indicator('i', base, 'count(*)', window='era')": "indicator.i: window is",
    "t_j = lh.Source('bronze.j', columns={'n': int}, format='pdf')": "bronze.j: format is one of",
    "t_k = lh.Source('bronze.k', columns={'n': int}, keep='1d')": "bronze.k: old releases would",
    "t_l = lh.Table('gold.l', schema=S, inputs=5, sql='')": "gold.l: give inputs as a list",
    "t_m = lh.Table('Gold.M', schema=S, inputs=[base], sql='')": "Gold.M: name it like",
}


@pytest.fixture
def run(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(lines, *command):
        (tmp_path / "faulty.py").write_text(HEAD + "\n".join(lines) + TAIL)
        ran = shop.cli(*command or ["plan"], LAKEHOUSE_PROJECT="faulty.py")
        assert ran.status == 2
        return ran

    return run


def assert_reported(ran, faults):
    *lines, summary = ran.err.splitlines()
    assert summary == f"{len(faults)} declarations are faulty."
    for number, (line, start) in enumerate(zip(lines, faults.values(), strict=True), FIRST):
        assert line.startswith(f"error: {start}")
        assert line.endswith(f" (faulty.py:{number})")


@pytest.mark.parametrize("command", ["plan", "build", "build --select gold.b", "contract"])
def test_each_command_reports_every_faulty_query(run, command):
    assert_reported(run(IN_QUERIES, *command.split()), IN_QUERIES)


@pytest.mark.parametrize("step", [1, -1])
def test_faulty_arguments_and_faulty_queries_are_reported_together(run, step):
    faults = dict([*IN_QUERIES.items(), *IN_ARGUMENTS.items()][::step])
    assert_reported(run(faults), faults)


def test_json_lists_each_fault(run, tmp_path):
    answer = json.loads(run(IN_QUERIES, "plan", "--json").out)
    assert [(each["table"], each["file"], each["line"]) for each in answer["faults"]] == [
        (f"gold.{name}", str(tmp_path / "faulty.py"), line)
        for line, name in enumerate("abc", FIRST)
    ]
    assert all(each["message"] in answer["error"] for each in answer["faults"])


def test_a_table_that_reads_a_faulty_query_is_checked_against_its_schema(run):
    faults = {
        table("a", "day, m AS n"): "gold.a: its query cannot run",
        table("b", "day, k AS n", reads="gold.a"): "gold.b: its query cannot run",
    }
    assert_reported(run([*faults, table("sound", reads="gold.b")]), faults)


def test_a_table_is_not_blamed_for_its_input(run):
    lines = [
        table("a", "day, 1 AS m"),
        table("b").replace("gold.b", "gold.B"),
        table("c", "day, m AS n", reads="gold.a"),
        table("d", reads="gold.b", inputs="t_b"),
        "t_e = lh.indicator('e', t_b, 'count(*)')",
    ]
    summary = "2 declarations are faulty. Not checked until they are fixed: gold.d, gold.c."
    assert run(lines).err.splitlines()[2:] == [summary]


def test_a_table_that_only_a_faulty_one_brings_along_is_checked(run):
    faults = {
        table("a", "day").replace("t_a", "a"): "gold.a: its schema has a column n",
        table("b", reads="gold.a", inputs="a", more="grain=1"): "gold.b: 1 is not a valid grain",
    }
    assert_reported(run(faults), faults)


def test_a_table_made_by_a_function_has_the_line_of_the_call_too(run):
    (line,) = run(
        ["def make():", f"    {table('a', 'day')}; return t_a", "t_a = make()"]
    ).err.splitlines()
    assert line.endswith(f"(faulty.py:{FIRST + 1}, called from faulty.py:{FIRST + 2})")


def test_an_error_in_python_ends_the_list(run):
    first, second, _ = run([table("a", more="grain=1"), "1 / 0"]).err.splitlines()
    assert first.startswith("error: gold.a: 1 is not a valid grain")
    assert f"faulty.py:{FIRST + 1}: ZeroDivisionError" in second


def test_a_project_in_two_modules_fails_alike_each_time_it_is_loaded(tmp_path, monkeypatch):
    (tmp_path / "faulty_tables.py").write_text(HEAD + table("a", more="grain=1"))
    lines = ["from faulty_tables import *", table("b", more="grain=2"), TAIL]
    (tmp_path / "faulty_main.py").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    for _ in range(2):
        with pytest.raises(DeclarationError) as raised:
            import_project("faulty_main")
        faults = pickle.loads(pickle.dumps(raised.value)).faults
        assert [(fault.table, *fault.declared_at[:2]) for fault in faults] == [
            ("gold.b", str(tmp_path / "faulty_main.py"), 2),
            ("gold.a", str(tmp_path / "faulty_tables.py"), FIRST),
        ]
    del sys.modules["faulty_tables"]

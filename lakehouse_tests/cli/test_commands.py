import os
import pty
import subprocess
import sys

import pytest

from lakehouse.cli.session import EXAMPLE
from lakehouse_tests.lakes import GOLD, SILVER, march, sale

REVENUE = ["--select", f"+{GOLD}"]


def test_plan_build_and_query_print_json(shop):
    shop.deliver(1, sale(1, 1, "2.5"))

    stale = shop.cli("plan", "--json", "--select", GOLD, "--to", "2011-03-01").json["stale"]
    assert stale == [
        {"table": GOLD, "partition": "2011-03-01", "reason": "missing", "action": "build"}
    ]
    built = shop.cli("build", "--json", *REVENUE, "--from", "2011-03-01", "--to", "2011-03-02")
    assert built.status == 0
    assert built.json["release"] == 1
    assert built.json["held"] == {}
    assert built.json["built"][GOLD] == list(march(1, 2))
    assert shop.cli("query", "--json", f"SELECT day, revenue, lines FROM {GOLD}").json == [
        {"day": "2011-03-01", "revenue": "2.500", "lines": 1}
    ]
    assert shop.cli("build", "--json", *REVENUE, "--to", "2011-03-02").json["release"] is None


def test_a_held_day_fails_each_build_and_check_until_it_is_fixed(shop):
    shop.spoil(2)
    for command in ("build", "build", "check"):
        ran = shop.cli(command, *REVENUE)
        assert ran.status == 1
        assert (
            f"{SILVER} 2011-03-02 is held: 1 of 3 rows are invalid (33.3%; the limit is 5%)"
            in ran.out
        )
    silver = shop.cli("status", "--json", "--select", SILVER).json["tables"][0]
    assert list(silver["held"]) == ["2011-03-02"]
    assert silver["quarantined"] == 1
    assert "is held" in shop.cli("status").out

    shop.trade(2)
    for command, message in (("build", "Published release"), ("check", "keeps its contracts")):
        ran = shop.cli(command, *REVENUE)
        assert ran.status == 0
        assert message in ran.out
    assert shop.revenue() == {2: 3}


def test_query_prints_tables_and_csv(shop):
    shop.deliver(1, sale(1, 1, country="[bold]\x1b[2JCongo"))
    shop.build()
    sql = f"SELECT country, revenue, NULL AS nothing FROM {GOLD}"

    assert shop.cli("query", sql).out.split()[-2:] == ["[bold]\\x1b[2JCongo", "1.000"]
    assert (
        shop.cli("query", "--csv", sql).out
        == "country,revenue,nothing\n[bold]\x1b[2JCongo,1.000,\n"
    )
    assert GOLD.split(".")[1] in shop.cli("query", "SHOW ALL TABLES").out


@pytest.mark.parametrize(
    "sql",
    [
        "COPY (SELECT 1) TO 'written.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'written.csv'",
        "SELECT 1; COPY (SELECT 1) TO 'written.csv'",
        "COPY (PIVOT (SELECT 1 AS a) ON a) TO 'written.csv'",
        "ATTACH 'written.csv'",
        f"DROP VIEW {GOLD}",
    ],
)
def test_query_is_read_only(shop, sql):
    shop.build()
    ran = shop.cli("query", sql)
    assert ran.status == 2
    assert "read-only" in ran.err
    assert not os.path.exists("written.csv")


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["build", "--from", "2011-03-05", "--to", "2011-03-01"], {}, "is reversed"),
        (["plan", "--from", "2011-02-01"], {}, "outside the calendar, 2011-03-01 to 2011-03-10"),
        (["build", "--to", "March"], {}, "Write it as YYYY-MM-DD"),
        (["build", "--select", "gold.daily_revenu"], {}, "Did you mean gold.daily_revenue?"),
        (["build"], {"LAKEHOUSE_LANDING": "nowhere"}, "no landing folder at"),
        (["build"], {"LAKEHOUSE_START": "soon"}, "LAKEHOUSE_START=soon is not valid"),
        (["build"], {"LAKEHOUSE_LAKE": "~no-such-user/lake"}, "no user has the home ~no-such-user"),
        (["build"], {"LAKEHOUSE_PROJECT": "~no-such-user"}, "no user has the home ~no-such-user"),
        (["build"], {"LAKEHOUSE_THROTTLE": "inf"}, "LAKEHOUSE_THROTTLE=inf is not valid"),
        (["build"], {"LAKEHOUSE_END": "2010-01-01"}, "before it starts"),
        (["build"], {"LAKEHOUSE_PROJECT": "no.such"}, "There is no project at no.such"),
        (["query", "FROM gold.daily_revenu"], {}, "Did you mean gold.daily_revenue?"),
        (["query", "SELEC 1"], {}, "syntax error"),
        (["query", "SELECT 1", "--release", "9"], {}, "There is no release 9"),
        (
            ["check"],
            {"LAKEHOUSE_HOME": "empty", "LAKEHOUSE_PROJECT": EXAMPLE},
            "Nothing is published",
        ),
        (["frobnicate"], {}, "No such command"),
    ],
)
def test_a_mistake_gets_one_clear_line(shop, arguments, environment, message):
    shop.trade(1)
    shop.build()
    ran = shop.cli(*arguments, **environment)

    assert ran.status == 2
    assert ran.out == ""
    assert ran.err.count("\n") == 1
    assert message in ran.err
    assert message in shop.cli(*arguments, "--json", **environment).json["error"]


def test_a_lake_that_cannot_be_written_is_an_io_error(shop, tmp_path):
    shop.trade(1)
    (tmp_path / "file").touch()
    ran = shop.cli("build", LAKEHOUSE_LAKE=str(tmp_path / "file" / "lake"))
    assert ran.status == 3
    assert ran.err.count("\n") == 1
    assert "Not a directory" in ran.err
    assert str(tmp_path / "file") in ran.err


def test_a_project_file_is_found_by_setting_by_folder_and_by_the_lake(shop, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import lakehouse as lh\n"
        "from lakehouse.examples.retail.bronze import sales\n"
        "print('noise')\n"
        "mine = lh.Project([sales], start='2011-03-01')\n"
    )

    def tables(**environment):
        return [t["table"] for t in shop.cli("status", "--json", **environment).json["tables"]]

    assert tables(LAKEHOUSE_PROJECT="mine.py") == ["bronze.sales"]
    (tmp_path / "pyproject.toml").write_text("[tool.lakehouse]\nproject = 'mine.py'")
    shop.cli("build")
    (tmp_path / "pyproject.toml").unlink()
    assert tables() == ["bronze.sales"]


def imports_of(shop, *arguments):
    ran = shop.run("python", "-X", "importtime", "-m", "lakehouse", *arguments)
    assert ran.status == 0, ran.err
    imported = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert "lakehouse.cli" in imported
    return imported


@pytest.mark.parametrize("command", ["", "build", "check", "erase", "indicators show"])
def test_help_shows_no_value_beside_a_flag(shop, command):
    shown = shop.cli(*command.split(), "-h").out

    assert "--verbose" in shown
    assert "<bool>" not in shown


def test_help_imports_no_heavy_library(shop):
    assert not imports_of(shop, "--help") & {"polars", "duckdb", "dagster", "pandera", "pydantic"}


def test_a_build_with_nothing_to_do_imports_no_parser_database_or_dagster(shop):
    shop.trade(1)
    assert shop.run("lakehouse", "build").status == 0
    assert not imports_of(shop, "build") & {"dagster", "sqlglot", "duckdb", "pyarrow", "deltalake"}


def test_a_terminal_gets_progress_bars_and_a_pipe_does_not(shop):
    shop.trade(1)
    assert shop.cli("plan").err == ""
    ours, theirs = pty.openpty()
    environment = os.environ | shop.environment | {"TERM": "xterm"}
    command = [sys.executable, "-m", "lakehouse", "plan"]
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert "bronze.sales: deliveries" in os.read(ours, 65536).decode(errors="ignore")

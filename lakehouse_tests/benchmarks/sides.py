"""Each tool as the commands that a user would run. Each has an environment of its own."""

import json
import os
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

from lakehouse_tests.benchmarks.measuring import measure
from lakehouse_tests.benchmarks.workload import LATE_DAY
from lakehouse_tests.real_data import FIRST_DAY, LAST_DAY

FRESH, IDLE, LATE = "from nothing", "nothing to do", "one late file"
REVENUE = "SELECT sum(revenue) AS revenue FROM gold.daily_revenue"
HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]


def installed(name, *requirements):
    """The programs of an environment that has these alone. pip compiles their bytecode."""
    programs = Path(sys.prefix, "peers", name, "bin")
    declared = (CHECKOUT / "pyproject.toml").read_text() if name == "lakehouse" else ""
    mark, wanted = programs / ".installed", f"{requirements} {declared}"
    if not mark.exists() or mark.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        subprocess.run([programs / "pip", "install", "-q", *requirements], check=True)
        mark.write_text(wanted)
    return programs


def environment_for(landing, last_day):
    # The last would keep `lakehouse.bytecode` from caching, as it does for a user by default.
    ours = ("LAKEHOUSE", "DAGSTER", "PYTHONDONTWRITEBYTECODE")
    return {name: v for name, v in os.environ.items() if not name.startswith(ours)} | {
        "LAKEHOUSE_LANDING": str(landing),
        "LAKEHOUSE_START": str(FIRST_DAY),
        "LAKEHOUSE_END": str(last_day),
    }


class Lakehouse:
    name = "lakehouse"

    def __init__(self, last_day=LAST_DAY):
        programs = installed(self.name, "--editable", str(CHECKOUT))
        self.program, self.python, self.last_day = (
            programs / "lakehouse",
            programs / "python",
            last_day,
        )
        self.build = self.program, "build", "--select", "+gold.daily_revenue"
        subprocess.run([self.python, "-m", "compileall", "-q", CHECKOUT / "lakehouse"], check=True)

    def environment(self, landing):
        return environment_for(landing, self.last_day)

    def run(self, work, folder, landing):
        return measure(self.build, self.environment(landing), folder)

    def revenue(self, folder, landing, sql=REVENUE):
        ask = [self.program, "query", "--json", sql]
        answer = subprocess.check_output(ask, env=self.environment(landing), cwd=folder)
        return Decimal(json.loads(answer)[0]["revenue"])


class Peer:
    def __init__(self, name, program, requirements, commands):
        self.name, self.project, self.commands = name, program, commands
        self.bin = installed(program, *requirements)

    def run(self, work, folder, landing):
        shutil.copytree(HERE / self.project, folder, dirs_exist_ok=True)
        return self.command(self.commands[work].split(), folder, landing)

    def command(self, words, folder, landing):
        program, *arguments = words
        environment = os.environ | {"DATABASE": "shop.duckdb", "SALES": str(landing / "sales")}
        return measure([self.bin / program, *arguments], environment, folder)

    def revenue(self, folder, landing, sql=REVENUE):
        total = f"duckdb.connect('shop.duckdb').execute({sql!r}).fetchone()[0]"
        ask = f"import duckdb; print({total})"
        return Decimal(
            subprocess.check_output([self.bin / "python", "-c", ask], cwd=folder, text=True)
        )


def sqlmesh():
    plan = "sqlmesh plan --auto-apply --no-prompts"
    restate = f"{plan} --restate-model silver.sales_lines --start {LATE_DAY} --end {LATE_DAY}"
    return Peer(
        "SQLMesh",
        "sqlmesh",
        ["sqlmesh==0.236.4"],
        {FRESH: plan, IDLE: "sqlmesh run", LATE: restate},
    )


def dbt():
    run = "dbt run --profiles-dir . --event-time-start {} --event-time-end 2011-12-10"
    commands = {FRESH: run.format(FIRST_DAY), IDLE: run.format(LAST_DAY)}
    # Nothing tells it the late row's day, so it has to do every day again.
    commands[LATE] = commands[FRESH]
    return Peer("dbt", "dbt", ["dbt-core==1.11.16", "dbt-duckdb==1.12.0"], commands)


def bare_duckdb():
    return Peer("bare DuckDB", "duckdb_alone", ["duckdb==2.0.1"], {FRESH: "python build.py"})

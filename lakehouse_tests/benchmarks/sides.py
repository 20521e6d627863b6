"""Each tool as the commands that a user would run."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import lakehouse
from lakehouse_tests.benchmarks.workload import LATE_DAY
from lakehouse_tests.real_data import FIRST_DAY, LAST_DAY

REVENUE = "SELECT sum(revenue) AS revenue FROM gold.daily_revenue"
SQLMESH_VERSION = "0.236.4"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float


def measure(command, environment, folder) -> Measurement:
    """One whole process. Memory is the peak of it or of its largest child."""
    with (folder / "output.log").open("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    return Measurement(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


class Lakehouse:
    name = "lakehouse"

    def __init__(self):
        self.program = str(Path(sys.executable).with_name("lakehouse"))
        subprocess.run([sys.executable, "-m", "compileall", "-q", *lakehouse.__path__], check=True)

    def run(self, work, folder, landing) -> tuple[Measurement, Decimal]:
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("LAKEHOUSE", "DAGSTER"))
        }
        environment = inherited | {
            "LAKEHOUSE_LANDING": str(landing),
            "LAKEHOUSE_START": str(FIRST_DAY),
            "LAKEHOUSE_END": str(LAST_DAY),
        }
        cost = measure(
            [self.program, "build", "--select", "+gold.daily_revenue"], environment, folder
        )
        answer = subprocess.check_output(
            [self.program, "query", "--json", REVENUE], env=environment, cwd=folder
        )
        return cost, Decimal(json.loads(answer)[0]["revenue"])


class SqlMesh:
    name = "SQLMesh"

    def __init__(self, environments: Path):
        self.bin = environments / f"sqlmesh-{SQLMESH_VERSION}" / "bin"
        if not (self.bin / "sqlmesh").exists():
            subprocess.run([sys.executable, "-m", "venv", self.bin.parent], check=True)
            subprocess.run(
                [self.bin / "pip", "install", "-q", f"sqlmesh=={SQLMESH_VERSION}"], check=True
            )

    def run(self, work, folder, landing) -> tuple[Measurement, Decimal]:
        plan = ["plan", "--auto-apply", "--no-prompts"]
        arguments = {
            "from nothing": plan,
            "nothing to do": ["run"],
            "one late file": [
                *plan,
                "--restate-model",
                "bronze.sales",
                "--start",
                LATE_DAY,
                "--end",
                LATE_DAY,
            ],
        }[work]
        shutil.copytree(Path(__file__).with_name("sqlmesh"), folder, dirs_exist_ok=True)
        environment = os.environ | {"DATABASE": "shop.duckdb", "SALES": str(landing / "sales")}
        cost = measure([self.bin / "sqlmesh", *arguments], environment, folder)
        ask = f"duckdb.connect('shop.duckdb').execute({REVENUE!r}).fetchone()[0]"
        script = f"import duckdb; print({ask})"
        answer = subprocess.check_output([self.bin / "python", "-c", script], cwd=folder, text=True)
        return cost, Decimal(answer)

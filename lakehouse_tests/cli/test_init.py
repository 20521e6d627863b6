import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import yaml


def test_a_new_project_passes_its_own_ci_and_loads_in_dagster(shop):
    assert shop.cli("init", "my shop").status == 0
    workflow = yaml.safe_load(Path("my shop/.github/workflows/ci.yml").read_text())
    steps = [step["run"] for step in workflow["jobs"]["check"]["steps"] if "run" in step]
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(command):
        return subprocess.check_output(
            shlex.split(command), cwd="my shop", env=os.environ | path, text=True
        )

    assert steps[0].startswith("pip install")
    shutil.copytree("my shop/contracts", "my shop/base/contracts")
    outputs = list(map(run, steps[1:]))

    assert "2 passed" in outputs[0]
    assert ("Published release 1" in outputs[2], "warning" in outputs[2]) == (True, False)
    assert run("lakehouse query --csv 'SELECT count(*) FROM gold.revenue'").split()[1] == "7"
    assert run("dagster asset list -m lakehouse.definitions").split() == [
        "bronze/orders",
        "gold/revenue",
        "silver/orders",
    ]


def test_init_overwrites_nothing(shop):
    Path("pyproject.toml").write_text("# mine")
    ran = shop.cli("init", ".")
    assert (ran.status, Path("pyproject.toml").read_text(), Path("shop.py").exists()) == (
        2,
        "# mine",
        False,
    )

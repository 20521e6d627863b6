import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import yaml


def test_a_new_project_passes_its_own_ci_and_loads_in_dagster(shop):
    ran = shop.cli("init", "my shop")
    assert ran.status == 0
    assert "Wrote a project in my shop" in ran.out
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
    assert "Published release 1" in outputs[2]
    assert "warning" not in outputs[2]
    assert run("lakehouse query --csv 'SELECT count(*) FROM gold.revenue'").split()[1] == "7"
    assert run("dagster asset list -m lakehouse.definitions").split() == [
        "bronze/orders",
        "gold/revenue",
        "silver/orders",
    ]


def test_init_overwrites_nothing(shop):
    Path("pyproject.toml").write_text("# mine")
    ran = shop.cli("init", ".")
    assert ran.status == 2
    assert "pyproject.toml exists already" in ran.err
    assert Path("pyproject.toml").read_text() == "# mine"
    assert not Path("shop.py").exists()

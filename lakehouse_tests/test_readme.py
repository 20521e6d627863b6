import os
import re
import subprocess
import sys
from pathlib import Path

from lakehouse_tests.lakes import CHECKOUT


def test_the_readmes_project_builds_as_it_says(tmp_path):
    section = (CHECKOUT / "README.md").read_text().split("## A project")[1]
    (_, project), (_, commands) = re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)[:2]
    (tmp_path / "shop.py").write_text(project)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    output = subprocess.check_output(
        ["bash", "-ec", commands], env=os.environ | {"PATH": path}, text=True
    )

    assert output.split()[-2:] == ["2026-01-05", "12.50"]

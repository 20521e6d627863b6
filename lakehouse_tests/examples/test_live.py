import subprocess
import sys


def test_the_live_example_follows_its_database(initdb):
    command = [sys.executable, "-m", "lakehouse.examples.live", "--rounds", "3"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert [line.startswith("In gold") for line in lines] == [True] * 3
    assert "20 open for" in lines[0]

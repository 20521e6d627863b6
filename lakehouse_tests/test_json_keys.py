"""Each key that a command prints with --json stays. Add to json_keys.txt, and never take from it.

A line of that file names an object by its command and path, and lists its keys. `[]` is any item
of a list, `*` is any key that is data, such as a table's name, and `?` marks a key that may be
absent. Run this file to print the lines for the installed package.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import chdir, closing, contextmanager, nullcontext, redirect_stdout
from datetime import UTC, datetime, timedelta
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import dagster  # noqa: F401 - once it is imported, commands start no process for it
import polars as pl
import pytest

from lakehouse import cli
from lakehouse.cli.app import root_command
from lakehouse.sources.connectors.logs.changes import ChangeLog
from lakehouse_tests.storage.faults import without_checksum

HERE = Path(__file__).absolute().parent
PINNED = HERE / "json_keys.txt"
HEADER = "id,placed_at,amount"
FAILED = (1,)

# The paths of objects whose keys are data.
KEYED_BY_DATA = re.compile(
    r"""(
        \.(built|reused|rechecked|incomplete|rolled_back|held(_because)?(\.\*)?|unbuilt|quarantined)
        | \.(unreadable|undeclared_columns|expired_deliveries|verified|skipped|rebuilt|replayed)
        | \.(libraries|params|causes|renames|counts|raw|digests|affected|states)
        | \.(samples|samples\.old|samples\.new|only_published|only_rebuilt|rows)\[\]
        | ^[^.]*\.rows | ^releases\ N\.tables | ^diff\.tables\[\]\.(schema|columns)
        | ^eras.*\.(rows|deliveries|partitions|removed)
        | ^indicators\ show | ^query\[\]
    )$""",
    re.VERBOSE,
)


def commands(command, name=""):
    """Yield the name of each command that takes --json."""
    if any("--json" in parameter.opts for parameter in command.params):
        yield name
    for own, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {own}".strip())


COMMANDS = sorted(commands(root_command()))


def objects(value, path):
    """Yield the path and the keys of each non-empty object in a JSON value."""
    if isinstance(value, list):
        for item in value:
            yield from objects(item, f"{path}[]")
    elif isinstance(value, dict) and value:
        names = {key: "*" if KEYED_BY_DATA.search(path) else key for key in value}
        yield path, set(names.values())
        for key, item in value.items():
            yield from objects(item, f"{path}.{names[key]}")


class Session:
    """Runs commands, and collects the keys that they print."""

    def __init__(self):
        self.seen = defaultdict(list)

    def run(self, line, status=(0,), form=None):
        """Run a command. `form` names its output, if the command has more than one kind."""
        with redirect_stdout(StringIO()) as out:
            found = cli.run([*shlex.split(line), "--json"])
        assert found in status, f"`lakehouse {line}` exited with {found}: {out.getvalue()}"
        value = json.loads(out.getvalue())
        self.add(
            form or max((c for c in COMMANDS if f"{line} ".startswith(f"{c} ")), key=len), value
        )
        return value

    def add(self, form, value):
        for path, keys in objects(value, form):
            self.seen[path].append(keys)

    def keys(self):
        """Return each object's keys, with `?` after those that it sometimes lacked."""
        return {
            path: {key + "?" * any(key not in keys for keys in seen) for key in set().union(*seen)}
            for path, seen in self.seen.items()
        }


def land(name, *lines, header=HEADER):
    path = Path("data/landing/orders", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *lines, ""]))


def orders(day, *amounts):
    return [f"{day}-{n},2021-01-0{day} 1{n}:00,{amount}" for n, amount in enumerate(amounts)]


def edit_project(old, new):
    text = Path("shop.py").read_text()
    assert old in text
    Path("shop.py").write_text(text.replace(old, new))


def a_healthy_lake(run):
    run("status")
    run("releases")
    land("2021-01-01.csv", *orders(1, 5, 6, 7))
    land("2021-01-02.csv", *orders(2, 5, 6, 7, 8, -1))
    run("plan")
    run("build --to 2021-01-02")
    run("check", (0, 1))
    run("build")
    run("eta --deadline 15m")
    run("query 'SELECT * FROM gold.revenue'")
    run("query 'SELECT * FROM gold.nothing'", (2,), form="an error")
    run("cost")
    run("report")
    run("drill")
    run("verify --all")
    run("indicators show")
    run("profile silver.orders", form="profile TABLE")
    run("profile data/landing/orders/2021-01-01.csv", form="profile FILE")
    run("lineage gold.revenue", form="lineage TABLE")
    run("lineage gold.revenue.revenue", form="lineage COLUMN")
    run("trace gold.revenue --partition 2021-01-02")
    run("contract --odcs", form="contract --odcs")
    run("contract --export contracts", form="contract --export")
    run("check --against contracts")
    run("quarantine --export rejected.csv")
    run("pin model --table gold.revenue --note training")
    run("pin everything")
    run("consumers")
    run("pin everything --remove")
    run("attest licence --table gold.revenue --owner legal --expires 2999-01-01 --note CC-BY")
    run("attest review --release 1 --owner legal --expires 2999-01-01")
    run("attest")


def a_lake_with_faults(run):
    land("2021-01-03.csv", *orders(3, 1, -1, -2))  # too many invalid rows
    land("2021-01-04.csv", *(f"{row},web" for row in orders(4, 900, 900)), header=f"{HEADER},via")
    land("2021-01-04-late.csv", "1-0,2021-01-01 10:00,50,", header=f"{HEADER},via")
    land("2021-01-04-other.csv", "a,b", header="not,orders")
    land("2021-01-04-third.csv", "a,b", header="nor,these")
    run("build", FAILED)
    run("plan --explain")
    for line in ("plan", "status", "quarantine", "indicators", "contract", "doctor", "diff"):
        run(line)
    run("check", FAILED)
    run(f"releases {run('releases')['releases'][0]['release']}", form="releases N")
    run("releases 1", form="releases N")
    run("verify --all")
    with socket.socket() as closed:  # bound and not listening, so an alert cannot be sent
        closed.bind(("127.0.0.1", 0))
        address = f"json://127.0.0.1:{closed.getsockname()[1]}"
        with patch.dict(os.environ, LAKEHOUSE_ALERTS=address, no_proxy="127.0.0.1"):
            run("monitor", (3,))
    run("indicators backfill", FAILED)
    run("withdraw 2021-01-04-other.csv --reason wrong", (0, 1))
    run("approve silver.orders 2021-01-03 --reason known", (0, 1))
    run("withdraw 2021-01-04-third.csv --reason wrong", (0, 1))
    run("approve gold.revenue 2021-01-04 --reason known", (0, 1))
    run("monitor")


def changes_of_code(run):
    edit_project('"revenue": pa', '"orders": pa.Column(int, nullable=True), "revenue": pa')
    edit_project("SELECT day, sum", "SELECT day, count(*) AS orders, sum")
    edit_project("revenue > 1000", "revenue > 9000")
    run("build --stage unwanted")
    run("publish unwanted --discard", form="publish --discard")
    run("build --stage wanted")
    run("releases")
    run("releases wanted", form="releases N")
    run("diff wanted")
    run("publish wanted --reason reviewed")
    run(f"releases {run('releases')['releases'][0]['release']}", form="releases N")
    before = run("status")["release"]
    land("2021-01-04-more.csv", "4-9,2021-01-04 19:00,3")
    run("build")
    run("indicators show")
    run(f"rollback {before} --reason wrong")
    run("plan")
    run("status")
    edit_project("max_invalid=0.4", "max_invalid=0.45")
    run("build")
    run("build --force", (0, 1))


def an_environment(run):
    edit_project("count(*) AS orders", "count(id) + 1 AS orders")
    run("plan")
    run("build --env trial", (0, 1))
    run("status --env trial")
    run("diff --env trial")
    run("environments")
    run("promote trial", (0, 1))
    run("environments --drop trial", form="environments --drop")


def an_erasure(run):
    edit_project('"amount": int})', '"amount": int}, subjects={"buyer": "id"})')
    run("subject buyer 2-1 --export held")
    run("erase buyer 2-1 --dry-run")
    run("erase buyer 2-1 --reason asked")
    run("erasures")
    run("erase buyer 2-1 --lift", form="erase --lift")


def a_damaged_lake(run):
    for path in Path("data/lake/gold/revenue").glob("*.parquet"):
        pl.read_parquet(path).with_columns(revenue=pl.col("revenue") + 1).write_parquet(path)
    run("check --deep", FAILED)
    run("verify --all", FAILED)
    for path in Path("data/lake/_releases").glob("*.json"):  # as if Polars had been upgraded
        path.write_text(without_checksum(path).replace(f'"{pl.__version__}"', '"0.1"'))
    run("reproduce gold.revenue --partition 2021-01-01", FAILED)
    run("repair", (0, 1))
    edit_project("start=", 'keep_releases="0s", start=')
    edit_project('"bronze.orders", columns', '"bronze.orders", keep="0s", columns')
    run("maintain --dry-run")
    run("maintain")


@contextmanager
def terminated():
    """Send this process SIGTERM until the block ends, which a command can take as its own."""
    done, before = threading.Event(), signal.signal(signal.SIGTERM, lambda *_: None)

    def send():
        while not done.wait(0.1):
            os.kill(os.getpid(), signal.SIGTERM)

    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        done.set()
        sender.join()
        signal.signal(signal.SIGTERM, before)


def commands_that_do_not_end(session):
    with terminated():
        session.run("watch")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # It becomes Dagster's server, so it needs a process, which is killed before it serves.
    line = [sys.executable, "-m", "lakehouse", "ui", "--port", str(port), "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, start_new_session=True) as ui:
        printed = ui.stdout.readline()
        os.killpg(ui.pid, signal.SIGKILL)
    session.add("ui", json.loads(printed))


def first_steps(session):
    session.run("init new")
    session.run("jsonschema")
    mark = Path("demo/landing/.lakehouse-demo")  # a demo that began lately has few days to build
    mark.parent.mkdir(parents=True)
    mark.write_text(str(datetime.now(UTC).date() - timedelta(days=3)))
    with patch.dict(os.environ, LAKEHOUSE_HOME="demo"):
        demo = Session().run("demo", (0, 1))
    session.add("demo", dict.fromkeys(demo))  # what is nested is as in `build`, and varies by date


def a_database(run):
    os.environ.update(LAKEHOUSE_HOME="pulls", LAKEHOUSE_PROJECT="pulls.py", URL="sqlite:///t.db")
    Path("pulls.py").write_text(
        "import lakehouse as lh\n"
        'database = lh.Database(url_env="URL", table="t", cursor="id", overlap=0)\n'
        'source = lh.Source("bronze.t", columns={"id": int}, database=database)\n'
        'project = lh.Project([source], start="2021-01-01", end="2021-01-01")\n'
    )
    with closing(sqlite3.connect("t.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE t AS SELECT 2 AS id")
        run("resync t")


def a_log(run):
    Path("logs.py").write_text(
        "import lakehouse as lh\n"
        'changes = lh.Changes(url_env="URL", table="t")\n'
        'source = lh.Source("bronze.t", columns={"id": int}, changes=changes)\n'
        'project = lh.Project([source], start="2021-01-01", end="2021-01-01")\n'
    )
    os.environ.update(LAKEHOUSE_HOME="logs", LAKEHOUSE_PROJECT="logs.py")
    server = Mock(**{"held_bytes.return_value": 0})  # its keys do not depend on a real one
    with patch.object(ChangeLog, "open", return_value=nullcontext(server)):
        run("slot t")


def printed_keys(folder):
    """Take one lake through every command, and return the keys of each object printed."""
    session, own = Session(), ("LAKEHOUSE_", "DAGSTER_", "AWS_", "OPENLINEAGE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    environment |= {"DAGSTER_DISABLE_TELEMETRY": "1", "LAKEHOUSE_PRICE_CPU_HOUR": "1"}
    with (
        chdir(folder),
        patch.dict(os.environ, environment, clear=True),
        patch.object(sys, "path", list(sys.path)),
        patch("os.nice"),  # or `indicators backfill` would slow all later tests
    ):
        first_steps(session)
        shutil.copy(HERE / "json_keys_project.py", "shop.py")
        os.environ["LAKEHOUSE_PROJECT"] = "shop.py"
        a_healthy_lake(session.run)
        commands_that_do_not_end(session)
        a_lake_with_faults(session.run)
        changes_of_code(session.run)
        an_environment(session.run)
        an_erasure(session.run)
        a_damaged_lake(session.run)
        edit_project("[revenue, order_count]", "[revenue]")
        session.run("drop indicator.order_count")
        a_database(session.run)
        a_log(session.run)
    return session.keys()


def pinned_keys():
    lines = (line.partition(": ") for line in PINNED.read_text().splitlines())
    return {path: set(keys.split()) for path, _, keys in lines}


def losses(pinned, printed):
    """Yield a line for each pinned key that is gone, or that was always there and now is not."""
    for path, keys in pinned.items():
        found = printed.get(path, set())
        for key in sorted(keys - found):
            name = key.removesuffix("?")
            if f"{key}?" in found:
                yield f"{path}.{name} is now sometimes absent"
            elif not found & {name, f"{name}?"}:
                yield f"{path}.{name} is no longer printed"


def test_no_command_has_lost_a_json_key(tmp_path):
    lost = list(losses(pinned_keys(), printed_keys(tmp_path)))
    if lost:
        pytest.fail("\n".join(["Users' scripts read these keys:", *lost]), pytrace=False)


def test_each_command_with_json_output_is_pinned():
    forms = {re.sub(r"( [A-Z-].*|[.\[].*)", "", path) for path in pinned_keys()}
    unpinned = [name for name in COMMANDS if name not in forms]
    assert not unpinned, f"Run {unpinned} in printed_keys(), and add the lines to json_keys.txt."


def test_a_lost_key_is_named_and_a_new_one_is_allowed():
    session = Session()
    session.add("plan", {"stale": [{"table": "a", "action": "b"}, {"table": "c"}], "new": 1})
    pinned = {"plan": {"stale"}, "plan.stale[]": {"table?", "action", "reason?"}}
    assert list(losses(pinned, session.keys())) == [
        "plan.stale[].action is now sometimes absent",
        "plan.stale[].reason is no longer printed",
    ]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for path, keys in sorted(printed_keys(scratch).items()):
            print(f"{path}: {' '.join(sorted(keys))}")

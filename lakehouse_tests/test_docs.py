"""Run the manual's examples, and compare their output with what the pages show.

A fenced block's opening line says what is done with it:

    console              each `$` command is run. It must exit with 0, unless `echo $?` follows
    pycon                is run as a doctest
    LANGUAGE write=FILE  becomes that file
    python add=FILE      is added to that file, above its `project = ` line
    diff edit=FILE       its `-` lines are replaced by its `+` lines in that file

Other blocks are not run. In shown output, `...` stands for any text. Every page but the README,
the tutorial and the recipes starts from the folder that python.md leaves.
"""

import doctest
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from io import StringIO
from itertools import product
from pathlib import Path
from random import Random
from textwrap import dedent
from unittest.mock import patch

import duckdb
import pytest

from lakehouse.cli import run
from lakehouse_tests.lakes import CHECKOUT, Lake

README, TUTORIAL = CHECKOUT / "README.md", CHECKOUT / "docs" / "tutorial.md"
RECIPES, IN_PYTHON = CHECKOUT / "docs" / "recipes.md", CHECKOUT / "docs" / "python.md"
PAGES = [README, *sorted(CHECKOUT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)(?: (\w+)=(\S+))?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

# What differs from run to run. The examples' own dates are all in 2025, and are compared.
MASKS = {
    r"\b(?!2025)\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?": "<time>",
    r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{12}\b": "<id>",
    r"(?<!\S)/\S+?/data/": "<folder>/data/",
    r"\b(took|in) \d+\.\d+ ?s\b": r"\1 <seconds>",
    r"─{3,}": "───",
    r"[ \t]+": " ",
}


def masked(output):
    for pattern, mask in MASKS.items():
        output = re.sub(pattern, mask, output)
    return "".join(f"{line.strip()}\n" for line in output.splitlines() if line.strip())


def matches(shown, printed):
    pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", masked(shown))))
    return re.fullmatch(pattern, masked(printed), re.DOTALL) is not None


def execute(command):
    """Return a command's exit status and output. `lakehouse` runs in this process."""
    program, *arguments = shlex.split(command.replace("\\\n", ""))
    if program == "export":
        os.environ.update(argument.split("=", 1) for argument in arguments)
        return 0, ""
    if program == "cd":
        os.chdir(*arguments)
        return 0, ""
    if program == "lakehouse":
        with redirect_stdout(StringIO()) as output, redirect_stderr(output):
            return run(arguments), output.getvalue()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def run_console(block):
    steps = COMMAND.findall(block)
    assert steps, f"a console block has no command:\n{block}"
    status = 0
    for (command, shown), (following, _) in zip(steps, [*steps[1:], ("", "")], strict=True):
        status, printed = (0, str(status)) if command == "echo $?" else execute(command)
        assert matches(shown, printed), f"$ {command}\n{printed}\nThe page shows:\n{shown}"
        assert status == 0 or following == "echo $?", f"$ {command}\nexited with {status}"


def run_doctest(block):
    report = StringIO()
    example = doctest.DocTestParser().get_doctest(block, {}, "pycon", None, 0)
    result = doctest.DocTestRunner(verbose=False).run(example, out=report.write)
    assert result.failed == 0, report.getvalue()


def edited(text, diff):
    old, new = (
        "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != other)
        for other in "+-"
    )
    assert text.count(old) == 1, f"the file does not have these lines exactly once:\n{old}"
    return text.replace(old, new)


def follow(page):
    """Do what a page says, in the working folder."""
    for language, action, name, indented in BLOCK.findall(page.read_text()):
        file, block = Path(name), indented if language == "diff" else dedent(indented)
        if action == "write":
            file.parent.mkdir(exist_ok=True)
            file.write_text(block)
        elif action == "add":
            above, below = file.read_text().split("\nproject = ")
            file.write_text(f"{above}\n{block}\nproject = {below}")
        elif action == "edit":
            file.write_text(edited(file.read_text(), block))
        elif action:
            pytest.fail(f"{page.name} has a block with the unknown action {action}")
        elif language == "console":
            run_console(block)
        elif language == "pycon":
            run_doctest(block)


@pytest.fixture(autouse=True)
def own_environment(isolated):
    """Let the examples import each other, and undo their exports and imports afterwards."""
    sys.path.insert(0, "")
    with patch.dict(os.environ, LAKEHOUSE_USER="analyst"):
        yield
    for module in ("rides", "defs", "shop"):
        sys.modules.pop(module, None)


@pytest.fixture
def in_python(tmp_path, tmp_path_factory):
    """Fill the working folder as python.md does, following it only once in each process."""
    saved = tmp_path_factory.getbasetemp() / "in-python"
    if saved.exists():
        shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
        os.environ["LAKEHOUSE_PROJECT"] = "rides.py"
    else:
        follow(IN_PYTHON)
        shutil.copytree(tmp_path, saved, ignore=shutil.ignore_patterns("dagster", "__pycache__"))


def test_the_readme_prints_what_it_shows():
    follow(README)
    lake = Lake(Path("in_python").absolute(), runpy.run_path("rides.py")["project"])
    lake.configure(end="2025-03-01")
    lake.land("rides/2025-03-01.csv", "ride,started", "r1,2025-03-01 08:10")
    lake.build()
    assert lake.value("SELECT rides FROM gold.rides") == 1


def test_the_tutorial_prints_what_it_shows():
    follow(TUTORIAL)
    runpy.run_path("test_rides.py")["test_a_citys_fares_are_added_up"]()


@pytest.mark.parametrize(
    "page",
    [
        p
        for p in PAGES
        if p not in (README, TUTORIAL, RECIPES, IN_PYTHON)
        and re.search("```(console|pycon)", p.read_text())
    ],
    ids=lambda page: page.name,
)
def test_a_page_prints_what_it_shows(page, in_python):
    follow(page)


def test_each_recipe_equals_its_query_run_once_after_a_late_file():
    follow(RECIPES)
    shop, random = runpy.run_path("shop.py"), Random(1)
    lake, oracle = Lake(Path("lake").absolute(), shop["project"]), duckdb.connect()
    oracle.execute("SET TimeZone = 'Europe/London'; CREATE SCHEMA silver")

    def deliver(name, days):
        """Each visit starts just before midnight, and many go on past it."""
        lines = ["seen_at,customer,step,pence"]
        for day, customer in product(days, "abcdef"):
            at = datetime(2025, 3, day, 23, 20, tzinfo=UTC)
            for step in ("view", "cart", "buy")[: random.randrange(4)]:
                at += timedelta(seconds=random.randrange(3000))
                lines.append(f"{at},{customer}{day // 6},{step},{random.randrange(-300, 900)}")
        lake.land(f"events/{name}.csv", *lines)

    deliver("2025-03-16", [1, 3, 4, 5, 8, 9, 10, 11, 12, 15])
    lake.build()
    before = {table.name: lake.delta(table.name) for table in shop["tables"]}
    deliver("2025-03-16-late", [2, 7])
    lake.build()

    files = lake.home / "landing" / "events" / "*.csv"
    oracle.execute(f"CREATE VIEW silver.events AS SELECT seen_at::DATE AS day, * FROM '{files}'")
    assert len(shop["tables"]) >= 8
    for table in shop["tables"]:
        rows, expected = lake.delta(table.name), oracle.sql(table.sql).pl()
        assert Counter(rows.rows()) == Counter(expected.rows()), table.name
        assert Counter(rows.rows()) != Counter(before[table.name].rows()), table.name


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("$ echo York 14.00\nYork 12.00\n", "The page shows"),
        ("$ echo 2025-03-01 23:59\n2025-03-02 23:59\n", "The page shows"),
        ("$ printf 'a\\nb\\n'\na\n", "The page shows"),
        ("$ false\n", "exited with 1"),
        ("$ true\n$ echo $?\n1\n", "The page shows"),
    ],
)
def test_a_wrong_example_is_noticed(block, complaint):
    with pytest.raises(AssertionError, match=complaint):
        run_console(block)


def test_each_link_in_the_manual_leads_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_path_in_the_architecture_page_exists():
    page = (CHECKOUT / "docs" / "architecture.md").read_text()
    paths = re.findall(r"`/?((?:[a-z]\w*/)+(?:\w+\.py)?)`", page)
    roots = ["", "lakehouse", "lakehouse/engine", "lakehouse/orchestration"]
    assert len(paths) > 40
    assert [p for p in paths if not any((CHECKOUT / root / p).exists() for root in roots)] == []

"""A constant's hash moves when its content does, and only then."""

import os
import subprocess
import sys

import pytest

from lakehouse.engine.compile.content import Content
from lakehouse.errors import DeclarationError
from lakehouse.projects.python import import_project
from lakehouse_tests.lakes import CHECKOUT

IMPORTS = """
import array, collections, dataclasses, datetime, decimal, enum, functools, logging, operator
import re, string, threading, types, zoneinfo
import pandera.polars as pa, polars as pl, pyarrow
import lakehouse as lh
"""
# Each defines VALUE. What stands for END lies beyond anything that a `repr` would show.
CONSTANTS = {
    "pattern": "VALUE = re.compile('x' * 500 + 'END')",
    "pattern's method": "VALUE = re.compile('x' * 500 + 'END').match",
    "Arrow array": "VALUE = pyarrow.array([*range(5000), END, *range(50)])",
    "Arrow table": "VALUE = pyarrow.table({'n': [*range(5000), END, *range(50)]})",
    "Arrow chunks": "VALUE = pyarrow.chunked_array([range(5000), [END], range(50)])",
    "Arrow scalar": "VALUE = pyarrow.scalar([*range(5000), END, *range(50)])",
    "frame": "VALUE = pl.DataFrame({'n': [*range(5000), END, *range(50)]})",
    "frame's order": "VALUE = pl.DataFrame({'n': [END, 3 - END]})",
    "zone": "VALUE = pl.Series([0]).cast(pl.Datetime('us', ['UTC', 'Asia/Tokyo'][END - 1]))",
    "enum type": "VALUE = pl.Enum([*map(str, range(10, 500)), 'END', 'z'])",
    "is_in": "VALUE = pl.col('s').is_in({*string.ascii_letters, 'END'})",
    "infinity": "VALUE = pl.col('x') < float(['inf', '-inf'][END - 1])",
    "UDF": "def f(s):\n    return s + END\nVALUE = pl.col('n').map_batches(f, pl.Int64)",
    "element UDF": "f = lambda n: hash((n, END))\nVALUE = pl.col('n').map_elements(f, pl.Int64)",
    "set": "VALUE = {*string.ascii_letters, 'END'}",
    "nested sets": "VALUE = {'k': [frozenset({*string.ascii_letters, ('END', None)})]}",
    "set subclass": "class S(set): pass\nVALUE = S({*string.ascii_letters, 'END'})",
    "dict keys": "VALUE = {'a': 0, 'END': 0}.keys()",
    "deque": "VALUE = collections.deque([*range(5000), END])",
    "counter": "VALUE = collections.Counter('a' * END)",
    "defaultdict": "VALUE = collections.defaultdict(lambda: END)",
    "named tuple": "VALUE = collections.namedtuple('P', 'tags')({*string.ascii_letters, 'END'})",
    "namespace": "VALUE = types.SimpleNamespace(tags={*string.ascii_letters, 'END'})",
    "array": "VALUE = array.array('i', [*range(5000), END])",
    "hidden field": (
        "@dataclasses.dataclass\nclass C:\n    rate: int = dataclasses.field(repr=False)\n"
        "VALUE = C(END)"
    ),
    "slots": "class C:\n    __slots__ = ('rate',)\nVALUE = C()\nVALUE.rate = END",
    "own repr": "class C:\n    def __repr__(self): return 'C'\nVALUE = C()\nVALUE.rate = END",
    "cycle": "class C: pass\nVALUE = C()\nVALUE.me, VALUE.rate = VALUE, END",
    "enum": "class E(enum.Enum):\n    RATE = END\nVALUE = E.RATE",
    "partial": "VALUE = functools.partial(operator.mul, END)",
    "item getter": "VALUE = operator.itemgetter(END)",
    "cached function": "@functools.cache\ndef VALUE():\n    return END",
    "template": "VALUE = string.Template('x' * 500 + 'END')",
    "logger": "VALUE = logging.getLogger('logEND'), END",
}
PROJECT = """
from lakehouse.examples.retail.silver import sales_lines

def units(lines):
    VALUE
    return lines.select("day", "country")

columns = {"day": pa.Column(pl.Date), "country": pa.Column(str, CHECKS)}
table = lh.Table("gold.t", schema=pa.DataFrameSchema(columns), inputs=[sales_lines], polars=units)
project = lh.Project([table], start="2011-03-01", end="2011-03-10", timezone="Europe/London")
"""


def write(path, constant, end=1, checks="[]"):
    path.write_text(
        f"{IMPORTS}\n{constant}\n{PROJECT}".replace("END", str(end)).replace("CHECKS", checks)
    )
    return path


def content(path):
    return Content(import_project(str(path)).tables["gold.t"].polars, "units").text


@pytest.mark.parametrize("constant", CONSTANTS.values(), ids=CONSTANTS)
def test_a_change_anywhere_in_a_constant_changes_its_hash(tmp_path, constant):
    first, same, changed = (
        content(write(tmp_path / f"{n}.py", constant, end)) for n, end in enumerate([1, 1, 2])
    )
    assert first == same
    assert first != changed


def test_every_process_gives_the_same_hashes(tmp_path):
    paths = [write(tmp_path / f"{n}.py", text) for n, text in enumerate(CONSTANTS.values())]
    script = (
        f"import sys, {__name__} as t\nfor p in sys.argv[1:]: print(t.content(p).encode().hex())"
    )
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script, *paths],
            env=os.environ | {"PYTHONHASHSEED": seed},
            cwd=CHECKOUT,
            text=True,
        ).split()
        for seed in ("1", "2")
    ]
    assert len(outputs[0]) == len(CONSTANTS)
    assert [name for name, a, b in zip(CONSTANTS, *outputs, strict=True) if a != b] == []


@pytest.mark.parametrize("check", ["isin", "notin"])
def test_a_check_on_a_set_leaves_nothing_stale_in_a_new_process(shop, tmp_path, check):
    allowed = "'France'" if check == "isin" else "'Peru'"
    checks = f"pa.Check.{check}({{*string.ascii_letters, {allowed}}})"
    project = {"LAKEHOUSE_PROJECT": str(write(tmp_path / "p.py", "VALUE = 0", checks=checks))}
    shop.trade(1)
    built = shop.run("lakehouse", "build", "--stage", "x", "--json", PYTHONHASHSEED="1", **project)
    assert len(built.json["built"]["gold.t"]) == 10
    assert shop.cli("publish", "x", **project).status == 0

    planned = shop.run("lakehouse", "plan", "--json", PYTHONHASHSEED="2", **project)
    assert planned.json["stale"] == []


@pytest.mark.parametrize(
    ("constant", "country"),
    [
        ("re.compile('|'.join(['z' * 500, 'END']))", "pl.lit(VALUE.pattern[501:])"),
        ("pyarrow.array([*'x' * 5000, 'END', *'x' * 50])", "pl.lit(VALUE[5000].as_py())"),
    ],
)
def test_a_change_at_the_end_of_a_long_constant_rebuilds_the_rows(
    shop, tmp_path, constant, country
):
    shop.trade(1)
    for end in (1, 2):
        path = write(tmp_path / "p.py", f"VALUE = {constant}", end)
        path.write_text(path.read_text().replace('"day", "country")', f'"day", country={country})'))
        shop.use(import_project(str(path)))
        shop.build()
        assert shop.rows("SELECT DISTINCT country FROM gold.t") == [(str(end),)]


@pytest.mark.parametrize(
    ("constant", "name"),
    [
        ("VALUE = threading.Lock()", "VALUE"),
        ("VALUE = [1]\nVALUE.append(VALUE)", "VALUE"),
        ("VALUE = (n for n in range(3))", "VALUE"),
        ("VALUE = {'db': __import__('sqlite3').connect(':memory:')}", "VALUE.db"),
    ],
)
def test_a_value_with_no_readable_content_is_refused_by_name(shop, tmp_path, constant, name):
    shop.use(import_project(str(write(tmp_path / "p.py", constant))))
    with pytest.raises(DeclarationError, match="whose content cannot be hashed") as refused:
        shop.build()
    assert (refused.value.table, refused.value.value) == ("gold.t", name)
    assert f"{name} is a " in str(refused.value)

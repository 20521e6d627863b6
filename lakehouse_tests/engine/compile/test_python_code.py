"""What counts as a change to a Polars function or a Pandera check."""

import pytest

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.projects.python import import_project
from lakehouse.settings import Settings

PROJECT = '''
from datetime import date
import pandera.polars as pa, polars as pl, lakehouse as lh
from lakehouse.examples.retail.silver import sales_lines

RATE = 2
UNUSED = 1
BIG = pl.col("quantity") > 100

class Units(pa.DataFrameModel):
    day: date = pa.Field(description="When")
    units: int = pa.Field(lt=1000)

    _step = 2

    @pa.check("units")
    def even(cls, data):
        return data.lazyframe.select(pl.col(data.key) % cls._step == 0)

def scaled(column, offset=0):
    return column * RATE + offset

def units(lines):
    """Units sold."""
    return lines.filter(~BIG).select("day", units=scaled(pl.col("quantity")))  # per line

table = lh.Table("gold.t", schema=Units, inputs=[sales_lines], polars=units)
project = lh.Project([table], start="2011-03-01")
'''


@pytest.mark.parametrize(
    ("old", "new", "rebuilds"),
    [
        ("# per line", "# for each line", False),
        ("Units sold.", "Other words.", False),
        ("def units(lines):", "\n\ndef units(lines: pl.LazyFrame):", False),
        ("UNUSED = 1", "UNUSED = 2", False),
        ('"When"', '"The day"', False),
        ("~BIG", "BIG", True),
        ("RATE = 2", "RATE = 4", True),
        ("> 100", "> 101", True),
        ("RATE + offset", "RATE - offset", True),
        ("offset=0", "offset=2", True),
        ("lt=1000", "lt=999", True),
        ("== 0", "== 1", True),
        ("_step = 2", "_step = 4", True),
    ],
)
def test_only_a_change_of_behaviour_changes_the_code_hash(tmp_path, old, new, rebuilds):
    def code(name, text):
        (tmp_path / name).write_text(text)
        return (
            Workspace(import_project(str(tmp_path / name)), Settings()).tables["gold.t"].code_hash
        )

    assert old in PROJECT
    assert (code("a.py", PROJECT) != code("b.py", PROJECT.replace(old, new))) == rebuilds

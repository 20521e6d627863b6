import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lakehouse.examples import retail
from lakehouse_tests.lakes import GOLD, SILVER, sale
from lakehouse_tests.storage.faults import without_checksum

UNITS = """
import os
import polars as pl
from . import helpers

def units(lines, minimum):
    kept = lines.filter(pl.col("quantity") >= minimum)
    return kept.group_by("day").agg(units=pl.sum("quantity") * helpers.factor())

import pandera.polars as pa
gold_units = lh.Table(
    "gold.units",
    schema=pa.DataFrameSchema({"day": pa.Column(pl.Date), "units": pa.Column(int)}),
    inputs=["silver.sales_lines"],
    polars=units,
    params={"minimum": int(os.getenv("MINIMUM", "1")), },
)
project = lh.Project(
    [daily_revenue, monthly_revenue, purchase_features, product_demand_7d, gold_units],
    name="retail", start="2011-03-01", timezone="Europe/London", keep_releases="0s",
)
"""


class Copy:
    """The retail project in a git repository of its own, with a Polars table added."""

    def __init__(self, shop):
        self.shop, self.folder = shop, Path("repository/own_shop").absolute()
        shutil.copytree(retail.__path__[0], self.folder, ignore=shutil.ignore_patterns("__py*"))
        (self.folder / "helpers.py").write_text("def factor():\n    return 1\n")
        with (self.folder / "__init__.py").open("a") as file:
            file.write(UNITS)

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *who, *arguments], cwd=self.folder.parent, text=True)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def __call__(self, *arguments, **environment):
        """As a new process would, with nothing of the project imported yet."""
        try:
            return self.shop.cli(*arguments, LAKEHOUSE_PROJECT=str(self.folder), **environment)
        finally:
            for name in [name for name in sys.modules if name.startswith("own_shop")]:
                del sys.modules[name]

    def succeeds(self, *arguments, **environment):
        """Run a command that must exit with 0, and return what it printed."""
        ran = self(*arguments, **environment)
        assert ran.status == 0, ran.err
        return ran.out


@pytest.fixture
def own(shop, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    shop.trade(1, 2)
    shop.deliver(3, sale(1, 3, "2.50", 4, customer=7), sale(2, 3, quantity=2))
    shop.land(
        "customers/2011-03-01.csv",
        "CustomerID,ChangedAt,Segment,Country,Deleted",
        "7,2011-03-01 09:00,trade,France,false",
    )
    return Copy(shop)


def test_a_pinned_release_is_reproduced_after_everything_has_changed(shop, own):
    own.git("init", "-q")
    own.git("add", ".")
    own.git("commit", "-qm", "Start")
    assert "Published release 1" in own.succeeds("build", MINIMUM="3")
    assert "Release 1 is pinned as model" in own.succeeds("pin", "model")

    own.edit("silver.py", "Quantity * UnitPrice", "Quantity * UnitPrice * 2")
    own.edit("__init__.py", 'pl.sum("quantity")', 'pl.max("quantity")')
    own.edit("helpers.py", "1", "10")
    shop.deliver(3, sale(1, 3, "9.99"))
    assert "Published release 2" in own.succeeds("build")
    shutil.rmtree(shop.home / "landing")
    assert "Releases expired" in own.succeeds("maintain")
    last = own("build", "--force", "-s", GOLD, "--json").json["release"]
    second = own("releases", last, "--json").json
    assert own("maintain", "--json").json["expired_releases"]
    first = own("releases", "model", "--json").json
    shutil.rmtree(own.folder)

    for table in ("units", "monthly_revenue", "purchase_features", "product_demand_7d"):
        found = own("reproduce", f"gold.{table}", "--release", "model", "--all", "--json").json
        assert found["passed"]
        assert found["libraries"] == {}
        assert SILVER in found["rebuilt"]
    assert "partitions of gold.units" in own.succeeds("reproduce", "gold.units")
    assert shop.rows(
        "SELECT bool_and(passed), count(*) FROM meta.checks "
        "WHERE check_name = 'rebuild_matches' AND table_name = 'gold.units' AND release = 1"
    ) == [(True, 10)]

    assert first["checkout"]["git_revision"] == own.git("rev-parse", "HEAD").strip()
    assert first["checkout"]["git_dirty"] is False
    assert second["checkout"]["git_dirty"] is True
    assert first["tables"]["gold.units"]["code"]["params"] == {"minimum": "3"}
    day = first["tables"][SILVER]["partitions"][2]
    assert day["deliveries"][0]["delivery"] == "2011-03-03.csv"
    assert day["files"][0]["rows"] == 2
    assert shop.workspace.log.release(2).manifest.code[SILVER].causes == {"new code": 10}
    assert second["tables"][GOLD]["code"]["causes"] == {"retry": 10}


def test_a_query_that_is_not_deterministic_is_not_reproducible(shop, own):
    own.edit("helpers.py", "return 1", "import secrets\n    return secrets.randbelow(10**9)")
    own("build", "-s", "+gold.units")

    ran = own("reproduce", "gold.units", "--partition", "2011-03-03")

    assert ran.status == 1
    assert "not deterministic" in ran.out
    assert "not reproducible" in ran.out
    warnings = own("check", "--quick", "-s", "gold.units", "--json").json["warnings"]
    assert "reproduced" in {each["verdict"]["check"] for each in warnings}


def test_a_stale_partition_is_reproduced_from_the_inputs_that_it_had(shop):
    shop.trade(1)
    shop.cli("build", "-s", f"+{GOLD}")
    shop.deliver(2, sale("late", 1))
    shop.cli("build", "-s", f"+{SILVER}")
    manifest = shop.home / "lake/_releases/0000000001.json"
    manifest.write_text(without_checksum(manifest).replace('"polars":"', '"polars":"0.'))

    found = shop.cli("reproduce", GOLD, "--partition", "2011-03-01", "--json").json

    assert found["passed"]
    assert found["rows"] == 4
    assert list(found["libraries"]) == ["polars"]


def test_code_that_was_altered_in_the_lake_is_not_run(shop):
    shop.trade(1)
    shop.cli("build", "-s", f"+{GOLD}")
    (archive,) = (shop.home / "lake/_code").iterdir()
    archive.write_bytes(b"other")

    ran = shop.cli("reproduce", GOLD)
    assert ran.status == 3
    assert "is damaged" in ran.err
    traced = shop.cli("trace", GOLD, "--partition", "2011-03-01")
    assert traced.status == 0
    assert "2011-03-01.csv" in traced.out


def test_recorded_code_runs_in_another_process_and_cannot_disturb_this_one(own, tmp_path, capfd):
    mark = tmp_path / "processes"
    with (own.folder / "helpers.py").open("a") as file:
        file.write(
            f"import os\nprint('loading')\nprint(os.getpid(), file=open({str(mark)!r}, 'a'))\n"
            "if os.getenv('DIE'):\n    os._exit(9)\n"
        )
    own.succeeds("build")
    mark.unlink()

    assert own("reproduce", "gold.units", "--json").json["passed"]
    (process,) = mark.read_text().split()
    assert int(process) != os.getpid()
    assert capfd.readouterr().out == ""

    died = own("reproduce", "gold.units", DIE="1")
    assert died.status == 3
    assert "The recorded code's process ended with 9" in died.err


def test_a_renamed_table_is_reproduced_with_the_code_that_had_its_old_name(own):
    own.succeeds("build")
    own.edit("__init__.py", '"gold.units",', '"gold.pieces", renamed_from="gold.units",')
    assert "gold.units will be renamed to gold.pieces" in own.succeeds("plan")
    assert own("build", "--json").json["built"] == {}
    assert "gold.pieces" in own("reproduce", "gold.pieces", "--json").json["rebuilt"]
    own.edit("__init__.py", ", gold_units]", "]")
    for command in ("plan", "status"):
        assert "lakehouse drop gold.pieces" in own.succeeds(command)

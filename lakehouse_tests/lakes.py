"""A real lake in a temporary folder, with the verbs that the tests tell their stories in."""

import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import UTC, date, datetime
from io import StringIO
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import msgspec
import pandera.polars as pa
import polars as pl

import lakehouse as lh
from lakehouse import cli
from lakehouse.engine.build import build, plan
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.operations.check import check
from lakehouse.operations.promote import promote
from lakehouse.settings import Settings
from lakehouse.storage.io.bucket_client import BucketClient
from lakehouse.storage.serving.query import query
from lakehouse.tables.partitioning import PartitionKey

CHECKOUT = Path(__file__).parents[1]
MAY_CHANGE = lh.Contract(compatibility=None)
HEADER = "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country"
BRONZE, SILVER, GOLD = "bronze.sales", "silver.sales_lines", "gold.daily_revenue"


def revenue_of(amount):
    """The revenue table with other SQL for a line's amount, and nothing that it must add up to."""
    sql = daily_revenue.sql.replace("(amount)", f"({amount})")
    return replace(daily_revenue, sql=sql, contract=replace(daily_revenue.contract, reconcile=()))


def as_text(value):
    """A copy of a result or a record with its partition keys as text, as `--json` gives them."""
    if isinstance(value, PartitionKey):
        return str(value)
    if isinstance(value, dict):
        return {as_text(key): as_text(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(as_text, value))
    if isinstance(value, msgspec.Struct):
        return type(value)(*map(as_text, msgspec.structs.astuple(value)))
    if is_dataclass(value):
        return replace(value, **{f.name: as_text(getattr(value, f.name)) for f in fields(value)})
    return value


def contents(folder):
    """Every file under a folder, with its bytes."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def march(*days):
    return tuple(f"2011-03-{day:02d}" for day in days)


def at(day, hour=0, minute=0, month=3):
    return datetime(2011, month, day, hour, minute, tzinfo=UTC)


def sale(invoice, day, price="1.00", quantity=1, customer="", country="France", code="A1"):
    """A line of a sales file. A number for `day` is a morning in March 2011."""
    moment = f"2011-03-{day:02d} 10:00:00" if isinstance(day, int) else day
    return f"{invoice},{code},THING,{quantity},{moment},{price},{customer},{country}"


def schema(nullable=(), **columns):
    return pa.DataFrameSchema(
        {
            name: kind
            if isinstance(kind, pa.Column)
            else pa.Column(kind, nullable=name in nullable)
            for name, kind in columns.items()
        }
    )


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Lake:
    def __init__(self, home, project):
        self.home = home
        self.now = datetime(2012, 1, 1, tzinfo=UTC)
        self.settings = {}
        self.use(project)

    @classmethod
    def of(cls, home, tables, start="2011-03-01", end="2011-03-10", timezone="Europe/London"):
        return cls(home, lh.Project(list(tables), start=start, end=end, timezone=timezone))

    def use(self, project, /, **settings):
        self.settings |= settings
        settings = Settings(home=self.home, **self.settings)
        self.workspace = Workspace(project, settings, clock=lambda: self.now)

    def configure(self, **settings):
        self.use(self.workspace.project, **settings)

    def declare(self, *tables):
        """Swap the project's code, as an edit would."""
        old = self.workspace.project
        self.use(
            lh.Project(
                list(tables), start=old.start, end=old.end, timezone=old.zone.key, name=old.name
            )
        )

    def land(self, name, *lines):
        """Write lines of text, or one run of bytes, to the landing folder."""
        path = self.home / "landing" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_binary = len(lines) == 1 and isinstance(lines[0], bytes)
        path.write_bytes(lines[0] if is_binary else "".join(f"{line}\n" for line in lines).encode())
        return path

    def scope(self, select=(), days=None):
        first, last = (date(2011, 3, d) if isinstance(d, int) else d for d in days or (None, None))
        return self.workspace.scope(select, first, last)

    def build(self, *select, days=None, **options):
        return as_text(build(self.workspace, self.scope(select, days), **options))

    def environment_of(self, name):
        """The same lake and project, seen in an environment."""
        other = copy(self)
        other.settings, other.workspace = (
            {**self.settings, "env": name},
            self.workspace.in_environment(name),
        )
        return other

    def promote(self, name, **options):
        return as_text(promote(self.workspace, name, "reviewed", **options))

    def check(self, *select, days=None):
        return as_text(check(self.workspace, self.scope(select, days)))

    def verdict(self, table, name, partition=None):
        """What `check` finds now. A number for `partition` is a day in March 2011."""
        key = march(partition)[0] if isinstance(partition, int) else partition or ""
        results = check(self.workspace, self.scope([table]), rows=bool(key)).results
        return next(
            r.verdict for r in results if (str(r.partition), r.verdict.check) == (key, name)
        )

    def plan(self, *select, days=None):
        """The stale partitions of each table."""
        stale = {}
        for step in as_text(plan(self.workspace, self.scope(select, days)).steps):
            stale[step.table] = (*stale.get(step.table, ()), step.partition)
        return stale

    def rows(self, sql, release=None):
        log = self.workspace.log
        with query(log.release(release) if release else log.latest(), sql) as answer:
            return list(answer.rows)

    def value(self, sql, release=None):
        ((value,),) = self.rows(sql, release)
        return value

    def state(self, table):
        return as_text(self.workspace.log.latest().table(table))

    def delta(self, table):
        """As any Delta reader sees it."""
        store = self.workspace.log.store
        remote = {"storage_options": store.options, "credential_provider": None}
        return pl.read_delta(
            store.url(table.replace(".", "/")), **(remote if store.options else {})
        )

    def digests(self):
        return {
            (table, key): version.digest
            for table in self.workspace.project.tables
            for key, version in self.state(table).published.items()
        }

    def files(self, table):
        published = self.state(table).published
        return {key: version.files for key, version in published.items() if version.files}

    @property
    def environment(self):
        project = self.workspace.project
        given = {"home": self.home, "start": project.start, "end": project.end, **self.settings}
        return {f"LAKEHOUSE_{name.upper()}": str(value) for name, value in given.items() if value}

    def cli(self, *arguments, **environment):
        """Our command line, in this process."""
        out, err = StringIO(), StringIO()
        with (
            patch.dict(os.environ, self.environment | environment),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            status = cli.run([str(argument) for argument in arguments])
        return Ran(status, out.getvalue(), err.getvalue())

    def cli_of_project(self, *arguments):
        """As `cli`, but on this lake's own project and clock, which no file declares."""

        def opened(settings, fallback):
            return replace(self.workspace, settings=settings) if settings.env else self.workspace

        with patch.object(Workspace, "open", opened):
            return self.cli(*arguments)

    def start(self, program, *arguments, cwd=None, log=subprocess.PIPE, **environment):
        """Any of the environment's programs, in a process of its own."""
        folder = Path(sys.executable).parent
        path = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.Popen(
            [folder / program, *map(str, arguments)],
            env=os.environ | path | self.environment | environment,
            cwd=cwd,
            stdout=log,
            stderr=log,
            text=True,
            start_new_session=True,
        )

    def run(self, program, *arguments, **options):
        process = self.start(program, *arguments, **options)
        out, err = process.communicate(timeout=300)
        return Ran(process.returncode, out, err)


class Shop(Lake):
    # Every shop starts with the same project, so that its tables are compiled once.
    PROJECT = lh.Project(
        [daily_revenue],
        name="retail",
        start="2011-03-01",
        end="2011-03-10",
        timezone="Europe/London",
    )

    def __init__(self, home):
        super().__init__(home, self.PROJECT)
        (home / "landing" / "sales").mkdir(parents=True, exist_ok=True)

    def rival(self):
        """Another writer of the same lake."""
        other = type(self)(self.home)
        other.configure(**self.settings)
        return other

    def deliver(self, name, *lines):
        """A number for `name` is that day's file."""
        name = f"2011-03-{name:02d}.csv" if isinstance(name, int) else name
        return self.land(f"sales/{name}", HEADER, *lines)

    def trade(self, *days):
        """Three invoices a day, of a pound each."""
        for day in days:
            self.deliver(day, *(sale(f"{day}0{n}", day) for n in range(3)))

    def spoil(self, day):
        """The day's file again, with a third of its prices below zero."""
        self.deliver(
            day, sale(f"{day}00", day, "-5"), sale(f"{day}01", day, "7"), sale(f"{day}02", day)
        )

    def revenue(self, release=None):
        """By day of the month."""
        return dict(self.rows(f"SELECT day(day), sum(revenue) FROM {GOLD} GROUP BY ALL", release))

    def quarantine(self):
        return self.rows("SELECT delivery, line, reason FROM meta.quarantine ORDER BY ALL")


class ShopInBucket(Shop):
    def __init__(self, home, scheme="s3"):
        super().__init__(home)
        own = f"{scheme}://lakes/{uuid4().hex}"
        self.configure(landing=f"{own}/landing", lake=f"{own}/lake")

    def land(self, name, *lines):
        BucketClient(self.settings["landing"]).put(name, super().land(name, *lines).read_bytes())

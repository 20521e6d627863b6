"""How often `volume` warns on real data, and how often it catches a halved or a doubled day."""

from collections import defaultdict
from math import log
from statistics import fmean

from msgspec.structs import replace

from lakehouse.cli.session import open_workspace
from lakehouse.contracts.catalog import VOLUME
from lakehouse.engine.audit.baselines import Baselines
from lakehouse.engine.build import build
from lakehouse.settings import Settings
from lakehouse_tests.benchmarks.measuring import print_header, print_row
from lakehouse_tests.lakes import CHECKOUT
from lakehouse_tests.real_data import FIRST_DAY, LAST_DAY, ONLINE_RETAIL

LANDINGS = {
    "retail": {"landing": ONLINE_RETAIL, "start": FIRST_DAY, "end": LAST_DAY},
    "flights": {"landing": CHECKOUT / "data" / "nycflights13", "start": None, "end": None},
}


def built(example, home):
    project, lake = f"lakehouse.examples.{example}", home / "lake"
    workspace = open_workspace(Settings(project=project, home=home, lake=lake, **LANDINGS[example]))
    build(workspace, workspace.scope())
    return workspace


def warned(workspace, name):
    """The partitions on which the build recorded a warning."""
    parts = workspace.log.latest().table(name).partitions.values()
    return {p.key for p in parts for v in p.verdicts if v.check == VOLUME.name and v.failed}


def caught(workspace, name, factor):
    """The share of partitions with rows that warn if their count alone is scaled."""
    release = workspace.log.latest()
    published = release.table(name).published
    baselines = Baselines(workspace.tables[name], workspace.calendar(release), published)

    def warns(key, version):
        scaled = replace(version.files[0], rows=int(version.rows * factor))
        return next(baselines.findings(key, replace(version, files=(scaled,)))).verdict.failed

    return fmean(warns(key, version) for key, version in published.items() if version.rows)


def caught_with_hindsight(workspace, name):
    """The share caught by a fit of each week and weekday to the whole year, the day included.

    Its limit lets 5% of the days warn, and none of them is spent on an empty day.
    """
    published = workspace.log.latest().table(name).published
    errors = {key.day: log(version.rows) for key, version in published.items() if version.rows}
    for part in [slice(2), slice(2, 3)] * 20:  # least squares, by taking out each mean in turn
        groups = defaultdict(list)
        for day, error in errors.items():
            groups[day.isocalendar()[part]].append(error)
        errors = {day: e - fmean(groups[day.isocalendar()[part]]) for day, e in errors.items()}
    limit = sorted(map(abs, errors.values()))[-(len(published) // 20) - 1]
    return fmean(abs(e + log(factor)) > limit for e in errors.values() for factor in (0.5, 2))


def run(options):
    examples = ["retail", "flights"] if ONLINE_RETAIL.is_dir() else ["flights"]
    workspaces = {each: built(each, options.scratch / f"volume-{each}") for each in examples}
    print_header("table", "partitions", "warn", "halved, caught", "doubled, caught")
    for workspace in workspaces.values():
        for name, table in workspace.tables.models().items():
            if table.has(VOLUME) and table.grain in ("day", "hour"):
                count = len(workspace.log.latest().table(name).published)
                warnings = len(warned(workspace, name))
                shares = (f"{caught(workspace, name, factor):.0%}" for factor in (0.5, 2))
                print_row(
                    f"`{name}`", f"{count:,}", f"{warnings} ({warnings / count:.1%})", *shares
                )
    if not (retail := workspaces.get("retail")):
        print(f"\nThe Online Retail year is not at {ONLINE_RETAIL}. Set ONLINE_RETAIL.")
        return
    days = {key for name in retail.tables.models() for key in warned(retail, name)}
    print(f"\nSome retail table warns on {len(days)} days.")
    print(f"With hindsight, {caught_with_hindsight(retail, 'silver.sales_lines'):.0%} are caught.")

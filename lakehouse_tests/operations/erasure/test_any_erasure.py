"""After any history, with kills, no byte has an erased person and every release has everyone else.

HISTORIES=200 runs more of them than CI does.
"""

import os
from contextlib import suppress
from random import Random

import pytest

from lakehouse.operations.maintain import maintain
from lakehouse.operations.rollback import rollback
from lakehouse_tests.lakes import Lake
from lakehouse_tests.operations.erasure.people import (
    ANN,
    MARKERS,
    all_rows,
    forget,
    row,
    send,
    tables,
)
from lakehouse_tests.operations.erasure.scanning import holding
from lakehouse_tests.storage.faults import Killed, failing_at

FIRST, END = int(os.getenv("SEED", "0")), "2011-03-03"
SPELLINGS = [ANN, ANN, f"{ANN}.0", f" 0{ANN}"]


class Story:
    """Two lakes with the same history, of which one is never sent Ann's rows."""

    def __init__(self, lake, folder, seed):
        self.random, self.lake, self.clean = Random(seed), lake, Lake.of(folder, tables(), end=END)
        self.lake.use(self.clean.workspace.project)
        self.releases, self.files = {}, []  # the clean lake's rows, by the other's release

    def both(self, action):
        for lake in (self.lake, self.clean):
            action(lake)

    def note(self):
        self.releases[self.lake.workspace.log.latest_number()] = all_rows(self.clean)

    def deliver(self, name=None):
        pick = self.random.choice
        people = [pick(SPELLINGS), *(pick(["7", "8", "", *SPELLINGS[:2]]) for _ in range(3))]
        lines = [row(pick("abcdefg"), pick([1, 2, 3]), pick([1, 2, 3]), who) for who in people]
        # Each day has good rows enough that none is held, which would depend on the path.
        lines += [row(f"{len(self.files)}-{day}", day) for day in (1, 2, 3)]
        lines += [row(pick("abz"), pick([1, 2, 3]), -1, pick(["7", ANN]))]
        self.files.append(name := name or f"2011-03-03-{len(self.files)}")
        send(self.lake, name, *lines)
        send(self.clean, name, *(line for line in lines if ANN not in line))

    def overwrite(self):
        self.deliver(self.random.choice(self.files))

    def build(self):
        self.both(lambda lake: lake.build())
        self.note()

    def change_code(self):
        own = tables(self.random.choice([2, 3]))
        self.both(lambda lake: lake.declare(*own))
        self.build()

    def maintain(self):
        maintain(self.lake.workspace, dry_run=False)
        self.note()

    def stage(self):
        self.deliver()
        self.lake.build(candidate="next")

    def erase(self, kills):
        for _ in range(kills):  # it may end before that step, and then no fault fires
            with suppress(Killed, AssertionError), failing_at(self.random.randrange(150)):
                forget(self.lake)
            self.lake.configure()
        forget(self.lake)

    def run(self, kills):
        steps = [
            self.deliver,
            self.overwrite,
            self.build,
            self.build,
            self.change_code,
            self.maintain,
            self.stage,
        ]
        for step in [self.deliver, self.build, *self.random.sample(steps, len(steps))]:
            step()
        assert len(holding(self.lake, *MARKERS)) >= 8

        self.erase(kills)

        assert holding(self.lake, *MARKERS) == []
        assert {number: all_rows(self.lake, number) for number in self.releases} == self.releases
        self.deliver()
        self.build()
        assert all_rows(self.lake) == all_rows(self.clean)
        assert self.lake.cli_of_project("verify", "--all").status == 0
        rollback(self.lake.workspace, number := self.random.choice(list(self.releases)), "to see")
        assert all_rows(self.lake) == self.releases[number]

        assert holding(self.lake, *MARKERS) == []


@pytest.mark.parametrize("seed", range(FIRST, FIRST + int(os.getenv("HISTORIES", "2"))))
def test_an_erasure_leaves_what_a_lake_without_her_rows_has(tmp_path, seed):
    Story(Lake.of(tmp_path / "data", tables(), end=END), tmp_path / "clean", seed).run(kills=2)


def test_the_same_holds_on_s3(shop_on_s3, tmp_path):
    Story(shop_on_s3, tmp_path / "clean", seed=1).run(kills=0)


def test_status_says_that_a_killed_erasure_is_unfinished(lake_for):
    lake = lake_for(*tables(), end=END)
    send(lake, 1, row("a", 1), row("b", 1, 1, ANN))
    lake.build()
    with pytest.raises(Killed), failing_at(40):
        forget(lake)
    lake.configure()
    assert "has not finished" in lake.cli_of_project("status").out
    assert forget(lake).rows == {"bronze.orders": 1}
    assert lake.cli_of_project("status", "--json").json["unfinished_erasures"] == []
    assert len(lake.cli("erasures", "--json").json["erasures"]) == 1

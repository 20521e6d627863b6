"""A table equals its query run once over all the rows, after any history of deliveries.

`python -m lakehouse_tests.soaks.queries` tries thousands more.
"""

import pytest

from lakehouse.engine.compile import compiler
from lakehouse.tables.windows import Window
from lakehouse_tests.generated.histories import History


@pytest.mark.parametrize("seed", [3, 7])
def test_random_tables_equal_their_queries(tmp_path, seed):
    outcome = History(seed).run(tmp_path, 8)

    assert outcome.faults == {}
    assert outcome.narrow >= 3
    assert outcome.spared >= 1


def test_a_window_that_is_one_partition_too_narrow_is_caught(tmp_path, monkeypatch):
    def narrowed(window, *arguments):
        found = keys(window, *arguments)
        return found - {min(found)} if len(found) > 1 and window.spans else found

    keys = Window.keys
    monkeypatch.setattr(Window, "keys", narrowed)
    outcome = History(2).run(tmp_path, 5)

    assert outcome.faults


def test_a_missed_use_of_a_column_is_caught(tmp_path, monkeypatch):
    def placing_alone(plans, inputs):
        return dict.fromkeys(inputs, ("day", "ts"))

    monkeypatch.setattr(compiler, "used_columns", placing_alone)
    assert History(2).run(tmp_path, 3).faults

"""Dagster's own command lines, run from the checkout with no DAGSTER_HOME."""

import json

import pytest

from lakehouse_tests.lakes import CHECKOUT, GOLD, SILVER, march
from lakehouse_tests.orchestration.dagster_view import range_tags

MODULE = ["-m", "lakehouse.definitions"]


@pytest.mark.parametrize(
    "command",
    [["dagster", "asset", "materialize", *MODULE, "--select"], ["dg", "launch", "--assets"]],
)
def test_a_partition_range_is_a_backfill(shop, dagster, command):
    shop.trade(1, 2, 5)

    ran = shop.run(*command, "*", "--partition-range", "2011-03-01...2011-03-03", cwd=CHECKOUT)

    assert ran.status == 0, ran.err
    assert shop.revenue() == {1: 3, 2: 3}
    assert tuple(dagster.statuses(GOLD)) == march(1, 2, 3)


def test_the_checks_job_exits_non_zero_on_a_broken_contract(shop):
    shop.trade(1)
    shop.spoil(2)
    shop.cli("build")

    def execute(*days):
        tags = json.dumps(range_tags(*march(*days)))
        return shop.run(
            "dagster", "job", "execute", *MODULE, "-j", "check", "--tags", tags, cwd=CHECKOUT
        )

    passed = execute(1, 1)
    assert passed.status == 0, passed.err
    assert "RUN_SUCCESS" in passed.err

    failed = execute(1, 2)
    assert failed.status == 1
    assert f"{SILVER} 2011-03-02 is held: 1 of 3 rows are invalid" in failed.err
    assert shop.revenue() == {1: 3}

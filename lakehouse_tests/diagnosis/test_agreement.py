"""Through random histories, every surface shows the same states, and each command clears one."""

import os
import re
from pathlib import Path
from random import Random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lakehouse.monitoring.metrics import as_prometheus
from lakehouse.monitoring.monitor import evaluate
from lakehouse_tests.diagnosis.nights import DAYS, TOTAL, Nights
from lakehouse_tests.lakes import GOLD, SILVER
from lakehouse_tests.orchestration.dagster_view import Dagster

FIRST = int(os.environ.get("SEED", "35"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("HISTORIES", "3")))


def agree_with_dagster(dagster, status):
    """Run what the health sensor asks for, and compare what the UI would then show."""
    assert dagster.run("measure_contracts").success
    for table in status["tables"]:
        name, state = table["table"], table["state"]
        shown = dagster.evaluation(name, "state", None)
        assert shown.passed == (state == "good")
        assert shown.passed or state.replace("_", " ") in shown.description.lower()
        if name != TOTAL.name:
            unsound = {k for k, each in table["states"].items() if each in ("damaged", "held")}
            assert unsound <= {*dagster.failed(name)} <= table["states"].keys()


def agreed_problems(shop):
    """Compare the surfaces, and return the problems that they all show."""
    status, check = shop.status(), shop.cli("check", "--quick", "--json")
    states, problems = {t["table"]: t["state"] for t in status["tables"]}, status["problems"]
    assert (check.json["states"], check.json["problems"]) == (states, problems)
    assert check.status == 1 or not {"damaged", "held"} & {*states.values()}

    health = evaluate(shop.workspace)
    families = text_string_to_metric_families(as_prometheus(shop.workspace, health).decode())
    samples = next(each.samples for each in families if each.name == "lakehouse_table_state")
    orphans = dict.fromkeys(status["undeclared_tables"], "orphaned")
    assert {s.labels["table"]: s.labels["state"] for s in samples if s.value} == states | orphans

    kinds = {"damaged": "damaged", "held": "held", "rolled_back": "rolled_back"}
    urgent = {
        (kinds.get(p["state"], "unreadable"), p["table"]): p["command"]
        for p in reversed(problems)
        if p["state"] in kinds or "cannot be read" in p["cause"]
    }
    firing = {(alert.kind, alert.table): alert.command for alert in health.firing}
    assert {k: v for k, v in firing.items() if k[0] in (*kinds, "unreadable")} == urgent

    page = shop.cli("report", "--json").json["report"]
    in_report = re.findall(r'data-table="([^"]+)" data-state="(\w+)"', Path(page).read_text())
    assert dict(in_report).items() >= states.items()

    with Dagster.beside(shop) as dagster:
        agree_with_dagster(dagster, status)

    # A table that is not good has a problem that names it, and the other way about.
    named = {name for p in problems for name in (p["table"], *p["affected"])}
    assert {name for name, state in (states | orphans).items() if state != "good"} == named
    return problems


def identity(problem):
    """A build may try a held partition again in vain. Then another command must be named."""
    return problem["state"], problem["table"], problem["partitions"], problem["command"]


@pytest.mark.parametrize("seed", SEEDS)
def test_all_agree_and_the_named_command_clears_the_state(tmp_path, seed):
    shop, random = Nights(tmp_path), Random(seed)
    shop.trade(*DAYS)
    shop.build()
    history = [shop.anything(random) for _ in range(4)]
    problems = agreed_problems(shop)
    while problems:
        history.append(problems[0]["command"])
        assert len(history) < 15, history
        shop.paste(problems[0]["command"])
        fixed, problems = problems[0], agreed_problems(shop)
        assert identity(fixed) not in map(identity, problems), history

    assert shop.cli("check", "--deep", "--json").json["problems"] == []
    assert shop.plan() == {}
    assert shop.value(f"SELECT sum(revenue) FROM {GOLD}") == shop.value(
        f"SELECT sum(amount) FROM {SILVER}"
    )

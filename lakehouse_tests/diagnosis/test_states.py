"""Each state, with its cause, its effects and the command that clears it."""

import pytest

from lakehouse_tests.diagnosis.nights import DAYS, ROLLING, TOTAL, Nights
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, at, march, sale

ALL_GOOD = dict.fromkeys([BRONZE, SILVER, GOLD, ROLLING.name, TOTAL.name], "good")


@pytest.fixture
def shop(tmp_path):
    shop = Nights(tmp_path)
    shop.trade(*DAYS)
    shop.build()
    return shop


def only_problem(shop):
    (problem,) = shop.status()["problems"]
    return problem


def clears(shop, problem):
    shop.paste(problem["command"])
    return shop.status()["problems"] == []


def test_a_bad_file_is_named_with_all_that_it_affects(shop):
    assert shop.states() == ALL_GOOD
    shop.spoil(2)
    shop.build()
    problem = only_problem(shop)
    assert (problem["state"], problem["table"]) == ("held", SILVER)
    assert problem["deliveries"] == [f"{BRONZE}/2011-03-02.csv#2"]
    assert problem["affected"] == {
        GOLD: ["2011-03-02"],
        ROLLING.name: list(march(2, 3)),
        TOTAL.name: ["all"],
    }
    assert "the board" in problem["consumers"]
    assert [sample["line"] for sample in problem["samples"]] == [2]
    assert problem["command"] in shop.cli("status").out
    assert shop.status("--from", "2011-03-05", "--select", SILVER)["problems"] == []
    assert clears(shop, problem)
    assert shop.revenue() == dict.fromkeys(DAYS, 3)


def test_several_bad_files_are_withdrawn_by_one_command(shop):
    shop.spoil(1)
    shop.spoil(4)
    shop.build()
    assert len((problem := only_problem(shop))["deliveries"]) == 2
    assert clears(shop, problem)


def test_a_hold_whose_file_is_corrected_only_wants_a_build(shop):
    shop.spoil(2)
    shop.build()
    shop.deliver(2, sale("200", 2, "9"))
    problems = shop.status()["problems"]
    assert [(p["state"], p["command"]) for p in problems] == [
        ("held", "lakehouse build"),
        ("stale", "lakehouse build"),
    ]
    assert clears(shop, problems[0])


def test_a_failed_check_downstream_names_the_delivery_that_is_new(shop):
    for day in (1, 3, 5):
        shop.rush(day)
    shop.build()
    problem = only_problem(shop)
    assert (problem["table"], problem["owner"]) == (ROLLING.name, "growth")
    assert problem["deliveries"] == [f"{BRONZE}/rush {day}.csv" for day in (1, 3, 5)]
    assert "approve gold.rolling 2011-03-01..2011-03-05" in problem["command"]
    assert clears(shop, problem)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("2011-03-03..2011-03-02", "is reversed"),
        ("2011-03-02,2011-03-05", "2011-03-05 is not held"),
        ("2011-03-02..2011-03-09", "2011-03-09 is not held"),
    ],
)
def test_an_approval_of_what_is_not_held_changes_nothing(shop, written, message):
    shop.rush(2)
    shop.build()
    ran = shop.cli("approve", ROLLING.name, written, "--reason", "a sale")
    assert (ran.status, message in ran.err) == (2, True)
    assert tuple(shop.state(ROLLING.name).holds) == march(2, 3)


def test_an_unreadable_file_leaves_its_day_incomplete(shop):
    shop.garble(3)
    shop.build()
    problem = only_problem(shop)
    assert problem["deliveries"] == [f"{BRONZE}/2011-03-03 it's late.csv.gz"]
    assert set(shop.states().values()) == {"incomplete"}
    assert clears(shop, problem)


def test_missing_files_are_seen_without_hashing_and_fail_a_quick_check(shop):
    shop.file_of(GOLD).unlink()
    assert shop.states() == ALL_GOOD | {GOLD: "damaged", TOTAL.name: "incomplete"}
    assert shop.cli("check", "--quick").status == 1
    assert clears(shop, only_problem(shop))


def test_what_a_deep_check_found_is_remembered_until_it_is_repaired(shop):
    file = shop.file_of(GOLD)
    file.write_bytes(file.read_bytes()[::-1])
    assert shop.cli("check", "--deep").status == 1
    assert shop.states()[GOLD] == "damaged"
    assert clears(shop, only_problem(shop))


def test_a_rollback_says_who_went_back_and_why(shop):
    shop.deliver("late.csv", sale("777", 2, "10"))
    shop.build()
    shop.cli("rollback", 1, "--reason", "a doubtful file")
    problem = only_problem(shop)
    assert (problem["state"], problem["partitions"]) == ("rolled_back", ["2011-03-02"])
    assert "went back to release 1 (a doubtful file)" in problem["cause"]
    assert clears(shop, problem)
    assert shop.revenue()[2] == 13


def test_changed_code_is_named_by_its_file(shop):
    shop.edit(f"SELECT 1 AS days FROM {GOLD} LIMIT 1")
    problem = only_problem(shop)
    assert (problem["state"], problem["cause"]) == ("stale", "its code changed")
    assert "nights.py:" in problem["code"]
    assert clears(shop, problem)


def test_a_query_that_fails_blames_its_code(shop):
    shop.edit(f"SELECT min(country)::INT AS days FROM {GOLD}")
    shop.build()
    problem = only_problem(shop)
    assert "Correct the code" in problem["advice"]
    assert "nights.py:" in problem["code"]


def test_a_table_that_left_the_project_is_orphaned(shop):
    shop.edit(without=[TOTAL.name])
    problem = only_problem(shop)
    assert (problem["state"], problem["table"]) == ("orphaned", TOTAL.name)
    assert clears(shop, problem)


def test_a_day_that_has_not_ended_is_incomplete_and_no_problem(tmp_path):
    shop = Nights(tmp_path)
    shop.now = at(5, 12)
    shop.trade(*DAYS)
    shop.build()
    found = shop.status()
    assert found["problems"] == []
    assert found["tables"][1]["states"] == {"2011-03-05": "incomplete"}

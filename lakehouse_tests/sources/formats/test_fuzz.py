"""A short run of the readers' soak."""

from collections import Counter

from lakehouse_tests.soaks.readers import run_case


def test_a_damaged_file_is_refused_or_accounted_for():
    outcomes = Counter(map(run_case, range(300)))
    assert min(outcomes["read"], outcomes["refused"]) > 50

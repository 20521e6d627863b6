import pytest

from lakehouse_tests.orchestration.dagster_view import Dagster


@pytest.fixture
def dagster(shop):
    with Dagster.beside(shop) as view:
        yield view

from contextlib import closing
from datetime import UTC, datetime

import pytest

from lakehouse_tests.lakes import Lake
from lakehouse_tests.sources.logs.clients import Database, Topic
from lakehouse_tests.sources.logs.servers import Kafka, MariaDB, PostgreSQL


@pytest.fixture(scope="session")
def kafka():
    with Kafka.running() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB.running() as server:
        yield server


@pytest.fixture(scope="session")
def logical(initdb):
    with PostgreSQL.running() as server:
        yield server


@pytest.fixture
def real_topic(kafka, monkeypatch):
    monkeypatch.setenv("KAFKA", kafka.address)
    return Topic.create(kafka.address)


def _database(server, monkeypatch):
    with closing(Database.create(server)) as database:
        monkeypatch.setenv("SHOP", database.url)
        yield database


@pytest.fixture
def postgres(logical, monkeypatch):
    yield from _database(logical, monkeypatch)


@pytest.fixture
def maria(mariadb, monkeypatch):
    yield from _database(mariadb, monkeypatch)


@pytest.fixture(params=[pytest.param(n, marks=pytest.mark.server) for n in ("postgres", "maria")])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def live_lake(tmp_path):
    """As `lake_for`, but at the present time, which is what a server's log has."""

    def lake_for(*tables, **calendar):
        lake = Lake.of(tmp_path / "data", tables, timezone="UTC", **calendar)
        lake.now = datetime.now(UTC)
        return lake

    return lake_for

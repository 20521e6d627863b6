import gc
import os
import shutil
import sys
from pathlib import Path
from uuid import uuid4

import dagster as dg  # once it is imported, commands start no process for it
import pytest
from dagster._core.instance.ref import InstanceRef

from lakehouse.storage.data import packs
from lakehouse_tests.lakes import Lake, Shop, ShopInBucket
from lakehouse_tests.real_data import ONLINE_RETAIL
from lakehouse_tests.servers import find_program, seaweedfs
from lakehouse_tests.storage.azurite import azurite
from lakehouse_tests.storage.gcs_mock import gcs_mock

# A test that uses one of these fixtures gets its marker, and `make test` leaves it out.
MARKERS = {
    "s3": "server",
    "az": "server",
    "initdb": "server",
    "kafka": "server",
    "mariadb": "server",
    "actionlint": "server",
    "chromium": "browser",
    "online_retail": "real_year",
}

gc.set_threshold(200_000)  # as the command line does


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKERS.keys() & item.fixturenames:
            item.add_marker(MARKERS[fixture])


def pytest_collection_finish():
    gc.freeze()  # no collection need go through the imported libraries again


@pytest.fixture(scope="session", autouse=True)
def empty_dagster_databases(tmp_path_factory):
    """Copy a new instance's empty SQLite files, which Dagster is slow to create.

    A command in a process of its own still creates them.
    """
    template, from_ref = tmp_path_factory.mktemp("dagster"), dg.DagsterInstance.from_ref

    def from_template(reference):
        home = Path(reference.local_artifact_storage_data.config_dict["base_dir"])
        is_sqlite = reference.storage_data and "Sqlite" in reference.storage_data.class_name
        if is_sqlite and not (home / "history").exists():
            if not (template / "history").exists():
                (template / "dagster.yaml").write_text("telemetry: {enabled: false}")
                from_ref(InstanceRef.from_dir(str(template))).dispose()
            for folder in ("history", "schedules"):
                shutil.copytree(template / folder, home / folder, dirs_exist_ok=True)
        return from_ref(reference)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dg.DagsterInstance, "from_ref", staticmethod(from_template))
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's settings, lake or Dagster instance."""
    for name in list(os.environ):
        if name.startswith(("LAKEHOUSE_", "DAGSTER_", "AWS_", "AZURE_", "GOOGLE_", "OPENLINEAGE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("DG_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    gc.collect(1)  # the last test's projects, whose DuckDB threads would pile up and slow the rest


@pytest.fixture
def shop(tmp_path):
    """The retail project's revenue tables, on the first ten days of March 2011."""
    return Shop(tmp_path / "data")


@pytest.fixture
def lake_for(tmp_path):
    return lambda *tables, **calendar: Lake.of(tmp_path / "data", tables, **calendar)


@pytest.fixture
def topic(monkeypatch):
    """A topic with four partitions, in librdkafka's mock of a broker."""
    from confluent_kafka import Producer

    from lakehouse.sources.connectors.logs import kafka_client
    from lakehouse_tests.sources.logs.clients import Topic

    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 0})
    (broker,) = producer.list_topics(name := f"t{uuid4().hex}", 10).brokers.values()
    monkeypatch.setenv("KAFKA", f"{broker.host}:{broker.port}")
    yield Topic(name, producer)
    producer.close()  # or its threads would slow every later test, as would those of our clients
    kafka_client._clients.clear()


@pytest.fixture
def online_retail():
    if not ONLINE_RETAIL.is_dir():
        pytest.skip(f"the Online Retail year is not at {ONLINE_RETAIL}; set ONLINE_RETAIL")
    return ONLINE_RETAIL


@pytest.fixture(scope="session")
def chromium():
    return find_program("Chromium")


@pytest.fixture(scope="session")
def actionlint():
    return find_program("actionlint")


@pytest.fixture(scope="session")
def initdb():
    return find_program("PostgreSQL")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with seaweedfs(find_program("SeaweedFS"), tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture(scope="session")
def az(tmp_path_factory):
    with azurite(find_program("Azurite"), tmp_path_factory.mktemp("az")) as variables:
        yield variables


@pytest.fixture(scope="session")
def gs():
    with gcs_mock() as variables:
        yield variables


@pytest.fixture
def shop_on_s3(s3, tmp_path, monkeypatch):
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    return ShopInBucket(tmp_path / "data")


@pytest.fixture(params=["on disk", pytest.param("on S3", marks=pytest.mark.server)])
def shop_anywhere(request, tmp_path):
    on_s3 = request.param == "on S3"
    return request.getfixturevalue("shop_on_s3") if on_s3 else Shop(tmp_path / "data")


@pytest.fixture
def file_each(monkeypatch):
    """Give each partition and delivery a file of its own, as if it were too large to pack."""
    monkeypatch.setattr(packs, "_PACK_RANGES", 1)

import glob
import os
import shutil
import sys

import dagster  # noqa: F401  once it is here, commands need start no process for it
import pytest

from lakehouse_tests.lakes import Lake, Shop, ShopOnS3
from lakehouse_tests.real_data import ONLINE_RETAIL
from lakehouse_tests.servers import seaweedfs


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's settings, lake or Dagster instance."""
    for name in list(os.environ):
        if name.startswith(("LAKEHOUSE_", "DAGSTER_", "AWS_", "OPENLINEAGE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("DG_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop(tmp_path):
    """The retail project's revenue tables, on the first ten days of March 2011."""
    return Shop(tmp_path / "data")


@pytest.fixture
def lake_for(tmp_path):
    return lambda *tables, **calendar: Lake.of(tmp_path / "data", tables, **calendar)


@pytest.fixture
def online_retail():
    if not ONLINE_RETAIL.is_dir():
        pytest.skip("the Online Retail year is not at hand; set ONLINE_RETAIL to its folder")
    return ONLINE_RETAIL


@pytest.fixture(scope="session")
def program():
    """Find a program that a test drives. Only outside CI may it be missing."""

    def find(*names):
        path = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
        found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
        if found is None:
            (pytest.fail if os.getenv("CI") else pytest.skip)(f"{names[0]} is not installed")
        return found

    return find


@pytest.fixture(scope="session")
def s3(program, tmp_path_factory):
    with seaweedfs(program("weed"), tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def shop_on_s3(s3, tmp_path, monkeypatch):
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    return ShopOnS3(tmp_path / "data")


@pytest.fixture(params=["on disk", "on S3"])
def shop_anywhere(request, tmp_path):
    on_s3 = request.param == "on S3"
    return request.getfixturevalue("shop_on_s3") if on_s3 else Shop(tmp_path / "data")

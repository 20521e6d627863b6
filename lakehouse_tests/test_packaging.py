"""What an installation outside the checkout has, and lacks."""

import subprocess
import sys
import tomllib
import zipfile
from dataclasses import replace

import pytest

import lakehouse as lh
from lakehouse_tests.lakes import CHECKOUT
from lakehouse_tests.orders import SOURCE, order, orders, send


def test_the_wheel_has_every_file_of_the_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    files = (p for p in (CHECKOUT / "lakehouse").rglob("*.*") if p.is_file() and p.suffix != ".pyc")
    wanted = {path.relative_to(CHECKOUT).as_posix() for path in files}

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
    assert "lakehouse/py.typed" in wanted


@pytest.mark.parametrize(
    ("extra", "driver", "settings"),
    [
        ("s3", "obstore", {"lake": "s3://lakes/unused"}),
        ("azure", "obstore", {"landing": "az://lakes/unused"}),
        ("gcs", "obstore", {"lake": "gs://lakes/unused"}),
        ("dask", "distributed", {"dask_scheduler": "tcp://127.0.0.1:1"}),
        ("postgres", "psycopg", {}),
    ],
)
def test_a_missing_driver_names_its_extra(lake_for, monkeypatch, extra, driver, settings):
    monkeypatch.setitem(sys.modules, driver, None)
    for name in ("storage.io.bucket_client", "storage.io.bucket", "engine.runtime.cluster"):
        monkeypatch.delitem(sys.modules, f"lakehouse.{name}", raising=False)
    monkeypatch.setenv("SHOP_URL", "postgresql://127.0.0.1:1/unused")
    database = lh.Database(url_env="SHOP_URL", table="orders", cursor="version", overlap=0)
    source = replace(SOURCE, database=database if extra == "postgres" else None)
    lake = lake_for(replace(orders(key="id"), inputs=[source]))
    send(lake, 1, order("a", 1))
    lake.configure(**settings)

    with pytest.raises(lh.LakehouseError, match=rf'pip install "lakehouse\[{extra}\] @ \w+'):
        lake.build()


def test_the_version_is_the_packages(shop):
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert shop.cli("--version").out == f"lakehouse {declared}\n"

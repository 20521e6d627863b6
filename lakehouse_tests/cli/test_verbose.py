"""`-v` logs each step to standard error, and never a secret."""

import json
import re
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from lakehouse_tests.lakes import GOLD

LOG_LINE = re.compile(r"^[\d-]+ [\d:,]+ (?:DEBUG|INFO) lakehouse\.[\w.]+: (.+)$", re.MULTILINE)
SECRET = "hunter2"
PROJECT = """
import lakehouse as lh

database = lh.Database(url_env="SHOP_URL", table="orders", cursor="id", overlap=0)
orders = lh.Source("bronze.orders", columns={"id": int}, database=database)
project = lh.Project([orders], start="2011-03-01")
"""


@pytest.fixture
def closed_port():
    """A loopback port that is bound and not listening, so it refuses every connection."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def build_from(shop, url):
    Path("pulled.py").write_text(PROJECT)
    return shop.cli("-v", "build", LAKEHOUSE_PROJECT="pulled.py", SHOP_URL=url)


@pytest.mark.parametrize("command", ["-v build", "build -v", "--verbose build -v"])
def test_verbose_logs_each_step_once_and_leaves_one_json_value(shop, command):
    shop.trade(1)
    ran = shop.cli(*command.split(), "--json", "--select", f"+{GOLD}")

    assert ran.status == 0
    assert LOG_LINE.findall(ran.err).count("Recording release 1 in Dagster") == 1
    assert json.loads(ran.out)["release"] == 1


def test_nothing_is_logged_without_verbose_even_after_a_command_with_it(shop):
    shop.trade(1)
    assert LOG_LINE.search(shop.cli("plan", "-v").err)

    ran = shop.cli("build", "--select", f"+{GOLD}")
    assert "Published release 1" in ran.out
    assert ran.err == ""


def test_the_log_has_no_secret_from_an_alert_address(shop, closed_port):
    shop.spoil(2)
    shop.build()
    address = f"json://user:{SECRET}@127.0.0.1:{closed_port}/{SECRET}"
    ran = shop.cli("monitor", "-v", LAKEHOUSE_ALERTS=address, no_proxy="127.0.0.1")

    assert "An alert could not be sent" in ran.out
    assert LOG_LINE.search(ran.err)
    assert SECRET not in ran.err


def test_the_log_has_no_url_of_a_database_that_is_pulled(shop, tmp_path):
    path = tmp_path / f"{SECRET}.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("CREATE TABLE orders (id INTEGER); INSERT INTO orders VALUES (1)")
    ran = build_from(shop, f"sqlite:///{path}")

    assert "Published release 1" in ran.out
    assert LOG_LINE.search(ran.err)
    assert SECRET not in ran.err


def test_the_log_has_no_password_of_a_database_that_is_down(shop, closed_port):
    ran = build_from(shop, f"postgresql://user:{SECRET}@127.0.0.1:{closed_port}/shop")

    assert "cannot pull from SHOP_URL" in ran.out
    assert LOG_LINE.search(ran.err)
    assert SECRET not in ran.err

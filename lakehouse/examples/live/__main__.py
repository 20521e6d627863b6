"""Start a PostgreSQL with generated orders, and print gold as the lake follows its changes.

The server listens only on a socket in a temporary folder, which goes at the end with the lake.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import psycopg

_SET_UP = """
    CREATE TABLE orders (id serial PRIMARY KEY, status text, amount numeric(10, 2));
    CREATE PUBLICATION lakehouse FOR TABLE orders
"""
_TRADE = """
    UPDATE orders SET status = 'paid' WHERE status = 'open' AND random() < 0.2;
    DELETE FROM orders WHERE status = 'open' AND random() < 0.05;
    INSERT INTO orders (status, amount) SELECT 'open', 99 * random() FROM generate_series(1, 20)
"""
_GOLD = "SELECT status, orders, amount FROM gold.by_status ORDER BY status"
_SOURCE = "SELECT status, count(*), sum(amount) FROM orders GROUP BY status ORDER BY status"


@contextmanager
def _postgresql(folder: str) -> Iterator[str]:
    """Provide the URL of a new server."""
    path = os.pathsep.join([os.environ["PATH"], *glob("/usr/lib/postgresql/*/bin")])
    if not (program := shutil.which("pg_ctl", path=path)):
        sys.exit("This needs PostgreSQL's pg_ctl. Try: apt-get install postgresql")
    account: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses root
    if account:
        shutil.chown(folder, "nobody")

    def control(*arguments: str) -> None:
        command = [program, "--silent", "-D", "database", *arguments]
        subprocess.run(command, cwd=folder, check=True, **account)

    control("init", "-o", "--username=shop --auth=trust --no-sync --no-locale --encoding=UTF8")
    control("start", "-l", "database.log", "-o", f"-h '' -k {folder} -c wal_level=logical")
    try:
        yield f"postgresql://shop@/postgres?host={folder}"
    finally:
        control("stop", "--mode=immediate")


def _gold(home: Path) -> list[Any]:
    with suppress(duckdb.Error), duckdb.connect(home / "lakehouse.duckdb", read_only=True) as db:
        return db.execute(_GOLD).fetchall()
    return []  # until the first release


def _trade(url: str, home: Path, rounds: int, watcher: "subprocess.Popen[bytes]") -> None:
    """Change some orders, and wait until gold equals the database's own totals."""
    with psycopg.connect(url, autocommit=True) as db:
        for _ in range(rounds):
            db.execute(_TRADE)
            start, expected = time.monotonic(), db.execute(_SOURCE).fetchall()
            while _gold(home) != expected:
                if watcher.poll() is not None:
                    sys.exit("`lakehouse watch` has ended.")
                time.sleep(0.05)
            totals = ", ".join(f"{n} {status} for {amount}" for status, n, amount in expected)
            print(
                f"In gold {time.monotonic() - start:.1f} s after the commit: {totals}", flush=True
            )
            time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="how many times to change orders")
    rounds = parser.parse_args().rounds
    with TemporaryDirectory() as folder, _postgresql(folder) as url, suppress(KeyboardInterrupt):
        with psycopg.connect(url) as db:
            db.execute(_SET_UP)
        home, command = Path(folder, "lake"), [sys.executable, "-m", "lakehouse", "watch"]
        # With none of the user's own settings, which may name a real lake.
        own = ("LAKEHOUSE_", "DAGSTER_HOME")
        settings = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        settings |= {"LAKEHOUSE_PROJECT": "lakehouse.examples.live", "SHOP_URL": url}
        settings |= {"LAKEHOUSE_HOME": str(home)}
        with subprocess.Popen(
            command, env=settings, cwd=folder, stdout=subprocess.DEVNULL
        ) as watcher:
            try:
                _trade(url, home, rounds, watcher)
            finally:
                watcher.terminate()


if __name__ == "__main__":
    main()

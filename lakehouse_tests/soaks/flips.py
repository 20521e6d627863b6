"""One bit flipped at random in a small lake, again and again. CI runs only a few cases.

    python -m lakehouse_tests.soaks.flips [--cases 500] [--seed 1]

After the flip each query and a build must give the right rows, or one line that names the damage.
After `repair` they must give the right rows.
"""

import argparse
import random
import shutil
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from lakehouse.errors import StorageError
from lakehouse.operations.repair import repair
from lakehouse.storage.records import Failure, Pin, ReplayResult
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, Shop, sale
from lakehouse_tests.storage.faults import flip

QUERIES = [
    *(f"FROM {name} ORDER BY ALL" for name in (BRONZE, SILVER, GOLD)),
    *(f"FROM meta.{name} ORDER BY ALL" for name in ("quarantine", "deliveries", "checks")),
    "SELECT release, published_at, run_id, built::TEXT FROM meta.releases",
]
REVENUE = {1: 29, 2: 12, 3: 7}  # once the late file is in


def small_lake(home):
    """Build a lake with every kind of file, and land a late file that makes a build read them."""
    shop = Shop(home)
    shop.deliver(1, *(sale(n, 1) for n in range(30)), sale(99, 1, "-1"))
    shop.build()
    shop.deliver(2, sale(200, 2, "5"), sale(201, 2, "2"))
    shop.build()
    shop.check()
    log = shop.workspace.log
    log.pin("first", Pin(1))
    log.journal.record_failure(Failure(shop.now, (), "the disk was full"))
    log.journal.record_replay(SILVER, "drill_day", ReplayResult(shop.now, 1))
    shop.deliver(3, sale(0, 3, "7"), sale(201, 2, "7"))
    return shop


def files_by_kind(shop):
    """The lake's files, by their top folder, so that each kind is flipped as often."""
    kinds, lake = defaultdict(list), shop.home / "lake"
    for path in sorted(path.relative_to(lake) for path in lake.rglob("*") if path.is_file()):
        if "_delta_log" not in path.parts:
            kinds["finished" if path.name == "finished" else path.parts[0]].append(path)
    return kinds


def flip_and_check(original, answers, path, chance, home):
    """Flip a bit in a copy of the lake, assert the promises, and return what noticed it."""
    shop, noticed = Shop(shutil.copytree(original.home, home)), set()
    case = (path, flip(home / "lake" / path, chance))
    for sql, right in answers.items():
        try:
            assert shop.rows(sql) == right, (case, sql)
        except StorageError as error:
            noticed.add("query" if f"{path} is damaged" in str(error) else f"unclear: {error}")
    try:
        result = shop.build(force=chance.random() < 0.3)
        assert result.passed or "lakehouse repair" in str(result.problems), (case, result.problems)
        with suppress(StorageError):
            assert not result.passed or shop.revenue() == REVENUE, case
    except StorageError as error:
        noticed.add("build" if "is damaged" in str(error) else f"unclear: {error}")
    assert noticed <= {"query", "build"}, case

    result, _, left = repair(shop.workspace)
    if left and path.parts[0] == "_pins":  # only its owner knows which release it kept
        assert list(map(str, left)) == [f"{path} is altered"], case
        assert "Delete it, and pin its release again." in result.notes[-1], case
        (home / "lake" / path).unlink()
        noticed.add("repair")
        left = repair(shop.workspace)[2]
    assert left == [], case
    assert shop.build().passed, case
    assert shop.revenue() == REVENUE, case
    assert shop.delta(GOLD)["revenue"].sum() == sum(REVENUE.values()), case
    assert shop.value(f"SELECT count(*) FROM {BRONZE}") == 35, case
    assert all(map(shop.rows, QUERIES)), case
    shutil.rmtree(home)
    return noticed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, counts = random.Random(options.seed), Counter()
    with TemporaryDirectory() as folder:
        shop = small_lake(Path(folder, "original"))
        answers, kinds = {sql: shop.rows(sql) for sql in QUERIES}, files_by_kind(shop)
        for case in range(options.cases):
            path = chance.choice(kinds[chance.choice(sorted(kinds))])
            try:
                noticed = flip_and_check(shop, answers, path, chance, Path(folder, str(case)))
                counts["a clear error" if noticed else "the right rows"] += 1
            except Exception as error:
                print(f"{path}: {error!r}", flush=True)
                counts["wrong"] += 1
    print(dict(counts))
    sys.exit(bool(counts["wrong"]))


if __name__ == "__main__":
    main()

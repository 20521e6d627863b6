"""A writer that is killed again and again, on an S3 server that misbehaves. It is too slow for CI.

    python -m lakehouse_tests.soaks.s3_kills [--kills 500] [--seed 1] [--at-commit]

The deliveries are those of `kills`. The writer reaches a SeaweedFS of its own through a proxy that
spoils some requests, and is killed at a random one. The lake is read after each kill.
"""

import argparse
import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from lakehouse.errors import ServiceError
from lakehouse.operations.check import check
from lakehouse.operations.maintain import maintain
from lakehouse.operations.verify import verify
from lakehouse.storage.io import bucket_client
from lakehouse.storage.io.store import LEASES
from lakehouse_tests.lakes import SILVER, ShopInBucket, sale
from lakehouse_tests.servers import find_program, seaweedfs
from lakehouse_tests.soaks.kills import EQUAL, preloaded_processes
from lakehouse_tests.storage.proxy import proxy

FAULTS = (500, 503, "hang up", "stall", "lose the reply")
PUT_FAULTS = (*FAULTS, "lose the reply", "deny what was done", "arrive late")
MOST_REQUESTS = 200  # a build and a half at first, and less than one once the lake has grown
COMMIT_REQUESTS = 30


def write(home, settings, variables, seed):
    os.environ.update(variables)
    bucket_client._TIME_OUT = timedelta(seconds=0.5)
    shop, chance = ShopInBucket(home), random.Random(seed)
    shop.configure(**settings)
    while True:
        with suppress(ServiceError, OSError):  # which the command reports, with status 3
            shop.build(force=True, days=(day := chance.randint(1, 10), day))


def spoiling(writer, chance, at_commit):
    """Return a proxy's `fault`, which kills the writer at a random request."""
    requests, last = count(), chance.randrange(COMMIT_REQUESTS if at_commit else MOST_REQUESTS)
    is_counting = not at_commit

    def fault(request):
        nonlocal is_counting
        is_counting |= request.command == "PUT" and "/_releases/0" in request.path
        if is_counting and next(requests) == last:
            writer.kill()
        is_put = request.command == "PUT"
        share = 0.3 if is_put and "If-None-Match" in request.headers else 0.02
        return chance.choice(PUT_FAULTS if is_put else FAULTS) if chance.random() < share else None

    return fault


def deliver(shop, number, chance):
    moved = [sale(chance.randrange(number), chance.randint(1, 10))] if number else []
    shop.deliver(f"2011-03-10-{number}.csv", sale(number, chance.randint(1, 10)), *moved)


def is_torn(shop):
    lines = shop.delta(SILVER)["invoice_no"]
    in_delta = (len(lines), lines.n_unique(), max(map(int, lines)) + 1)
    return any(len(set(answer)) > 1 for answer in (in_delta, *shop.rows(EQUAL)))


def soak(shop, variables, kills, chance, at_commit):
    counts, processes = Counter(deliveries=1), preloaded_processes()
    log = shop.workspace.log
    deliver(shop, 0, chance)
    shop.build()
    with proxy(variables["AWS_ENDPOINT_URL"]) as server:
        server.handle_error = lambda *_: None  # a killed writer takes no reply
        spoiled = variables | {"AWS_ENDPOINT_URL": server.url}
        while counts["kills"] < kills:
            if chance.random() < 0.1:
                deliver(shop, counts["deliveries"], chance)
                counts["deliveries"] += 1
            arguments = (shop.home, shop.settings, spoiled, chance.random())
            writer = processes.Process(target=write, args=arguments)
            server.fault = spoiling(writer, random.Random(chance.random()), at_commit)
            writer.start()
            writer.join()
            counts["kills" if writer.exitcode == -9 else "writers that failed"] += 1
            counts["kills with a release unfinished"] += log.finished_number() < log.latest_number()
            counts["torn"] += is_torn(shop)
            if counts["kills"] % 25 == 0:
                shop.build()  # or the backlog could outgrow what a writer lives to do
                print(dict(counts), f"{len(server.fired)} faults", flush=True)
        counts.update(f"fault: {fault}" for fault in server.fired)
    counts["releases"] = log.latest_number()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-commit", action="store_true", help="kill during or after a commit")
    options, start = parser.parse_args(), time.monotonic()
    with TemporaryDirectory() as folder, seaweedfs(find_program("SeaweedFS"), Path(folder)) as s3:
        os.environ.update(s3)
        shop = ShopInBucket(Path(folder, "home"))
        counts = soak(shop, s3, options.kills, random.Random(options.seed), options.at_commit)
        shop.workspace.log.store.delete_folder(LEASES)  # in place of waiting for them to lapse
        shop.build()
        counts["orphans removed"] = maintain(shop.workspace, dry_run=False)[1].removed_files
        is_whole = (
            set(shop.rows(EQUAL)[0]) == {counts["deliveries"]}
            and shop.delta(SILVER).height == counts["deliveries"]
            and check(shop.workspace, shop.scope(), deep=True).passed()
            and verify(shop.workspace, shop.scope(), None, 1).passed
        )
    print(dict(counts), f"whole at the end: {is_whole}", f"{time.monotonic() - start:.0f} s")
    sys.exit(not is_whole or any(counts[k] for k in ("torn", "writers that failed")))


if __name__ == "__main__":
    main()

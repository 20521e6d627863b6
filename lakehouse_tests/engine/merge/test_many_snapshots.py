"""A dimension's snapshots taken one at a time, all at once, and in too little memory."""

from datetime import datetime
from random import Random

import pandera.polars as pa
import pytest

import lakehouse as lh
from lakehouse.engine.merge.ledger import Ledger
from lakehouse_tests.lakes import Lake, at, schema

NAME = "silver.accounts"
ACCOUNTS = lh.Table(
    NAME,
    schema=schema(id=int, tier=pa.Column(int, pa.Check.ge(0), nullable=True)),
    inputs=[lh.Source("bronze.accounts", columns={"id": int, "tier": int}, cadence=None)],
    sql="SELECT id, tier FROM bronze.accounts",
    key="id",
    history=lh.History(snapshots=True),
    contract=lh.Contract(max_invalid=0.9, volume=None),
)
KNOWN = lh.Table(
    "gold.known",
    schema=schema(["tier"], id=int, tier=int, known_from=datetime),
    inputs=[lh.as_known(ACCOUNTS)],
    sql=f"SELECT id, tier, known_from FROM {NAME}",
    grain=None,
)


def land(lake, name, rows):
    lake.land(f"accounts/2011-03-{name}.csv", "id,tier", *(f"{key},{tier}" for key, tier in rows))


def periods(snapshots):
    """A key's last valid row counts. An invalid one changes nothing, and a missing one deletes."""
    found, current = [], {}
    for day, rows in sorted(snapshots.items()):
        now = {key: tier for key, tier in rows if tier != -1}
        for key, (tier, since) in list(current.items()):
            if key not in dict(rows) or now.get(key, tier) != tier:
                found.append((key, tier, since, day))
                del current[key]
        current = {key: (tier, day) for key, tier in now.items()} | current
    return {*found, *((key, tier, since, None) for key, (tier, since) in current.items())}


def records(lake):
    state = lake.state(NAME)
    version = state.published["all"]
    return (
        version.digest,
        version.known_hours,
        state.merged["all"].basis,
        lake.digests()["gold.known", "all"],
    )


@pytest.mark.parametrize(
    ("seed", "days"), [(0, [1, 2, 3, 4]), (1, [1, 3, 2, 4]), (2, [1, 2, 1, 3, 4])]
)
def test_the_path_and_the_memory_do_not_matter(tmp_path, seed, days):
    random, snapshots = Random(seed), {}
    stepwise, at_once = (Lake.of(tmp_path / name, [KNOWN]) for name in "ab")
    stepwise.configure(memory=2**30 if seed else 100_000)
    at_once.configure(memory=100_000 if seed else 2**30)
    for turn, day in enumerate(days):
        rows = [(random.randrange(60), random.choice([1, 1, 1, 2, "", -1])) for _ in range(90)]
        snapshots[day] = rows
        for lake in (stepwise, at_once):
            lake.now = at(day, 23) if day >= max(snapshots) else at(max(snapshots), 23, 30)
            land(lake, f"{day:02d}T1200", rows)
        assert stepwise.build().passed, turn
        at_once.build("bronze.accounts")
    assert at_once.build().passed

    found = stepwise.rows(f"SELECT id, tier, day(valid_from), day(valid_to) FROM {NAME}")
    assert {(k, "" if tier is None else tier, *span) for k, tier, *span in found} == periods(
        snapshots
    )
    assert records(stepwise) == records(at_once)


def test_a_new_snapshot_reads_no_earlier_one(tmp_path, monkeypatch):
    lake, read, pieces = Lake.of(tmp_path, [ACCOUNTS]), set(), Ledger.pieces
    for day in (1, 2):
        land(lake, f"{day:02d}", [(1, day), (2, 5), (2, 6), (3, -1)])
    lake.build()

    def watched(ledger, entries, limit):
        read.update(entry.key[:10] for entry in entries)
        return pieces(ledger, entries, limit)

    monkeypatch.setattr(Ledger, "pieces", watched)
    monkeypatch.setattr(Ledger, "scan", None)
    land(lake, "03", [(1, 3)])
    assert lake.build().passed
    assert read == {"2011-03-03"}
    assert lake.value(f"SELECT count(*) FROM {NAME}") == 4
    assert lake.value("SELECT count(*) FROM meta.quarantine") == 2

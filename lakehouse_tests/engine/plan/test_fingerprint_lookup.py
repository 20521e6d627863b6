"""A table, a key and a fingerprint name a partition's rows, in any release of any lake."""

from lakehouse.engine.build import apply_change, plan
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse_tests.lakes import GOLD, SILVER, Shop, revenue_of, sale


def wanted(shop):
    """The key and the fingerprint of each stale partition of gold. No query is run."""
    steps = plan(shop.workspace, shop.scope()).steps
    return {step.partition: step.fingerprint.value for step in steps if step.table == GOLD}


def found_in(release, fingerprints):
    parts = map(release.table(GOLD).partition, fingerprints)
    return [
        p for p in parts if p.published and p.published.fingerprint.value == fingerprints[p.key]
    ]


def test_what_a_candidate_built_is_found_and_published_without_a_rebuild(shop):
    shop.trade(1, 2)
    shop.build()
    shop.declare(revenue_of("amount * 2"))
    shop.build(candidate="doubled")
    shop.deliver(3, sale(1, 2, "5"))
    shop.build(f"+{SILVER}")

    found = found_in(shop.workspace.log.candidate("doubled"), wanted(shop))

    def adopt(release):
        (edit := Transaction(release, release.store)).put(GOLD, found)
        return Change(tables=edit.tables)

    result, _ = apply_change(shop.workspace, adopt, shop.scope())
    assert list(map(str, result.built[GOLD])) == ["2011-03-02"]
    assert shop.revenue() == {1: 6, 2: 16}
    assert shop.delta(GOLD)["revenue"].sum() == 22
    assert shop.plan() == {}


def test_another_lake_with_another_history_has_the_same_fingerprints(shop, tmp_path):
    shop.trade(1, 2)
    shop.build(f"+{SILVER}")
    other = Shop(tmp_path / "other")
    for day in (2, 1):
        other.trade(day)
        other.build()

    found = found_in(other.workspace.log.latest(), wanted(shop))

    assert len(found) == 10
    shop.build()
    sql = f"SELECT partition, digest FROM meta.partitions WHERE table_name = '{GOLD}' ORDER BY 1"
    assert shop.rows(sql) == sorted((str(p.key), p.published.digest) for p in found)

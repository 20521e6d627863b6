"""Names that arrived at the same time are in natsort's order, whether or not it is imported."""

from itertools import product

from natsort import natsort_key

from lakehouse.sources.arrival import tie_breaker


def test_each_name_has_natsorts_key():
    pieces = ["", "0", "07", "10", "-", "+", "_", " ", "a", "B", "e", "/", "\n", "é", "٣"]
    stems = {"".join(each) for each in product(pieces, repeat=3)} - {""}

    assert [stem for stem in stems if tie_breaker(f"{stem}.csv")[0] != natsort_key(stem)] == []

"""Counting what a ledger's entries record of their rows, as those come in chunks."""

from collections import Counter

import polars as pl

from lakehouse.sources.deliveries import FEW
from lakehouse.storage.records import Delivery
from lakehouse.tables.table import Table


class LineCount:
    """Counts each delivery's rows beyond the first of each line."""

    def __init__(self) -> None:
        self.repeats, self._last = Counter[str](), dict[str, int]()

    def add(self, rows: pl.DataFrame) -> None:
        """Take some rows. Those of their first line may have begun in the rows before."""
        line = pl.col("_line")
        figures = pl.len() - line.n_unique(), line.min().alias("a"), line.max().alias("b")
        for key, repeats, first, last in rows.group_by("_delivery").agg(figures).rows():
            self.repeats[key] += repeats
            if self._last.get(key) == first:
                self.repeats[key] += 1
            self._last[key] = last


class LogCount:
    """Counts each delivery's wipes, changes and broken messages."""

    def __init__(self) -> None:
        self.wipes, self._changes, self._broken = Counter[str](), Counter[str](), Counter[str]()

    def add(self, rows: pl.DataFrame) -> None:
        broken = pl.col("_reason").str.starts_with("row: ") & ~pl.col("_late")
        figures = pl.sum("_wipes"), pl.sum("_is_change"), broken.sum()
        for key, *own in rows.group_by("_delivery").agg(figures).rows():
            for counter, count in zip((self.wipes, self._changes, self._broken), own, strict=True):
                counter[key] += count

    def fault(self, table: Table, delivery: Delivery) -> str:
        """Say what keeps a table from taking a delivery, if anything does."""
        key = delivery.key
        if self._changes[key] and not table.is_keyed:
            return "it has a database's changes. Give the table a key="
        if self.wipes[key] and table.lateness and table.lateness.policy != "revise":
            return "its tombstones or truncates could change a closed partition. Remove lateness="
        if self._broken[key] > max(delivery.rows, FEW) // 2:
            return (
                f"{self._broken[key]:,} of its messages cannot be read. Check format= and columns="
            )
        return ""

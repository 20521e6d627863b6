"""Recording what became of a partition's rows: their counts, and a file of the exceptions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl
import polars.selectors as cs

from lakehouse.digests import RunningDigest, digests
from lakehouse.engine.compile.placement import in_partitions, split_by_partition
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.ingest.stored import raw_values
from lakehouse.engine.merge.ledger import ITEM, Ledger
from lakehouse.engine.merge.runs import runs_of
from lakehouse.engine.runtime.context import Context
from lakehouse.hashing import hash_of
from lakehouse.storage.data.packs import Packer
from lakehouse.storage.data.parquet import ledger_folder, write_stream
from lakehouse.storage.metadata.quarantine import EXCEPTIONS
from lakehouse.storage.records import DataFile, Delivery, MergedPartition
from lakehouse.tables.partitioning import PartitionKey

_LEFT_OUT = cs.by_name("_delivery", "line", "outcome", ITEM, require_all=False)


class Tally(NamedTuple):
    """One delivery's rows with one outcome. It is hashed, so its fields are part of the format."""

    delivery: str
    outcome: str
    rows: int
    invalid: int

    @property
    def is_live(self) -> bool:
        return self.outcome not in ("superseded", "tombstone")


def _live_deliveries(tally: Iterable[Tally]) -> list[str]:
    return list(dict.fromkeys(each.delivery for each in tally if each.is_live))


def _left_out(
    exceptions: pl.DataFrame, tallies: Mapping[PartitionKey, list[Tally]]
) -> dict[PartitionKey, str]:
    """Return a digest of the rows that each partition leaves out of its live deliveries."""
    if exceptions.is_empty():
        return {}
    pairs = [(str(key), each) for key, own in tallies.items() for each in _live_deliveries(own)]
    live = pl.DataFrame(pairs, dict.fromkeys(["partition", "_delivery"], pl.String), orient="row")
    rows = exceptions.join(live, on=live.columns, how="semi").sort("partition")
    sizes = {key: part.height for key, part in split_by_partition(rows, "partition").items()}
    return dict(zip(sizes, digests(rows.select(_LEFT_OUT), sizes.values()), strict=True))


def count_outcomes(rows: pl.DataFrame) -> pl.DataFrame:
    """Count the rows, and the invalid ones, for each partition, delivery and outcome."""
    by, size = ["_partition", "_delivery", "outcome"], pl.col("len")
    runs = runs_of(rows, *by, "_invalid")
    return runs.group_by(by).agg(size.sum(), _invalid=size.filter("_invalid").sum())


def added_up(parts: Iterable[tuple[str, str, int, int]]) -> list[Tally]:
    """Return one tally for each delivery and outcome that has rows, in order."""
    rows, invalid = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for delivery, outcome, count, faulty in parts:
        rows[delivery, outcome] += count
        invalid[delivery, outcome] += faulty
    return [Tally(*each, rows[each], invalid[each]) for each in sorted(rows) if rows[each]]


@dataclass(frozen=True)
class OutcomeWriter:
    """Turns rows that `resolve` has given outcomes into the records of their partitions."""

    context: Context
    table: CompiledModel
    ledger: Ledger
    deliveries: Mapping[str, Delivery]

    def write(self, batch: list[PartitionKey], resolved: pl.DataFrame) -> Iterator[MergedPartition]:
        """Yield the record of each partition that has rows. Their exceptions share packs."""
        rows = resolved.filter(in_partitions(batch))
        tallies = defaultdict(list)
        for key, *tally in count_outcomes(rows).sort("_delivery", "outcome").rows():
            tallies[PartitionKey.parse(key)].append(Tally(*tally))
        exceptions = self.exceptions(rows.filter(pl.col("outcome") != "accepted"))
        parts = split_by_partition(exceptions, "partition")
        packer = Packer(self.context.store, self._folder)
        for part in parts.values():
            packer.add(part)
        packer.flush()
        files = dict(zip(parts, packer.files, strict=True))
        left_out = _left_out(exceptions, tallies)
        for key, tally in tallies.items():
            yield self._record(key, tally, files.get(key), left_out.get(key, ""))

    def write_streamed(
        self, key: PartitionKey, tally: list[Tally], exceptions: Iterable[pl.DataFrame]
    ) -> MergedPartition:
        """Return the record of a partition whose exceptions need not fit in memory."""
        left_out = RunningDigest()
        is_live = pl.col("_delivery").is_in(_live_deliveries(tally))

        def noted(rows: pl.DataFrame) -> pl.DataFrame:
            left_out.add(rows.filter(is_live).select(_LEFT_OUT))
            return rows

        file = write_stream(self.context.store, self._folder, map(noted, exceptions))
        return self._record(key, tally, file, left_out.value)

    def exceptions(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return rows as `meta.quarantine` has them, the quarantined ones with raw values."""
        quarantined = pl.col("outcome") == "quarantined"
        sources, store = self.context.sources(self.table.name), self.context.store
        raw = raw_values(sources, store, rows.filter(quarantined).select(ROW))
        names = {key: delivery.name for key, delivery in self.deliveries.items()}
        return (
            rows.join(raw, on=ROW, how="left")
            .with_columns(
                table_name=pl.lit(self.table.name),
                partition="_partition",
                delivery=pl.col("_delivery").replace(names),
                line="_line",
                reason=pl.when(quarantined).then("_reason"),
            )
            .sort("_rank", "_line", *self.ledger.item)
            .select(*EXCEPTIONS, *self.ledger.item)
        )

    @property
    def _folder(self) -> str:
        return ledger_folder(self.table.name, "exceptions")

    def _record(
        self, key: PartitionKey, tally: list[Tally], file: DataFile | None, left_out: str
    ) -> MergedPartition:
        totals: Counter[str] = Counter()
        for each in tally:
            totals[each.outcome] += each.rows
        live = [each for each in tally if each.is_live]
        quarantined = (each for each in tally if each.outcome == "quarantined")
        deliveries = _live_deliveries(tally)
        hashes = [self.deliveries[delivery].content for delivery in deliveries]
        return MergedPartition(
            key,
            basis=hash_of(live, hashes, left_out) if live else "",
            deliveries=tuple(deliveries),
            inside=key in self.context.calendar.partitioning(self.table.grain),
            accepted=totals["accepted"],
            reversals=totals["reversal"],
            superseded=totals["superseded"],
            tombstones=totals["tombstone"],
            quarantined=totals["quarantined"],
            invalid={each.delivery: each.invalid for each in quarantined if each.invalid},
            exceptions=file,
        )

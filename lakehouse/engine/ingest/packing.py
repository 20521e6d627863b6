"""Writing chunks of deliveries to bronze's packs. They stay in Arrow, as they were parsed."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from pyarrow.parquet import write_table

from lakehouse.engine.compile.tables import ARRIVAL_DAY, BRONZE_COLUMNS
from lakehouse.sources.chunk import KEY, LINE, LOG_COLUMNS, ORDER, TIME
from lakehouse.storage.data.packs import PACK_ROWS, weight
from lakehouse.storage.data.parquet import create_parquet
from lakehouse.storage.data.statistics import measure
from lakehouse.storage.data.types import layout_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile, Delivery

_GROUP_ROWS, _GROUP_BYTES = 32_768, 8 << 20  # a reader holds several row groups
_VIEW_BYTES = 4  # that Polars takes for a text, beyond what Arrow does
_DISTINCT = (LINE, KEY, TIME, ORDER, "_offset")  # so a dictionary would not help


class ChunkPacker:
    """Writes chunks to packs, in order. After `flush`, `files` has a record for each chunk."""

    def __init__(self, store: ObjectStore, folder: str) -> None:
        self._store, self._folder = store, folder
        self._waiting, self._weight = list[tuple[pa.Table, Delivery, int]](), 0
        self.files: list[DataFile] = []

    def add(self, rows: pa.Table, delivery: Delivery) -> int:
        """Take a chunk of a delivery, and return where its record will be in `files`."""
        size = rows.nbytes
        own = weight(rows.num_rows, size)
        is_full = self._weight + own > PACK_ROWS
        if self._waiting and (is_full or rows.schema != self._waiting[0][0].schema):
            self.flush()
        self._waiting.append((rows, delivery, size))
        self._weight += own
        return len(self.files) + len(self._waiting) - 1

    def flush(self) -> None:
        """End the current pack."""
        waiting, self._waiting, self._weight = self._waiting, [], 0
        if not waiting:
            return
        chunks, deliveries, sizes = zip(*waiting, strict=True)
        ends = list(accumulate(rows.num_rows for rows in chunks))
        file = self._write(pa.concat_tables(chunks), _origins(deliveries), ends, sum(sizes))
        whole = file.rows if len(chunks) > 1 else 0
        bare = replace(file, statistics="")  # only a pack's first range has them
        self.files += [
            replace(bare if start else file, start=start, rows=end - start, pack_rows=whole)
            for start, end in pairwise([0, *ends])
        ]

    def _write(
        self, rows: pa.Table, origins: pa.RecordBatch, ends: list[int], size: int
    ) -> DataFile:
        """Write a pack. Each row of `origins` applies to the rows up to one of `ends`."""
        for name, values in zip(origins.column_names, origins.columns, strict=True):
            runs = pa.RunEndEncodedArray.from_arrays(pa.array(ends, pa.int64()), values)
            rows = rows.append_column(name, pc.run_end_decode(runs))
        texts = sum(map(pa.types.is_large_string, rows.schema.types))
        width = size // rows.num_rows + origins.nbytes // origins.num_rows + texts * _VIEW_BYTES
        buffer = pa.BufferOutputStream()
        write_table(
            rows,
            buffer,
            row_group_size=min(_GROUP_ROWS, 1 + _GROUP_BYTES // width),
            compression="zstd",
            compression_level=1,
            use_dictionary=[name for name in rows.column_names if name not in _DISTINCT],
            write_statistics=False,
            store_schema=False,
        )
        content = buffer.getvalue().to_pybytes()
        path, sha256 = create_parquet(self._store, self._folder, content)
        # Only the origins and the lines have statistics. With no nulls, their extremes suffice.
        lines = pl.DataFrame({LINE: list(pc.min_max(rows[LINE]).as_py().values())})
        statistics = measure(path, pl.DataFrame(origins).join(lines, how="cross"))
        typed = {**LOG_COLUMNS, **BRONZE_COLUMNS}
        layout = layout_of({name: typed.get(name, pl.String()) for name in rows.column_names})
        return DataFile(path, len(content), rows.num_rows, sha256, layout, statistics, width=width)


def _origins(deliveries: Sequence[Delivery]) -> pa.RecordBatch:
    """Return the columns that say where rows came from, with a row for each delivery."""
    return pa.record_batch(
        {
            "_delivery": pa.array([d.key for d in deliveries], pa.large_string()),
            "_arrived_at": pa.array([d.arrived_at for d in deliveries], pa.timestamp("us", "UTC")),
            ARRIVAL_DAY: pa.array([d.day.day for d in deliveries], pa.date32()),
        }
    )

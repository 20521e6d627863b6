"""The files that each side is given, and the revenue that they add up to."""

import csv
import gzip
import io
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from lakehouse.examples.retail.generator import sales_on
from lakehouse_tests.real_data import FIRST_DAY, LAST_DAY, ONLINE_RETAIL

HEADER = "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country"
LATE_DAY = "2011-02-14"
LATE_FILE = f"{HEADER}\nL1,22423,LATE LANTERN,2,{LATE_DAY} 10:00:00,5.00,,France\n"
LATE_REVENUE = Decimal(10)


def is_real() -> bool:
    return ONLINE_RETAIL.is_dir()


def write_year(folder: Path, scale: int) -> tuple[int, Decimal]:
    """Repeat each day's rows under new invoice numbers. Gives the rows and their revenue."""
    folder.mkdir(parents=True)
    count, revenue = 0, Decimal()
    for day, rows in _days():
        text = io.StringIO(f"{HEADER}\n")
        text.seek(0, io.SEEK_END)
        for copy in range(scale):
            suffix = f"-{copy}" if copy else ""
            csv.writer(text, lineterminator="\n").writerows(
                [f"{r[0]}{suffix}", *r[1:]] for r in rows
            )
        (folder / f"{day}.csv.gz").write_bytes(gzip.compress(text.getvalue().encode(), 4))
        count += len(rows) * scale
        revenue += scale * sum(int(r[3]) * Decimal(r[5]) for r in rows if Decimal(r[5]) >= 0)
    return count, revenue


def _days() -> Iterator[tuple[str, list[list[str]]]]:
    if is_real():
        for path in sorted((ONLINE_RETAIL / "sales").glob("*.csv.gz")):
            with gzip.open(path, "rt", newline="") as file:
                yield path.name[:10], list(csv.reader(file))[1:]
        return
    for ordinal in range(FIRST_DAY.toordinal(), LAST_DAY.toordinal() + 1):
        day = FIRST_DAY.fromordinal(ordinal)
        if rows := sales_on(day):
            yield str(day), [[str(cell) for cell in row] for row in rows]

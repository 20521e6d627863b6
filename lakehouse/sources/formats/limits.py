"""Limits on a delivery's size, which refuse it before it can exhaust memory or disk."""

MIB = 2**20

MAX_ROW_BYTES = 16 * MIB  # and so of a field
MAX_COLUMNS = 2_000
MAX_NESTING = 64
MAX_DECOMPRESSED_BYTES = 256 * 2**30
MAX_EXPANSION = 250  # times the compressed size
ANY_EXPANSION_BYTES = 64 * MIB  # below this, the ratio does not matter
ANY_DECODED_BYTES = 256 * MIB  # likewise for Parquet, whose encodings shrink far more
MAX_WORKBOOK_TEXT_BYTES = 256 * MIB  # a workbook's shared strings, which are read whole


class UnreadableError(Exception):
    """A whole delivery cannot be read. The message says why, and how to fix it."""


class AmbiguousError(UnreadableError):
    """A file can be read in two ways. `settings` choose the one that keeps the most rows."""

    def __init__(self, message: str, **settings: object) -> None:
        super().__init__(message)
        self.settings = settings


class WrongTableError(UnreadableError):
    """A file holds something other than the source's table. In a zip, it is left out."""


def check_row_size(size: int) -> None:
    if size > MAX_ROW_BYTES:
        raise UnreadableError(f"it has a row or field over the limit of {MAX_ROW_BYTES // MIB} MiB")


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise UnreadableError(f"it has more than the limit of {MAX_COLUMNS:,} columns")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnreadableError(f"it is nested deeper than the limit of {MAX_NESTING} levels")


def check_expansion(compressed: int, decompressed: int) -> None:
    """Raise UnreadableError if a file unpacks to too much, as a zip bomb does."""
    if decompressed > MAX_DECOMPRESSED_BYTES:
        raise UnreadableError(f"it unpacks to over the limit of {MAX_DECOMPRESSED_BYTES >> 30} GiB")
    if decompressed > max(ANY_EXPANSION_BYTES, compressed * MAX_EXPANSION):
        raise UnreadableError(
            f"it unpacks to over the limit of {MAX_EXPANSION} times its size. Land it uncompressed"
        )


def check_decoded(size: int, decoded: int) -> None:
    """Raise UnreadableError if a Parquet file's values are too many or too long for its size."""
    if decoded > min(MAX_DECOMPRESSED_BYTES, max(ANY_DECODED_BYTES, size * MAX_EXPANSION)):
        raise UnreadableError(
            f"it decodes to over the limit of {MAX_EXPANSION} times its size. "
            f"Split it into files that decode to under {ANY_DECODED_BYTES // MIB} MiB"
        )

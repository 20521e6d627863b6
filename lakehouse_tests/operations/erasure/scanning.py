"""Looking for a marker in every decompressed byte of a lake, with none of the product's code."""

import gzip
import io
import zipfile

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq


def unpacked(content):
    """Yield some bytes, and all that they decompress to."""
    yield content
    try:
        if content.startswith(b"\x1f\x8b"):
            yield from unpacked(gzip.decompress(content))
        elif content.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(io.BytesIO(content))
            for name in archive.namelist():
                yield from unpacked(archive.read(name))
        elif content.startswith(b"PAR1"):
            yield repr(pq.ParquetFile(io.BytesIO(content)).read().to_pydict()).encode()
        elif content.startswith(b"Obj\x01"):
            yield repr(list(fastavro.reader(io.BytesIO(content)))).encode()
    except (EOFError, pa.ArrowException):  # what a kill or a test has cut short
        return


def has(content, markers):
    texts = (each.replace(b"\0", b"").lower() for each in unpacked(content))
    return any(marker.lower().encode() in text for text in texts for marker in markers)


def holding(lake, *markers):
    """The files that have any of some markers, in the home or a bucket, but not in landing."""
    files = (path for path in lake.home.rglob("*") if path.is_file())
    found = {str(path.relative_to(lake.home)): path.read_bytes() for path in files}
    if isinstance(lake.workspace.settings.lake_path, str):
        from obstore.store import from_url

        bucket = from_url(lake.workspace.settings.lake_path, client_options={"allow_http": True})
        listed = (each["path"] for page in bucket.list() for each in page)
        found |= {f"lake/{name}": bytes(bucket.get(name).bytes()) for name in listed}
    return sorted(
        n for n, content in found.items() if not n.startswith("landing/") and has(content, markers)
    )

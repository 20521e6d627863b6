"""The landing folder's files, for the sources that no database has."""

from pathlib import Path

from lakehouse.quoting import literal
from lakehouse.settings import Settings

_READERS = {
    **dict.fromkeys(["csv", "tsv"], "read_csv"),
    **dict.fromkeys(["json", "jsonl", "ndjson"], "read_json"),
    "parquet": "read_parquet",
}


def landed(settings: Settings) -> dict[str, str]:
    """Return a call that reads each folder of one kind of file, by a name like `landing/orders`."""
    root = settings.landing_path
    if not isinstance(root, Path):  # a bucket
        return {}
    found = {}
    for folder in sorted([*root.glob("[!.]*/"), *root.glob("[!.]*/[!.]*/")]):
        endings = {_ending(file) for file in folder.glob("[!._~]*")} - {""}
        if len(endings) == 1:
            ending = endings.pop()
            name = folder.relative_to(root).as_posix().lower()
            files = literal(f"{folder}/[!._~]*.{ending}")
            reader = _READERS[ending.partition(".")[0]]
            found[f"landing/{name}"] = f"{reader}({files}, union_by_name = true)"
    return found


def _ending(file: Path) -> str:
    """Return a data file's extension, with that of its compression."""
    *parts, last = file.name.split(".")
    if last in ("gz", "zst") and parts:
        return f"{parts[-1]}.{last}" if parts[-1] in _READERS else ""
    return last if parts and last in _READERS else ""

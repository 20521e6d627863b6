"""One release in full: what went in, what came out, and how it was checked."""

from collections.abc import Iterator
from typing import Any

from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources


def in_full(release: Release) -> dict[str, Any]:
    """Return a release's manifest, with the deliveries and files of each partition it built."""
    manifest = release.manifest
    fields = ("release", "published_at", "run_id", "checkout", "libraries", "decisions", "held")
    return {
        **{name: getattr(manifest, name) for name in fields},
        "rewrites": manifest.rewrites,
        "tables": {
            name: {"code": code, "partitions": list(_partitions(release, name))}
            for name, code in manifest.code.items()
        },
        "checks": manifest.check_results(),
    }


def _partitions(release: Release, name: str) -> Iterator[dict[str, Any]]:
    state = release.table(name)
    delivered = Sources(release, state.header.sources or (name,)).deliveries
    for key in release.manifest.built.get(name, ()):
        version = state.published[key]
        filed = (delivery for delivery in state.deliveries.values() if delivery.day == key)
        own = [*filed, *(delivered[each] for each in version.first_published if each in delivered)]
        yield {
            "partition": key,
            "fingerprint": version.fingerprint.value,
            "digest": version.digest,
            "deliveries": [{"delivery": d.key, "sha256": d.sha256} for d in own],
            "files": [
                {"path": f.path, "first_row": f.start, "rows": f.rows, "sha256": f.sha256}
                for f in version.files
            ],
        }

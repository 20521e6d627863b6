"""What a receipt says: what went, and where the person may still be."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from lakehouse.engine.state.transaction import LakeState, Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.operations.erasure.releases import ReleaseEraser
from lakehouse.operations.erasure.search import Search
from lakehouse.sources.connectors import connector_for
from lakehouse.sources.connectors.files import new_files
from lakehouse.storage.metadata.receipts import BeyondReach, Receipt
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Delivery, Partition

_BACKUPS = "Backups, a bucket's old versions, exports and the source systems are not touched."

_ENVIRONMENTS = "An environment on another machine keeps its rows until it is built or dropped."


def published_digest(part: Partition) -> str | None:
    return part.published.digest if part.published else None


def _erased_from(lake: LakeState, source: str, erasure: str) -> list[Delivery]:
    deliveries = lake.table(source).deliveries.values()
    return [d for d in deliveries if d.redaction and erasure in d.redaction.rows]


def with_counts(receipt: Receipt, was: Release, now: Transaction, eraser: ReleaseEraser) -> Receipt:
    found = {
        name: own for name in was.manifest.tables if (own := _erased_from(now, name, receipt.id))
    }
    changed = Counter(receipt.partitions)
    for name, state in now.tables.items():
        changed[name] += sum(
            published_digest(p) != published_digest(was.table(name).partition(k))
            for k, p in state.partitions.items()
        )
    return replace(
        receipt,
        rows={
            n: sum(d.redaction.rows[receipt.id] for d in own if d.redaction)
            for n, own in found.items()
        },
        deliveries={name: len(own) for name, own in found.items()},
        partitions=dict(+changed),
        removed=receipt.removed
        | {name: sorted(keys) for name, keys in eraser.partitions.removed.items() if keys},
    )


def beyond_reach(
    workspace: Workspace, lake: LakeState, search: Search, erasure: str, eraser: ReleaseEraser
) -> BeyondReach:
    landing, notes = [], [_BACKUPS, _ENVIRONMENTS]
    for name in workspace.tables.subjects:
        source = workspace.project.sources[name]
        if source.log or source.database or source.extract:
            notes.append(f"{name} is read from elsewhere, which still has what it had.")
            continue
        listed = connector_for(source, workspace.settings).list_files()
        holding = {delivery.name for delivery in _erased_from(lake, name, erasure)}
        for file in new_files(listed, lake.table(name).deliveries.values()):
            with TemporaryDirectory(prefix="lakehouse-") as folder:
                if file.copy_to(copy := Path(folder, "copy")) and search.in_file(copy) is not False:
                    holding.add(file.name)
        landing += search.masked([f"{source.path}/{f.name}" for f in listed if f.name in holding])
    notes += [
        f"{name} has rows of expired deliveries, and no column that says whose they are."
        for name in sorted(eraser.ledgers.unsearched)
    ]
    notes += [
        f"{name} has expired deliveries, and no table says whose their linked keys were."
        for name in sorted(eraser.unlinked)
    ]
    notes += [
        f"{name} has left the project, so nobody was erased from it. If it holds people, "
        "declare it again with its subjects, and erase them again."
        for name in sorted(eraser.retired)
    ]
    return BeyondReach(landing, sorted(workspace.log.pins()), notes)

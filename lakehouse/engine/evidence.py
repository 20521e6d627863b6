"""Attaching someone's word to a table or a release."""

from datetime import date, datetime

from lakehouse.engine.provenance import published_keys
from lakehouse.storage.leases import leased
from lakehouse.storage.log import ReleaseLog, check_label
from lakehouse.storage.records import Attestation


def attest(
    log: ReleaseLog,
    kind: str,
    table: str | None,
    release: str | None,
    owner: str,
    expires: date,
    note: str,
    now: datetime,
) -> Attestation:
    """It takes the place of earlier evidence of its kind on the same subject."""
    chosen = log.chosen(release)
    if table:
        published_keys(chosen, table)
    tables = ([table] if table else chosen.manifest.tables) if release else ()
    attestation = Attestation(
        check_label(kind),
        owner,
        expires,
        now,
        table,
        chosen.number if release else None,
        {name: chosen.table(name).digest for name in tables},
        note,
    )
    with leased(log):
        log.journal.attest(attestation)
    return attestation

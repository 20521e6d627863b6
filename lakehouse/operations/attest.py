"""Attaching someone's word to a table or a release."""

from datetime import date, datetime

from lakehouse.settings import check_label
from lakehouse.storage.metadata.log import ReleaseLog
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
    """Record an attestation. It replaces earlier ones of its kind on the same subject."""
    chosen = log.chosen(release)
    if table:
        chosen.published_keys(table)
    tables = ([table] if table else chosen.manifest.tables) if release else ()
    number, digests = (
        chosen.number if release else None,
        {n: chosen.table(n).digest for n in tables},
    )
    attestation = Attestation(check_label(kind), owner, expires, now, table, number, digests, note)
    with log.lease():
        log.journal.attest(attestation)
    return attestation

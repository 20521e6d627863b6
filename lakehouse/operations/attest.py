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
        chosen.published_keys(table)  # raises if the release lacks it
    number = None
    digests: dict[str, str] = {}
    if release:  # it then counts for a table only until that table's rows change
        number = chosen.number
        tables = [table] if table else list(chosen.manifest.tables)
        digests = {name: chosen.table(name).digest for name in tables}
    attestation = Attestation(check_label(kind), owner, expires, now, table, number, digests, note)
    with log.lease():
        log.journal.attest(attestation)
    return attestation

"""Delivery of alerts, through Apprise, to the addresses in LAKEHOUSE_ALERTS."""

import logging
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from lakehouse.errors import UsageError
from lakehouse.hashing import hash_of
from lakehouse.monitoring.state import Notice
from lakehouse.quoting import chat_text
from lakehouse.settings import Settings

logger = logging.getLogger(__name__)

Send = Callable[[Notice], bool]
_SUMMARY_LENGTH, _LIST_LENGTH = 600, 250  # in all under Discord's 2,000 characters


def senders(settings: Settings) -> dict[str, Send]:
    """Return a function that sends to each address, keyed by a hash of the address."""
    if settings.alerts is None:
        return {}
    import apprise  # slow to import

    def send(service: apprise.Apprise, notice: Notice) -> bool:
        title, body = wording(notice)
        kind = apprise.NotifyType.SUCCESS if notice.is_resolved else apprise.NotifyType.FAILURE
        return bool(service.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT))

    logging.getLogger("apprise").disabled = True  # it would log the addresses, secrets and all
    found: dict[str, Send] = {}
    for position, url in enumerate(settings.alerts.get_secret_value().split(), start=1):
        service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="lakehouse", async_mode=False))
        if not service.add(url):
            raise UsageError(
                f"Address {position} in LAKEHOUSE_ALERTS is not a valid Apprise URL. Write it like "
                "slack://TOKEN/#channel or json://host/path."
            )
        for server in service:  # or one that is too long would be refused for ever
            server.overflow_mode = apprise.OverflowMode.TRUNCATE
        found[hash_of(url)[:6]] = partial(send, service)
    return found


def send_in_order(notices: list[Notice], addresses: dict[str, Send]) -> list[Notice]:
    """Send notices to every address, and return those that some address has not received.

    Sending to an address stops at its first failure, so it never gets an alert's end before its
    start.
    """
    notices = list(notices)
    for address, send in addresses.items():
        for position, notice in enumerate(notices):
            if address not in notice.sent_to:
                if not send(notice):
                    logger.info("Could not send the notice for %s", notice.alert.key)
                    break
                notices[position] = replace(notice, sent_to=(*notice.sent_to, address))
    return [notice for notice in notices if addresses.keys() - set(notice.sent_to)]


def wording(notice: Notice) -> tuple[str, str]:
    """Return a notice's title and body. Each line is short, so that a chat shows the last too."""
    alert = notice.alert
    summary = _short(alert.summary, _SUMMARY_LENGTH)
    lines = [
        f"It was: {summary}." if notice.is_resolved else f"{summary}.",
        f"Owner: {_short(alert.owner or 'nobody named')}",
        f"Consumers: {_short(', '.join(alert.consumers) or 'nobody named')}",
        f"Downstream: {_short(', '.join(alert.downstream) or 'nothing')}",
        f"Since: {alert.since:%Y-%m-%d %H:%M} UTC",
    ]
    if not notice.is_resolved:
        lines.append(f"Next: {alert.command}")
    title = f"{'Resolved' if notice.is_resolved else 'Firing'}: {alert.table} ({alert.kind})"
    return title, "\n".join(map(chat_text, lines))


def _short(text: str, length: int = _LIST_LENGTH) -> str:
    return text if len(text) <= length else f"{text[:length]}..."

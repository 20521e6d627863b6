"""The connection to an OpenLineage collector, or to a file that stands in for one."""

import logging
import os
from collections.abc import Iterable
from urllib.parse import urlsplit

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import RunEvent
from openlineage.client.transport import Transport
from openlineage.client.transport.file import FileConfig, FileTransport
from openlineage.client.transport.http import HttpConfig, HttpTransport

_TIMEOUT = 3  # seconds
_INVALID = (400, 413, 422)  # HTTP statuses that sending the same event again cannot change


def send(target: str, events: Iterable[RunEvent]) -> int:
    """Send events to a URL or a file, and count those that were refused as invalid.

    With the target "env", the client configures itself from its own environment variables.
    """
    logging.getLogger("openlineage").setLevel(logging.ERROR)
    client = OpenLineageClient(transport=None if target == "env" else _transport(target))
    refused = 0
    try:
        for event in events:
            try:
                client.emit(event)
            except Exception as error:
                if getattr(getattr(error, "response", None), "status_code", None) not in _INVALID:
                    raise
                refused += 1
    finally:
        client.close(_TIMEOUT)
    return refused


def _transport(target: str) -> Transport:
    if (url := urlsplit(target)).scheme not in ("http", "https"):
        return FileTransport(FileConfig(target, append=True))
    config = {"url": target, "timeout": _TIMEOUT, "retry": {"total": 2}}
    if url.path.rstrip("/"):  # a gateway's prefix, or the whole endpoint
        path = url.path.strip("/")
        config["endpoint"] = f"/{path}" if path.endswith("/lineage") else f"/{path}/api/v1/lineage"
    if key := os.getenv("OPENLINEAGE_API_KEY"):
        config["auth"] = {"type": "api_key", "apiKey": key}
    return HttpTransport(HttpConfig.from_dict(config))

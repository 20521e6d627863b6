"""What differs between S3, Azure Blob Storage and Google Cloud Storage: how to reach them.

obstore, deltalake and Polars share one client library, so one set of options serves all three.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

from lakehouse.errors import UsageError

Options = dict[str, str]

_CONNECTION_STRING = {
    "AccountName": "azure_storage_account_name",
    "AccountKey": "azure_storage_account_key",
    "SharedAccessSignature": "azure_storage_sas_key",
    "BlobEndpoint": "azure_storage_endpoint",
}


class Provider(NamedTuple):
    """One kind of object store, and where its credentials come from."""

    variables: str  # for messages
    options: Callable[[], Options]


def _from_environment(prefix: str, *names: str) -> Options:
    given = {f"{prefix}_{name}".lower(): os.getenv(f"{prefix}_{name}") for name in names}
    return {name: value for name, value in given.items() if value}


def _s3() -> Options:
    keys = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
    return _from_environment("AWS", *keys, "REGION", "ENDPOINT_URL")


def _azure() -> Options:
    names = ("ACCOUNT_NAME", "ACCOUNT_KEY", "SAS_KEY", "ENDPOINT", "USE_EMULATOR")
    options = _azure_connection() | _from_environment("AZURE_STORAGE", *names)
    if not options.keys() & {"azure_storage_account_name", "azure_storage_use_emulator"}:
        raise UsageError(
            "An az:// address names only a container. Set AZURE_STORAGE_ACCOUNT_NAME to its "
            "account, or set AZURE_STORAGE_CONNECTION_STRING to a string with an AccountName."
        )
    return options


def _azure_connection() -> Options:
    """Return the options in Azure's usual connection string, which the client library ignores."""
    parts = os.getenv("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    given = dict(part.strip().partition("=")[::2] for part in parts)
    if given.get("UseDevelopmentStorage") == "true":
        return {"azure_storage_use_emulator": "true"}
    if "AccountName" in given and "EndpointSuffix" in given:
        host = f"{given['AccountName']}.blob.{given['EndpointSuffix']}"
        given.setdefault("BlobEndpoint", f"https://{host}")
    return {option: given[name] for name, option in _CONNECTION_STRING.items() if name in given}


def _google() -> Options:
    names = ("SERVICE_ACCOUNT", "SERVICE_ACCOUNT_KEY", "APPLICATION_CREDENTIALS", "BASE_URL")
    return _from_environment("GOOGLE", *names)


PROVIDERS = {
    "s3": Provider("AWS_*", _s3),
    "az": Provider("AZURE_STORAGE_*", _azure),
    "gs": Provider("GOOGLE_*", _google),
}


def is_plain_http(options: Options) -> bool:
    """Return whether the options name a server without TLS, as an emulator is."""
    endpoints = ("aws_endpoint_url", "azure_storage_endpoint", "google_base_url")
    is_emulator = options.get("azure_storage_use_emulator", "").lower() in ("true", "1")
    return is_emulator or any(options.get(name, "").startswith("http://") for name in endpoints)

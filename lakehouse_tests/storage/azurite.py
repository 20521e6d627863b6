"""Azurite, Microsoft's emulator of Blob Storage, with an account of the tests' own."""

import hmac
import os
import subprocess
import urllib.request
from base64 import b64encode
from contextlib import contextmanager
from urllib.parse import urlencode

from lakehouse_tests.servers import free_port, stopping, wait_for

ACCOUNT, _SECRET = "shop", b"test-secret"


def shared_access_signature():
    """A token that allows everything on the account's blobs."""
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": "2099-01-01T00:00:00Z"}
    fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
    text = "\n".join([ACCOUNT, *fields.values(), ""])
    fields["sig"] = b64encode(hmac.digest(_SECRET, text.encode(), "sha256"))
    return urlencode({name: value for name, value in fields.items() if value})


@contextmanager
def azurite(program, folder):
    """A new server with the container `lakes`, and the variables that reach it."""
    port, key = free_port(), b64encode(_SECRET).decode()
    endpoint = f"http://127.0.0.1:{port}/{ACCOUNT}"
    command = [
        *(program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"),
        *("--disableTelemetry", "--inMemoryPersistence"),
    ]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"}
    container = f"{endpoint}/lakes?restype=container&{shared_access_signature()}"
    create = urllib.request.Request(container, method="PUT")
    with (folder / "azurite.log").open("w") as log:
        options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log}
        with stopping(subprocess.Popen(command, start_new_session=True, **options)):
            wait_for(lambda: urllib.request.urlopen(create), "Azurite", 90)
            yield {
                "AZURE_STORAGE_ENDPOINT": endpoint,
                "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
                "AZURE_STORAGE_ACCOUNT_KEY": key,
            }

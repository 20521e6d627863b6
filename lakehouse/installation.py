"""Where this package was installed from. It is on no index, where its name could be anyone's."""

import json
from importlib.metadata import distribution

from lakehouse.errors import UsageError


def requirement(extra: str = "") -> str:
    origin = json.loads(distribution("lakehouse").read_text("direct_url.json") or "{}")
    url = origin.get("url", "file:///path/to/lakehouse")
    if version_control := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # older versions of pip want a host
        url = f"{version_control['vcs']}+{url}@{version_control['commit_id']}"
    return f"lakehouse{extra and f'[{extra}]'} @ {url}"


def missing_extra(extra: str, purpose: str) -> UsageError:
    return UsageError(f"{purpose} needs the extra '{extra}': pip install \"{requirement(extra)}\"")

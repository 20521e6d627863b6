"""The stable import path of the classes that users' `dagster.yaml` files name."""

from lakehouse.orchestration.compat.instance import BulkInstance, HomeStorage, open_instance

__all__ = ["BulkInstance", "HomeStorage", "open_instance"]

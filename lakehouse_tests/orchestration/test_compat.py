"""Dagster's non-public names are used only in `orchestration/compat`, and are still there."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from lakehouse.orchestration.instance import open_instance
from lakehouse.settings import Settings

PACKAGE = Path(__file__).parents[2] / "lakehouse"
COMPAT = PACKAGE / "orchestration" / "compat"
CORE = "dagster._core"
EVENT_LOG = f"{CORE}.storage.event_log:SqliteEventLogStorage"

# What compat overrides, calls or reads, by its owner. Imports are found by reading the source.
MEMBERS = {
    EVENT_LOG: """
        _base_dir _connect _initdb _initialized_dbs _store_asset_event
        conn_string_for_shard dispose get_asset_tags_to_index has_table index_connection
        path_for_shard run_connection store_asset_check_event store_event
    """,
    f"{CORE}.storage.sql": "check_alembic_revision get_alembic_config",
    f"{CORE}.storage.runs:SqliteRunStorage": "connect",
    f"{CORE}.storage.event_log:SqlEventLogStorageTable.c": """
        id run_id step_key event dagster_event_type timestamp asset_key partition
    """,
    f"{CORE}.storage.event_log.schema:AssetEventTagsTable.c": """
        event_id asset_key key value event_timestamp
    """,
    f"{CORE}.storage.event_log.schema:AssetCheckExecutionsTable.c": """
        asset_key check_name run_id partition execution_status evaluation_event
        evaluation_event_timestamp evaluation_event_storage_id materialization_event_storage_id
    """,
    f"{CORE}.storage.sqlite_storage:DagsterSqliteStorage": "config_type from_config_value",
    f"{CORE}.storage.daemon_cursor:DaemonCursorStorage": "get_cursor_values",
    f"{CORE}.instance.ref:InstanceRef": "config_defaults defs_state_storage from_dir",
    f"{CORE}.definitions.data_version": """
        CODE_VERSION_TAG DATA_VERSION_IS_USER_PROVIDED_TAG DATA_VERSION_TAG
        get_input_data_version_tag get_input_event_pointer_tag
    """,
    f"{CORE}.definitions.asset_checks.asset_check_evaluation": """
        AssetCheckEvaluationTargetMaterializationData
    """,
    f"{CORE}.definitions.assets.job.asset_layer:AssetLayer": "executable_asset_keys get",
    f"{CORE}.definitions.assets.graph.base_asset_graph:BaseAssetNode": "parent_keys",
    f"{CORE}.execution.context.system:StepExecutionContext": "step",
    f"{CORE}.execution.plan.step:ExecutionStep": "handle key",
    "dagster._daemon.types:DaemonStatus": "daemon_type healthy last_heartbeat",
    "dagster._utils.error:SerializableErrorInfo": "cause cls_name message",
    "dagster:AssetCheckSpec": "get_python_identifier",
    "dagster:AssetKey": "to_python_identifier to_string",
    "dagster:DagsterEvent": """
        build_asset_materialization_planned_event event_specific_data step_failure_data
    """,
    "dagster:DagsterInstance": """
        add_run daemon_cursor_storage from_ref get_daemon_statuses get_required_daemon_types
        handle_new_event report_dagster_event report_run_failed
    """,
    "dagster:ExecuteInProcessResult": "get_step_failure_events",
    "dagster:JobDefinition": "asset_layer",
    "dagster:OpExecutionContext": "get_step_execution_context op_handle",
}
ON_POSTGRES = {"_engine", "_token_provider"}  # set only on a connected storage: test_postgres.py
OTHERS = {"_conn_string", "_asdict", "_replace"}  # every recorded run uses the first


def nodes(path):
    return ast.walk(ast.parse(path.read_text()))


def private_imports(path):
    """Return what a file imports from a private part of Dagster, as `module:name` or `module`."""
    found = []
    for node in nodes(path):
        if isinstance(node, ast.ImportFrom):
            found += [f"{node.module}:{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
    return [name for name in found if re.match(r"dagster\w*(\.\w+)*[.:]_", name)]


def exists(name, tmp_path):
    """Return whether a `module:attribute` name resolves, or is a class's declared field."""
    owner, _, member = name.rpartition(".")
    try:
        if owner == EVENT_LOG:  # some of its attributes are set only on an instance
            getattr(resolve_name(owner)(str(tmp_path)), member)
        elif ":" not in owner or member not in getattr(resolve_name(owner), "__annotations__", ()):
            resolve_name(name.replace(":", "."))
    except (ImportError, AttributeError):
        return False
    return True


def used_names():
    imported = {name for path in COMPAT.glob("*.py") for name in private_imports(path)}
    members = {f"{owner}.{name}" for owner, names in MEMBERS.items() for name in names.split()}
    return sorted(imported | members)


@pytest.mark.parametrize("name", used_names())
def test_a_private_dagster_name_has_not_moved(name, tmp_path):
    assert exists(name, tmp_path), f"Dagster no longer has {name}. Update orchestration/compat."


@pytest.mark.parametrize("name", [f"{EVENT_LOG}._gone", f"{CORE}.gone:Name", f"{CORE}.events:Gone"])
def test_a_name_that_moved_is_noticed(name, tmp_path):
    assert not exists(name, tmp_path)


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        (f"{EVENT_LOG}._connect", "self shard"),
        (f"{EVENT_LOG}._event_to_row", "self event"),
        (f"{EVENT_LOG}._initdb", "self engine"),
        (f"{EVENT_LOG}._store_asset_event", "self conn event event_id"),
    ],
)
def test_a_private_method_takes_the_same_arguments(method, parameters):
    found = inspect.signature(resolve_name(method)).parameters.values()
    required = [each.name for each in found if each.default is each.empty]
    assert required == parameters.split(), f"{method} has changed. Update orchestration/compat."


def test_every_private_attribute_that_compat_uses_is_listed():
    everything = [node for path in COMPAT.glob("*.py") for node in nodes(path)]
    attributes = [node for node in everything if isinstance(node, ast.Attribute)]
    ours = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    ours |= {node.name for node in everything if isinstance(node, ast.FunctionDef)}
    private = {node.attr for node in attributes if re.match("_[a-z]", node.attr)}

    assert "_base_dir" in private
    assert private - ours - set(" ".join(MEMBERS.values()).split()) <= ON_POSTGRES | OTHERS


def test_only_compat_imports_from_private_dagster_modules():
    importers = {path for path in PACKAGE.rglob("*.py") if private_imports(path)}

    assert COMPAT / "event_log.py" in importers
    assert [path for path in sorted(importers) if COMPAT not in path.parents] == []


def test_the_recorder_imports_dagsters_daemons_only_if_they_are_asked_for():
    program = """
import sys
from lakehouse.orchestration.compat.startup import import_dagster
import_dagster()
import lakehouse.orchestration.recording
print("dagster._daemon.controller" in sys.modules)
from dagster._daemon import SensorDaemon
import rich
print(SensorDaemon.daemon_type())
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"False", b"SENSOR"]


def test_the_recorder_sets_up_an_instance_as_dagster_does_and_then_needs_no_alembic(tmp_path):
    program = """
import sys
from lakehouse.orchestration.compat.startup import import_dagster
import_dagster()
from lakehouse.orchestration.recording import Recording
from lakehouse.settings import Settings
Recording(Settings(home=sys.argv[1])).bookmark("any")
print("alembic" in sys.modules)
"""
    command = [sys.executable, "-c", program, tmp_path]
    printed = [subprocess.check_output(command, text=True) for _ in range(2)]

    assert printed == ["True\n", "False\n"]
    with open_instance(Settings(home=tmp_path)) as instance:
        for storage in (instance.run_storage, instance.event_log_storage):
            revision, newest = storage.alembic_version()
            assert revision == newest

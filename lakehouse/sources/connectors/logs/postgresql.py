"""PostgreSQL's log, through a logical replication slot. Reading peeks, and does not move it."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from io import BytesIO
from typing import Any
from uuid import uuid4

import psycopg
import pyarrow as pa
from pyarrow import csv

from lakehouse.errors import OutageError, UsageError, one_line
from lakehouse.hashing import hash_of
from lakehouse.quoting import identifier, literal
from lakehouse.sources.connectors.drivers import CONNECTION, without_secrets
from lakehouse.sources.connectors.logs.pgoutput import changes_in
from lakehouse.sources.connectors.logs.server import Change, Definition
from lakehouse.sources.formats.rows import STRING
from lakehouse.storage.records import LogPosition
from lakehouse.tables.logs import Changes
from lakehouse.tables.names import quoted_database_name

_COPY_BYTES = 4 << 20
# A copy and the log both write values by these. A policy must fail a copy, and not shorten it.
_SESSION = """
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres';
    SET extra_float_digits = 3; SET bytea_output = 'hex'; SET client_encoding = 'UTF8';
    SET row_security = off; SET lock_timeout = '5min'; SET statement_timeout = 0;
    SET idle_in_transaction_session_timeout = 0
"""
_OUR_SLOT = "FROM pg_replication_slots WHERE slot_name = %s"
_SERVER = """
    SELECT current_setting('wal_level'), quote_ident(rolname),
        rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r
            WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')),
        current_setting('max_replication_slots')::int
            - (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> %s AND NOT temporary)
    FROM pg_roles WHERE rolname = current_user
"""
_TABLE = """
    SELECT c.oid, c.relkind, c.relreplident, has_table_privilege(c.oid, 'SELECT'),
        p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate,
        (SELECT to_jsonb(t) FROM pg_publication_tables t
            WHERE (t.pubname, t.schemaname, t.tablename) = (p.pubname, n.nspname, c.relname)),
        ARRAY(SELECT attname::text FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
            ORDER BY attnum),
        ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
            WHERE indrelid = c.oid AND attnum = ANY((indkey::int2[])[:indnkeyatts - 1])
                AND CASE c.relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
            ORDER BY attnum),
        concat_ws(' ', c.oid, p.oid, p.xmin,
            ARRAY(SELECT xmin::text FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum),
            ARRAY(SELECT oid FROM pg_publication_rel WHERE (prpubid, prrelid) = (p.oid, c.oid)),
            -- The log has no word of a partition that is attached, dropped or truncated.
            ARRAY(SELECT relfilenode FROM pg_partition_tree(c.oid) JOIN pg_class ON oid = relid
                ORDER BY oid),
            ARRAY(SELECT enumlabel FROM pg_enum JOIN pg_attribute ON atttypid = enumtypid
                WHERE attrelid = c.oid ORDER BY attnum, enumsortorder),
            -- Nor of a replica identity that was another for a while.
            ARRAY(SELECT xmin::text FROM pg_index WHERE indrelid = c.oid AND indisunique
                ORDER BY indexrelid)),
        c.relfilenode::text, -- a table gets a new file when it is unlogged for a while
        EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate),
        c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_publication p ON p.pubname = %s
    WHERE c.oid = to_regclass(%s)
"""


@contextmanager
def open_server(source: str, variable: str, url: str, slot: str) -> Iterator["PostgreSQL"]:
    """Connect for a source. No error shows a secret."""
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # its message would quote the URL
        problem = f"{source}: the URL in {variable} is not well formed."
        raise UsageError(problem, table=source) from None
    options: dict[str, Any] = {**CONNECTION, **given, "autocommit": True}
    try:
        with psycopg.connect(**options) as db:
            db.execute(_SESSION)
            yield PostgreSQL(db, options, slot, source)
    except psycopg.Error as error:
        cause = without_secrets(one_line(error).partition(" LINE ")[0], url, given)
        raise OutageError(source, f"cannot read the log of {variable}: {cause}") from None


class PostgreSQL:
    """A `Server`, whose places are LSNs."""

    def __init__(self, db: Any, options: dict[str, Any], slot: str, source: str) -> None:
        self._db, self._options, self.slot, self._source = db, options, slot, source

    def problems(self, tables: Sequence[Changes]) -> list[str]:
        self._db.execute("SELECT pg_advisory_lock(hashtext(%s))", [self.slot])  # it has one reader
        level, role, may_replicate, free = self._row(_SERVER, self.slot)
        lacks, alter, restart = [], "ALTER SYSTEM SET", "which takes a restart to change"
        if level != "logical":
            lacks.append((f"wal_level is {level}, {restart}", f"{alter} wal_level = logical"))
        if free < 2:  # a copy takes one more
            lacks.append(
                (f"It has too few slots, {restart}", f"{alter} max_replication_slots = 20")
            )
        if not may_replicate:
            lacks.append((f"{role} may not replicate", f"ALTER ROLE {role} REPLICATION"))
        lacks += [each for table in tables for each in self._lacks(table, role)]
        return [f"{what}. Run `{sql};`." if sql else f"{what}." for what, sql in lacks]

    def _lacks(self, table: Changes, role: str) -> Iterator[tuple[str, str]]:
        name, publication = quoted_database_name(table.table), identifier(table.publication)
        if (found := self._table(table)) is None or found[1] not in "rp":
            yield f"The database has no table {table.table}", ""
            return
        _, kind, identity, may_select, has_all, published, columns, key, *rest = found
        *_, is_deferrable, has_heirs = rest
        if is_deferrable and identity != "i":
            problem = f"Two rows of {table.table} may share a key for a while, as it is deferrable"
            yield f"{problem}. Make it again as NOT DEFERRABLE", ""
        if has_heirs:
            problem = f"The log of {table.table} lacks the rows of the tables that inherit from it"
            yield f"{problem}. Declare each of those as a source", ""
        if not may_select:
            yield f"{role} may not read {table.table}", f"GRANT SELECT ON {name} TO {role}"
        if not key:
            yield f"{table.table} has no primary key", f"ALTER TABLE {name} ADD PRIMARY KEY (...)"
        if identity == "n":
            yield f"{table.table} logs no key", f"ALTER TABLE {name} REPLICA IDENTITY DEFAULT"
        alter, by_root = f"ALTER PUBLICATION {publication}", "publish_via_partition_root = true"
        if has_all is None:
            create = f"CREATE PUBLICATION {publication} FOR TABLE {name} WITH ({by_root})"
            yield f"There is no publication {table.publication}", create
        elif not has_all:
            every = "publish = 'insert, update, delete, truncate'"
            yield f"{table.publication} leaves out some kinds of change", f"{alter} SET ({every})"
        elif not published:
            also = f"; {alter} SET ({by_root})" if kind == "p" else ""
            yield f"{table.publication} lacks {table.table}", f"{alter} ADD TABLE {name}{also}"
        elif published.get("rowfilter") or not {*published.get("attnames", columns)} >= {*columns}:
            again = f"{alter} DROP TABLE {name}; {alter} ADD TABLE {name}"
            yield f"{table.publication} has only part of {table.table}", again

    def define(self, table: Changes) -> Definition:
        if (found := self._table(table)) is None:
            raise OutageError(self._source, f"the table {table.table} has just gone.")
        oid, *_, columns, key, version, storage, _, _ = found
        return Definition(oid, tuple(columns), tuple(key), hash_of(version, key), storage)

    def end(self) -> int:
        return int(self._row("SELECT pg_current_wal_flush_lsn() - '0/0'")[0])

    def now(self) -> int:
        return int(self._row("SELECT extract(epoch FROM now()) * 1000000")[0])

    def origin(self, at: int) -> str:
        return str(self._row("SELECT system_identifier FROM pg_control_system()")[0])

    def gap(self, position: LogPosition) -> str:
        at, slot, name = position.offsets.get("", 0), self._slot(), self.slot
        if position.origin != self.origin(at) or at > self.end():
            return "the database is not the one that was read, or was restored to an earlier time"
        if slot is None or slot[1] is None:
            return f"the replication slot {name} has been {'invalidated' if slot else 'dropped'}"
        return f"the replication slot {name} has been moved past the lake" if slot[0] > at else ""

    def keep_log(self) -> None:
        if (slot := self._slot()) is None or slot[1] is None:
            self.drop_slot()
            self._row("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", self.slot)

    def drop_slot(self) -> bool:
        drop = f"SELECT pg_drop_replication_slot(slot_name) {_OUR_SLOT}"
        return self._row(drop, self.slot) is not None

    def held_bytes(self) -> int | None:
        slot = self._slot()
        if slot is None:
            return None
        return 0 if slot[1] is None else max(0, self.end() - int(slot[1]))

    def changes(
        self, start: int, end: int, tables: Mapping[Changes, Definition], limit: int | None
    ) -> Iterator[Change]:
        names = ",".join(sorted({identifier(table.publication) for table in tables}))
        peek = f"""
            COPY (SELECT data FROM pg_logical_slot_peek_binary_changes(
                {literal(self.slot)}, '0/0'::pg_lsn + {end}::numeric, {limit or "NULL"},
                'proto_version', '1', 'publication_names', {literal(names)}
            )) TO STDOUT (FORMAT binary)
        """
        with self._db.cursor().copy(peek) as rows:
            rows.set_types(["bytea"])
            messages = (message for (message,) in rows.rows())
            yield from (change for change in changes_in(messages) if start <= change.at < end)

    @contextmanager
    def snapshot(self, tables: Set[Changes]) -> Iterator[int]:
        """Use a slot that lasts as long as its connection, since only a new one has a snapshot."""
        with psycopg.connect(**self._options, replication="database") as own:
            name = f"lakehouse_copy_{uuid4().hex}"
            create = f"CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
            made: Any = psycopg.ClientCursor(own).execute(create).fetchone()
            with self._db.transaction():
                self._db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                self._db.execute(f"SET TRANSACTION SNAPSHOT {literal(made[2])}")
                yield int(self._row("SELECT %s::pg_lsn - '0/0'", made[1])[0])

    def copy(self, table: Changes, definition: Definition) -> Iterator[pa.Table]:
        name, columns = quoted_database_name(table.table), definition.columns
        self._db.execute(f"LOCK TABLE {name} IN ACCESS SHARE MODE")
        same = "SELECT relkind = 'p', coalesce(pg_relation_filenode(oid), 0) = relfilenode"
        has_parts, is_same = self._row(f"{same} FROM pg_class WHERE oid = %s", definition.id)
        if not is_same:  # a snapshot sees no rows in a table that was rewritten since
            raise OutageError(self._source, f"{table.table} was rewritten as it was copied.")
        only = "" if has_parts else "ONLY"
        select = f"SELECT {', '.join(map(identifier, columns))} FROM {only} {name}"
        text = bytearray()
        with self._db.cursor().copy(f"COPY ({select}) TO STDOUT (FORMAT csv)") as rows:
            for row in rows:
                text += row
                if len(text) >= _COPY_BYTES:
                    yield _parsed(text, columns)
                    text = bytearray()
        yield from [_parsed(text, columns)] if text else []

    def release(self, at: int) -> None:
        (is_free,) = self._row("SELECT pg_try_advisory_lock(hashtext(%s))", self.slot)
        if is_free:  # else the build that is reading it will move it
            place = f"'0/0'::pg_lsn + {at}::numeric"
            advance = f"SELECT pg_replication_slot_advance(slot_name, {place})"
            self._row(f"{advance} {_OUR_SLOT} AND confirmed_flush_lsn < {place}", self.slot)

    def _slot(self) -> Any:
        """Return where the slot has been confirmed to, and from where it keeps the log."""
        kept = "CASE WHEN wal_status <> 'lost' THEN restart_lsn - '0/0' END"
        return self._row(f"SELECT confirmed_flush_lsn - '0/0', {kept} {_OUR_SLOT}", self.slot)

    def _table(self, table: Changes) -> Any:
        return self._row(_TABLE, table.publication, quoted_database_name(table.table))

    def _row(self, sql: str, *values: object) -> Any:
        return self._db.execute(sql, values or None).fetchone()


def _parsed(text: bytearray, columns: tuple[str, ...]) -> pa.Table:
    """Parse what COPY wrote, in which only an empty value with no quotes is null."""
    return csv.read_csv(
        BytesIO(b"\n" + text),  # or a byte order mark at the start of a value would be dropped
        csv.ReadOptions(
            column_names=columns, skip_rows=1, block_size=len(text) + 2, use_threads=False
        ),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(
            column_types=dict.fromkeys(columns, STRING),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )

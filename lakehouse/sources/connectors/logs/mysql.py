"""The row binlog of MariaDB or MySQL. A place in it is a file's number and an offset, as one."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pymysql
from pymysql.constants import ER
from pymysql.cursors import SSCursor
from pymysqlreplication import BinLogStreamReader, event, row_event

from lakehouse.errors import OutageError, UsageError, one_line
from lakehouse.hashing import hash_of
from lakehouse.sources.chunk import DELETE, INSERT, TRUNCATE, UPDATE
from lakehouse.sources.connectors.drivers import without_secrets
from lakehouse.sources.connectors.logs.mysql_values import (
    Writer,
    is_decoded,
    is_misread,
    selected,
    writer_for,
)
from lakehouse.sources.connectors.logs.server import ALTERED, Change, Definition
from lakehouse.sources.formats.rows import STRING
from lakehouse.storage.records import LogPosition
from lakehouse.tables.logs import Changes
from lakehouse.tables.names import database_name_parts

_FILE = 2**40  # places in one file
_COPY_ROWS, _COPY_BYTES = 1_000, 4 << 20
_TLS = ("ssl_ca", "ssl_cert", "ssl_key", "ssl_verify_cert", "ssl_verify_identity")
_NEEDED = {  # a setting that the server lacks does not matter
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_metadata": "FULL",
    "binlog_row_value_options": "",
    "log_bin_compress": "OFF",
    "binlog_transaction_compression": "OFF",
}
_OPS = {
    row_event.WriteRowsEvent: INSERT,
    row_event.UpdateRowsEvent: UPDATE,
    row_event.DeleteRowsEvent: DELETE,
}
_HARMLESS = re.compile(r"(?is)\s*(begin|commit|savepoint|grant|revoke|analyze|optimize|flush|#)")
_CASCADES = re.compile(r"ON (DELETE|UPDATE) (CASCADE|SET)")
_COMMENT = re.compile(r"(?s)/\*[^!].*?\*/")


@contextmanager
def open_server(source: str, variable: str, url: str) -> Iterator["MySQL"]:
    """Connect for a source. No error shows a secret."""
    try:
        parts = urlsplit(url)
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        login = {"user": unquote(parts.username or ""), "password": unquote(parts.password or "")}
        place = {"host": parts.hostname, "port": parts.port or 3306, "database": parts.path[1:]}
        if not (parts.hostname and options.keys() <= {*_TLS}):
            raise ValueError
    except ValueError:
        problem = f"the URL in {variable} is not well formed. Its options are {', '.join(_TLS)}."
        raise UsageError(f"{source}: {problem}", table=source) from None
    options |= login | place | {"charset": "utf8mb4", "connect_timeout": 15, "read_timeout": 3600}
    try:
        with pymysql.connect(**options, autocommit=True) as db:
            yield MySQL(db, options, source)
    except pymysql.Error as error:
        cause = without_secrets(one_line(error), url, login)
        raise OutageError(source, f"cannot read the log of {variable}: {cause}") from None


class MySQL:
    """A `Server`. It keeps its binlog for a set time, whoever reads it."""

    def __init__(self, db: Any, options: dict[str, Any], source: str) -> None:
        self._db, self._options, self._source = db, options, source
        self._is_mariadb = "mariadb" in db.get_server_info().lower()
        self._kinds: dict[object, dict[str, tuple[str, Writer]]] = {}  # by table, then column
        self._rows("SET time_zone = '+00:00', net_write_timeout = 3600, lock_wait_timeout = 300")

    def problems(self, tables: Sequence[Changes]) -> list[str]:
        settings = dict(self._rows("SHOW GLOBAL VARIABLES LIKE '%bin%'"))
        ((account,),) = self._rows("SELECT current_user()")
        who = "'{}'@'{}'".format(*account.rsplit("@", 1))
        found = [
            f"{name} is {settings[name]}. Run `SET GLOBAL {name} = '{value}';`, and keep it so."
            for name, value in _NEEDED.items()
            if settings.get(name, value) != value
        ]
        if settings["log_bin"] != "ON":
            found.append("The binlog is off. Start the server with --log-bin.")
        grants = " ".join(text for (text,) in self._rows("SHOW GRANTS") if " ON *.* " in text)
        for names in ("REPLICATION SLAVE|REPLICATION REPLICA", "REPLICATION CLIENT|BINLOG MONITOR"):
            if not re.search(f"ALL PRIVILEGES|{names}", grants):
                name = names.partition("|")[0]
                found.append(f"{account} lacks {name}. Run `GRANT {name} ON *.* TO {who};`.")
        filters = ("", "") if found else self._status()[2:4]
        return found + [problem for t in tables for problem in self._lacks(t, who, *filters)]

    def _lacks(self, table: Changes, who: str, logged: str, unlogged: str) -> Iterator[str]:
        if table.publication != Changes.publication:
            yield f"Only PostgreSQL has publications. Take publication= away from {table.table}."
        schema, own = self._id(table)
        name = _quoted(schema, own)
        where = "WHERE table_schema = %s AND table_name = %s"
        kinds = f"SELECT engine, table_type FROM information_schema.tables {where}"
        engine = self._rows(kinds, schema, own)
        if not (engine and self._may_read(name)):
            grant = f"GRANT SELECT ON {name} TO {who}"
            yield f"{who} cannot read {schema}.{own}. If it is there, run `{grant};`."
            return
        if engine[0][0] != "InnoDB":
            yield f"{table.table} has no transactions. Run `ALTER TABLE {name} ENGINE = InnoDB;`."
        elif engine[0][1] == "SYSTEM VERSIONED":
            drop = f"ALTER TABLE {name} DROP SYSTEM VERSIONING"
            yield f"The binlog mixes {table.table} with its history. `{drop}` deletes that history."
        elif not self.define(table).key:
            add = f"ALTER TABLE {name} ADD PRIMARY KEY (...)"
            yield f"{table.table} has no primary key. Run `{add};`."
        if _CASCADES.search(self._rows(f"SHOW CREATE TABLE {name}")[0][1]):
            yield f"The binlog lacks what a foreign key of {table.table} cascades. Use a trigger."
        if schema in unlogged.split(",") or (logged and schema not in logged.split(",")):
            yield f"The binlog leaves out {schema}. Change binlog-do-db or binlog-ignore-db."

    def _may_read(self, table: str) -> bool:
        try:
            self._rows(f"SELECT * FROM {table} LIMIT 0")
        except pymysql.OperationalError as error:
            if error.args[0] in (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR):
                return False
            raise
        return True

    def define(self, table: Changes) -> Definition:
        id_ = self._id(table)
        found = self._rows(
            "SELECT column_name, data_type, character_octet_length, column_type, extra, "
            "character_set_name FROM information_schema.columns "
            "WHERE table_schema = %s AND table_name = %s ORDER BY ordinal_position",
            *id_,
        )
        writers = (
            (n, kind, writer_for(kind, size))
            for n, kind, size, whole_type, extra, charset in found
            if "VIRTUAL" not in extra and is_decoded(whole_type, charset)
        )
        self._kinds[id_] = kinds = {name: (kind, write) for name, kind, write in writers if write}
        key = tuple(
            row[4] for row in self._rows(f"SHOW KEYS FROM {_quoted(*id_)}") if row[2] == "PRIMARY"
        )
        if not kinds.keys() >= {*key}:  # a key that the binlog cannot give is no key
            key = ()
        return Definition(id_, tuple(kinds), key, hash_of(id_, [row[:4] for row in found], key))

    def end(self) -> int:
        return _place(*self._status()[:2])

    def now(self) -> int:
        return int(self._rows("SELECT unix_timestamp(now(6)) * 1000000")[0][0])

    def origin(self, at: int) -> str:
        """Return the server's id and the time at which the place's file was begun."""
        with closing(self._stream(at - at % _FILE + 4, [event.FormatDescriptionEvent])) as stream:
            first = stream.fetchone()
        return f"{first.packet.server_id} {first.timestamp}"

    def gap(self, position: LogPosition) -> str:
        at = position.offsets.get("", 0)
        if at // _FILE not in self._files():
            return f"binlog file {at // _FILE} has been purged"
        is_same = at <= self.end() and position.origin == self.origin(at)
        return "" if is_same else "the binlog is not the one that was read"

    def keep_log(self) -> None:
        return None

    def drop_slot(self) -> bool:
        return False

    def held_bytes(self) -> None:
        return None

    def release(self, at: int) -> None:
        return None

    def changes(
        self, start: int, end: int, tables: Mapping[Changes, Definition], limit: int | None
    ) -> Iterator[Change]:
        ids: set[Any] = {definition.id for definition in tables.values()}
        kinds = [*_OPS, event.QueryEvent, event.XidEvent]
        transaction, count = start, 0
        with closing(self._stream(start, kinds, only_tables=[name for _, name in ids])) as stream:
            for each in stream:
                if (at := _place(stream.log_file, stream.log_pos) - 1) >= end:
                    return
                time = each.timestamp * 10**6
                if op := _OPS.get(type(each)):
                    id_ = each.schema, each.table
                    found = self._changed_rows(each, op) if id_ in ids else []
                    yield from (Change(id_, at, transaction, time, *change) for change in found)
                    count += len(found)
                    continue
                if isinstance(each, event.QueryEvent):
                    yield from (Change(id_, at, at, time, op) for id_, op in _effects(each, ids))
                if limit and count >= limit:
                    return
                if isinstance(each, event.XidEvent):
                    transaction = at
            if _place(stream.log_file, stream.log_pos) < end:
                raise OutageError(self._source, "the server stopped sending its binlog.")

    def _changed_rows(self, found: Any, op: str) -> list[tuple[Any, ...]]:
        """Return the rest of each change. An event that lacks names or values only says ALTERED."""
        kinds = self._kinds[found.schema, found.table]
        names = [each.name for each in found.columns]
        # A bitmap has a bit for each column that was sent. With all set, adding one clears them.
        images = ("columns_present_bitmap", "columns_present_bitmap2")
        sent = (
            int.from_bytes(getattr(found, n), "little") + 1 for n in images if hasattr(found, n)
        )
        if not all(names) or any(bits % 2 ** len(names) for bits in sent):
            return [(ALTERED,)]
        columns = tuple(name for name in names if name in kinds)

        def texts(row: Mapping[str, Any] | None) -> list[str | None] | None:
            if row is None:
                return None
            if any(map(is_misread, row.values())):
                raise ValueError
            return [None if (value := row[n]) is None else kinds[n][1](value) for n in columns]

        before = {DELETE: "values", UPDATE: "before_values"}.get(op)
        after = {INSERT: "values", UPDATE: "after_values"}.get(op)
        try:
            return [(op, columns, texts(r.get(before)), texts(r.get(after))) for r in found.rows]
        except (TypeError, ValueError, AttributeError, LookupError):  # as with older types
            return [(ALTERED,)]

    @contextmanager
    def snapshot(self, tables: Set[Changes]) -> Iterator[int]:
        """MariaDB knows a snapshot's place. MySQL must hold the tables still while one is begun."""
        with pymysql.connect(**self._options) as other, other.cursor() as locks:
            if not self._is_mariadb:
                locks.execute("SET lock_wait_timeout = 60")
                names = sorted({_quoted(*self._id(table)) for table in tables})
                locks.execute(f"LOCK TABLES {', '.join(f'{name} READ' for name in names)}")
            self._rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self._rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            status = {n.lower(): v for n, v in self._rows("SHOW STATUS LIKE 'binlog_snapshot_%'")}
            own = [status.get(f"binlog_snapshot_{part}") for part in ("file", "position")]
            at = _place(*own) if self._is_mariadb else self.end()
        yield at
        self._rows("COMMIT")

    def copy(self, table: Changes, definition: Definition) -> Iterator[pa.Table]:
        kinds = self._kinds[definition.id]
        columns = ", ".join(selected(_quoted(name), kind) for name, (kind, _) in kinds.items())
        with self._db.cursor(SSCursor) as rows:
            rows.execute(f"SELECT {columns} FROM {_quoted(*self._id(table))}")
            count = _COPY_ROWS // 10
            while found := rows.fetchmany(count):
                pairs = zip(kinds.values(), zip(*found, strict=True), strict=True)
                texts = (
                    [None if v is None else write(v) for v in own] for (_, write), own in pairs
                )
                yield (part := pa.table([pa.array(each, STRING) for each in texts], list(kinds)))
                count = max(1, min(10 * _COPY_ROWS, _COPY_BYTES * len(found) // part.nbytes))

    def _stream(self, at: int, kinds: list[Any], **filters: Any) -> Any:
        return BinLogStreamReader(
            dict(self._options),
            server_id=random.randrange(2**24, 2**31),  # the server ends another that has the same
            log_file=self._files()[at // _FILE],
            log_pos=at % _FILE,
            resume_stream=True,
            only_events=kinds,
            enable_logging=False,
            **filters,
        )

    def _files(self) -> dict[int, str]:
        return {_place(name, 0) // _FILE: name for name, *_ in self._rows("SHOW BINARY LOGS")}

    def _status(self) -> Any:
        try:
            return self._rows("SHOW MASTER STATUS")[0]
        except pymysql.ProgrammingError:  # as in MySQL from 8.4
            return self._rows("SHOW BINARY LOG STATUS")[0]

    def _id(self, table: Changes) -> tuple[str, str]:
        """Return a table's schema and name."""
        *schema, name = database_name_parts(table.table)
        return ".".join(schema) or self._options["database"], name

    def _rows(self, sql: str, *values: object) -> Any:
        with self._db.cursor() as cursor:
            cursor.execute(sql, values or None)
            return cursor.fetchall()


def _effects(statement: Any, ids: Set[tuple[str, str]]) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield what a statement may have done to each table. Any that it names is altered."""
    sql = _COMMENT.sub(" ", statement.query).strip()
    default = statement.schema.decode()
    if _HARMLESS.match(sql):
        return
    truncated = re.fullmatch(
        r"(?is)truncate\s+(?:table\s+)?(?:(\w+)\.)?(\w+)", sql.replace("`", "")
    )
    undoes = re.match(r"(?i)(xa\s+)?rollback", sql)  # rows that the log has already
    for schema, name in ids:
        if truncated and (truncated[1] or default, truncated[2]) == (schema, name):
            yield (schema, name), TRUNCATE
        elif undoes or re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", sql):
            yield (schema, name), ALTERED


def _place(file: Any, offset: Any) -> int:
    return int(file.rpartition(".")[2]) * _FILE + int(offset)


def _quoted(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)

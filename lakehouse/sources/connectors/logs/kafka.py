"""Reading a topic from the offsets that the lake has, up to the ends that it has now."""

import json
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
import polars as pl
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from lakehouse.errors import OutageError
from lakehouse.sources.chunk import KEY, ORDER, SCHEMA, TIME, VALUE
from lakehouse.sources.connectors.base import Connector, Poll, State
from lakehouse.sources.connectors.logs.kafka_client import Client, connected
from lakehouse.sources.connectors.logs.positions import position_of, record_progress
from lakehouse.sources.connectors.logs.schemas import Schemas
from lakehouse.sources.connectors.logs.writer import LogWriter
from lakehouse.sources.formats.log_file import SCHEMAS
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import LogPosition
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.logs import Kafka
from lakehouse.tables.source import Source

Ranges = Mapping[int, tuple[int, int]]  # by partition: its first offset, and the one after its last

_STALLED = 30  # seconds with no message, though there are more
_BATCH_BYTES, _MOST_MESSAGES = 4 << 20, 20_000
_LATEST_MS = 2**47  # the year 6429. A later time is no time


class KafkaConnector(Connector):
    """Delivers committed messages, each once. The offsets are those in the last delivery."""

    def __init__(self, source: Source, kafka: Kafka) -> None:
        super().__init__(source, kafka.topic)
        self._kafka = kafka
        self._connected = partial(connected, source.name, kafka)

    def probe(self) -> str:
        Schemas(self.source, self._kafka).probe()
        with self._connected() as client:
            return f"{self.location} has {len(client.describe()[1])} partitions"

    def version(self) -> object:
        with suppress(OutageError), self._connected() as client:
            return str(client.describe())
        return None

    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        return self._poll(state, store, calendar)

    def resync(self, state: State, store: ObjectStore, calendar: Calendar) -> Poll:
        return self._poll(state, store, calendar, accepts_gap=True)

    def peek(self, state: State, store: ObjectStore, calendar: Calendar) -> Poll:
        return self._poll(state, store, calendar, peeks=True)

    def _poll(
        self,
        state: State,
        store: ObjectStore,
        calendar: Calendar,
        *,
        accepts_gap: bool = False,
        peeks: bool = False,
    ) -> Poll:
        known = position_of(state, store)
        times = dict(known.times) if known else {}
        writer = LogWriter(state, store, calendar)
        schemas = Schemas(self.source, self._kafka)
        try:
            with self._connected() as client:
                id_, ranges = client.describe()
                origin = _origin(self.location, id_, known)
                unread, lost = _unread(known, origin, ranges)
                if lost and not accepts_gap:
                    fix = f"To accept that and go on, run `lakehouse resync {self.source.name}`."
                    raise OutageError(self.source.name, f"{lost}. {fix}")
                if known and known.origin != origin:  # all of the new topic comes after the old
                    times = dict.fromkeys(map(str, ranges), max(times.values(), default=0))
                with closing(_batches(client, unread, self.source.name)) as batches:
                    for messages in batches:
                        self._add(_in_order(_frame(messages, unread), times), schemas, writer)
                        if peeks and writer.rows:
                            break
        except OutageError as error:
            return Poll(outages=[error])
        if lost:  # so that a release has the new position, even with no message
            self._add(_in_order(_frame([], unread), times), schemas, writer, even_if_empty=True)
        position = LogPosition(origin, {str(n): end for n, (_, end) in ranges.items()}, times)
        deliveries = writer.deliveries(position)
        notes = [f"{lost}. That is accepted."] if lost else []
        acknowledge = partial(self._acknowledge, [*state, *deliveries], store, position)
        return Poll(deliveries, notes, lag=writer.lag(), acknowledge=acknowledge)

    def _add(
        self, rows: pl.DataFrame, schemas: Schemas, writer: LogWriter, even_if_empty: bool = False
    ) -> None:
        if rows.height or even_if_empty:
            rows = rows.with_columns(schemas.ids_of(rows[VALUE]).alias(SCHEMA))
            writer.metadata = {SCHEMAS: msgspec.json.encode(schemas.found)}
            writer.add(rows.to_arrow(), rows.select(pl.min(TIME).dt.epoch("us")).item())

    def _acknowledge(self, state: State, store: ObjectStore, position: LogPosition) -> None:
        if state:
            record_progress(state, store, position)
            with self._connected() as client:
                client.commit(position.offsets)


def _origin(topic: str, id_: str, known: LogPosition | None) -> str:
    """Return what tells a topic from an earlier one. Two ids differ only if both are known."""
    if known:
        old_topic, _, old_id = known.origin.partition(" ")
        if old_topic == topic and not (id_ and old_id):
            return known.origin
    return f"{topic} {id_}"


def _unread(known: LogPosition | None, origin: str, ranges: Ranges) -> tuple[Ranges, str]:
    """Return what is left to read, and say what is lost, if anything."""
    if known is None:
        return ranges, ""
    if known.origin != origin:
        last = ", ".join(f"{at:,} in partition {n}" for n, at in known.offsets.items())
        replaced = f"the topic {known.origin.partition(' ')[0]} was made again or replaced"
        return ranges, f"{replaced}, so all that it had from offset {last} is lost"
    unread, lost = {}, []
    for n, (low, high) in ranges.items():
        at = known.offsets.get(str(n), 0)
        unread[n] = min(max(at, low), high), high
        if at < low:
            gone = f"offsets {at:,} to {low - 1:,} of partition {n}"
            lost.append(f"{gone} were deleted before they were read")
        elif at > high:
            cut = f"partition {n} was cut back to offset {high:,}"
            lost.append(f"{cut}, and had been read to {at:,}")
    return unread, "; ".join(lost)


def _batches(client: Client, unread: Ranges, source: str) -> Generator[list[Message], None, None]:
    """Yield messages until each partition is past its end. Some may lie beyond that."""
    consumer = client.consumer
    count = 100  # messages to ask for, until their size is known
    deadline = time.monotonic() + _STALLED
    left = {n: end for n, (start, end) in unread.items() if start < end}
    consumer.assign([TopicPartition(client.topic, n, unread[n][0]) for n in left])
    try:
        while left:
            found = consumer.consume(count, 0.01)
            events = [each for each in found if each.error()]
            reached = [(each.partition(), each.offset()) for each in events if _is_end(each)]
            asked = [TopicPartition(client.topic, n) for n in left]
            reached += [(each.partition, each.offset) for each in consumer.position(asked)]
            messages = [each for each in found if not each.error()] if events else found
            if messages:
                yield messages
                width = 1 + sum(map(len, messages)) // len(messages)
                count = max(1, min(_BATCH_BYTES // width, _MOST_MESSAGES, 4 * count))
                deadline = time.monotonic() + _STALLED
            for n in {n for n, at in reached if n in left and (at or 0) >= left[n]}:
                consumer.incremental_unassign([TopicPartition(client.topic, n)])
                del left[n]
            if time.monotonic() > deadline:
                raise OutageError(source, f"partition {min(left)} of {client.topic} has stalled.")
    finally:
        consumer.unassign()


def _is_end(event: Any) -> bool:
    """Return True for the end of a partition. Raises KafkaException for an error that lasts."""
    error = event.error()
    if error.code() != KafkaError._PARTITION_EOF and not error.retriable():
        raise KafkaException(error)
    return bool(error.code() == KafkaError._PARTITION_EOF)


def _frame(messages: Sequence[Message], unread: Ranges) -> pl.DataFrame:
    """Return the messages that lie in the ranges."""
    headers = list(map(Message.headers, messages))
    milliseconds = pl.Series([each[1] for each in map(Message.timestamp, messages)], dtype=pl.Int64)
    rows = pl.DataFrame(
        [
            pl.Series("_topic_partition", list(map(Message.partition, messages)), pl.Int32),
            pl.Series("_offset", list(map(Message.offset, messages)), pl.Int64),
            pl.Series(KEY, list(map(Message.key, messages)), pl.Binary),
            pl.Series(
                "_headers", list(map(_as_json, headers)) if any(headers) else headers, pl.String
            ),
            pl.Series(VALUE, list(map(Message.value, messages)), pl.Binary),
            milliseconds.alias(TIME),
        ]
    )
    ends = {n: end for n, (_, end) in unread.items()}
    moment = pl.when(pl.col(TIME).is_between(0, _LATEST_MS)).then(pl.col(TIME) * 1000)
    return rows.filter(
        pl.col("_offset") < pl.col("_topic_partition").replace_strict(ends, return_dtype=pl.Int64)
    ).with_columns(moment.cast(pl.Datetime("us", "UTC")))


def _in_order(rows: pl.DataFrame, times: dict[str, int]) -> pl.DataFrame:
    """Add each message's order: the latest time so far in its partition, which `times` keeps.

    So offsets decide within a partition, and times between them, as when a key moves to a new one.
    """
    partition = pl.col("_topic_partition")
    before = partition.cast(pl.String).replace_strict(times, default=0, return_dtype=pl.Int64)
    latest = pl.max_horizontal(pl.col(TIME).dt.epoch("us"), before).cum_max().over(partition)
    rows = rows.with_columns(latest.alias(ORDER))
    times |= {str(n): at for n, at in rows.group_by(partition).agg(pl.max(ORDER)).rows()}
    return rows


def _as_json(headers: Any) -> str | None:
    pairs = [(k, v if v is None else v.decode(errors="backslashreplace")) for k, v in headers or ()]
    return json.dumps(pairs, ensure_ascii=False) if pairs else None

"""The connection to Kafka. Its settings come from the environment, and no error shows one."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from lakehouse.errors import OutageError, UsageError
from lakehouse.tables.logs import Kafka

SECONDS = 8  # that a broker has to answer

# Reading exactly once rests on these, so the environment cannot change them.
_FIXED = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "allow.auto.create.topics": "false",
}
_DEFAULTS = {
    "enable.metrics.push": "false",
    "fetch.wait.max.ms": "10",  # a fetch that waits holds up the next poll's questions
    "fetch.queue.backoff.ms": "5",
    "queued.max.messages.kbytes": "32768",
    "fetch.max.bytes": str(16 << 20),
    "reconnect.backoff.max.ms": "1000",
}
_SILENT = logging.getLogger("lakehouse.librdkafka")
_SILENT.disabled = True

_clients: dict[object, "Client"] = {}  # kept, since a watcher polls many times a second
_lock = Lock()


class Client:
    """One source's consumer, which joins no group, and its way to ask about the topic."""

    def __init__(self, topic: str, settings: Mapping[str, str]) -> None:
        self.topic, self._group = topic, settings["group.id"]
        self.last_error = ""  # says more than a time-out does
        own: dict[str, Any] = {"logger": _SILENT, "error_cb": self._note}
        self.consumer = Consumer({**settings, **own})
        self._admin = AdminClient({**settings, **own})
        self._committed: Mapping[str, int] = {}

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error.str()

    def describe(self) -> tuple[str, dict[int, tuple[int, int]]]:
        """Return the topic's id, and each partition's first offset and its committed end.

        The id is empty where a cluster has none to give: before Kafka 2.8, and in some imitations.
        """
        try:
            cluster = self.consumer.list_topics(self.topic, SECONDS)
            if error := (topic := cluster.topics[self.topic]).error:
                raise KafkaException(error)
            id_ = self._topic_id() if cluster.controller_id in cluster.brokers else ""
        finally:
            self._admin.poll(0)  # so that each reports its errors
            self.consumer.poll(0)
        return id_, {number: self._range(number) for number in sorted(topic.partitions)}

    def _topic_id(self) -> str:
        asked = self._admin.describe_topics(TopicCollection([self.topic]), request_timeout=SECONDS)
        id_ = asked[self.topic].result().topic_id
        return str(id_) if id_.get_least_significant_bits() else ""

    def _range(self, partition: int) -> tuple[int, int]:
        asked = TopicPartition(self.topic, partition)
        low, high = self.consumer.get_watermark_offsets(asked, SECONDS)
        return low, high

    def commit(self, offsets: Mapping[str, int]) -> None:
        """Tell the consumer group, for the tools that show lag. Nothing reads it back."""
        if offsets != self._committed:
            partitions = [TopicPartition(self.topic, int(n), at) for n, at in offsets.items()]
            group = ConsumerGroupTopicPartitions(self._group, partitions)
            asked = self._admin.alter_consumer_group_offsets([group], request_timeout=SECONDS)
            asked[self._group].result()
            self._committed = offsets


@contextmanager
def connected(source: str, kafka: Kafka) -> Iterator[Client]:
    """Provide a client. Raises OutageError for whatever goes wrong with the cluster meanwhile."""
    given = _from_environment(source, kafka.servers_env)
    settings = {**_DEFAULTS, "group.id": f"lakehouse.{source}", **given, **_FIXED}
    key = kafka.topic, tuple(settings.items())
    with _lock:
        client = _clients.pop(key, None)
    try:
        client = client or Client(kafka.topic, settings)
        yield client
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            problem = f"the cluster in {kafka.servers_env} has no topic {kafka.topic}."
            raise OutageError(source, problem) from None
        cause = _without((client and client.last_error) or error.str(), given)
        if client is None:
            problem = f"{source}: a setting under {kafka.servers_env} is not valid: {cause}"
            raise UsageError(problem, table=source) from None
        raise OutageError(source, f"cannot read from {kafka.servers_env}: {cause}") from None
    with _lock:  # only after it has worked, since it may remember a topic that has gone
        _clients[key] = client


def _from_environment(source: str, variable: str) -> dict[str, str]:
    if not (servers := os.getenv(variable)):
        raise UsageError(
            f"{source}: set {variable} to Kafka's servers, as host:port.", table=source
        )
    prefix = f"{variable}__"
    own = sorted(name for name in os.environ if name.startswith(prefix))
    found = {n.removeprefix(prefix).lower().replace("_", "."): os.environ[n] for n in own}
    for name in found.keys() & _FIXED.keys():
        if found[name] != _FIXED[name]:
            problem = f"{source}: {name} must be {_FIXED[name]}. Unset it under {variable}."
            raise UsageError(problem, table=source)
    return {**found, "bootstrap.servers": servers}


def _without(message: str, settings: Mapping[str, str]) -> str:
    """Mask each setting's value in a message."""
    values = {part for value in settings.values() for part in (value, *value.split(","))}
    for value in sorted((each for each in values if len(each) > 2), key=len, reverse=True):
        message = message.replace(value, "***")
    return message

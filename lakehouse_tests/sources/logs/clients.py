"""The other ends of a log: a topic's producer, and a database's writer."""

import json
from contextlib import closing, contextmanager
from uuid import uuid4

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

import lakehouse as lh
from lakehouse.quoting import identifier
from lakehouse_tests.lakes import schema
from lakehouse_tests.servers import wait_for
from lakehouse_tests.sources.logs.servers import PostgreSQL


class Topic:
    def __init__(self, name, producer, admin=None):
        self.name, self.producer, self.admin = name, producer, admin

    @classmethod
    def create(cls, address, name=None, partitions=2, **config):
        settings = {"bootstrap.servers": address, "log_level": 0, "enable.metrics.push": False}
        admin, name = AdminClient(settings), name or f"t{uuid4().hex}"
        admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
        wait_for(lambda: admin.list_topics(name, 10).topics[name].partitions, "the topic")
        return cls(name, Producer({**settings, "enable.idempotence": True}), admin)

    def send(self, *values, **options):
        """A dict goes as JSON, under its id as the key unless one is given."""
        for value in values:
            own = {"key": str(value.get("id"))} if isinstance(value, dict) else {}
            encoded = json.dumps(value) if isinstance(value, dict) else value
            self.producer.produce(self.name, encoded, **own | options)
        assert self.producer.flush(30) == 0

    def source(self, columns, name="bronze.events", format=None, **options):
        kafka = lh.Kafka(servers_env="KAFKA", topic=self.name, **options)
        return lh.Source(name, columns=columns, kafka=kafka, format=format)


class Database:
    """A new database. In PostgreSQL, its publication has all its tables."""

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, server.url(name)
        self.is_postgresql, self._db = isinstance(server, PostgreSQL), server.connect(name)

    @classmethod
    def create(cls, server):
        with closing(server.connect()) as db:
            db.cursor().execute(f"CREATE DATABASE {(name := f'd{uuid4().hex}')}")
        database = cls(server, name)
        if database.is_postgresql:
            database.run("CREATE PUBLICATION lakehouse FOR ALL TABLES")
        return database

    def run(self, *statements):
        """Return the rows of the last."""
        with self._db.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    @contextmanager
    def transaction(self):
        """Another connection, which commits when the block ends."""
        with closing(Database(self.server, self.name)) as other:
            other.run("BEGIN")
            yield other
            other.run("COMMIT")

    def close(self):
        self._db.close()


def copy_of(source, **options):
    """The silver table that has a source's declared columns as they are."""
    columns = {name: getattr(kind, "type", kind) for name, kind in source.columns.items()}
    return lh.Table(
        source.name.replace("bronze", "silver"),
        inputs=[source],
        sql=options.pop("sql", f"SELECT {', '.join(map(identifier, columns))} FROM {source.name}"),
        schema=schema([name for name in columns if name != "id"], **columns),
        **options,
    )


def changes_of(table, **columns):
    changes = lh.Changes(url_env="SHOP", table=table)
    return lh.Source(f"bronze.{table}", columns=columns, changes=changes)

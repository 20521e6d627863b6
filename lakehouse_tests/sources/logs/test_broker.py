"""What only a real broker does: transactions, retention, compaction, logins and new topics."""

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from lakehouse_tests.servers import wait_for
from lakehouse_tests.sources.logs.clients import Topic, copy_of
from lakehouse_tests.sources.logs.servers import PASSWORD
from lakehouse_tests.sources.logs.test_topics import COLUMNS, ROWS, events


def ids(lake):
    return [key for key, _ in lake.rows(ROWS)]


def test_only_committed_messages_are_read(real_topic, kafka, lake_for):
    lake = lake_for(copy_of(real_topic.source(COLUMNS)))
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": real_topic.name})
    producer.init_transactions(60)
    writer = Topic(real_topic.name, producer)
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        writer.send(*events(number), partition=0)
        assert not lake.build().outages
        assert number not in ids(lake)
        end()
    real_topic.send(*events(9), partition=0)
    wait_for(lambda: lake.build().passed and 9 in ids(lake), "the last message")
    assert ids(lake) == [0, 2, 9]


def test_retention_past_our_position_stops_the_source_until_it_is_accepted(real_topic, lake_for):
    lake = lake_for(copy_of(real_topic.source(COLUMNS)))
    real_topic.send(*events(0), partition=0)
    lake.build()
    real_topic.send(*events(1, 2, 3), partition=0)
    for each in real_topic.admin.delete_records([TopicPartition(real_topic.name, 0, 3)]).values():
        each.result()
    for _ in range(2):
        (outage,) = lake.build().outages
        assert "offsets 1 to 2 of partition 0 were deleted before they were read" in outage
        assert "lakehouse resync bronze.events" in outage
    assert ids(lake) == [0]
    ran = lake.cli_of_project("resync", "events")
    assert (ran.status, "That is accepted" in ran.out) == (0, True)
    assert not lake.build().outages
    assert ids(lake) == [0, 3]


def test_a_topic_that_was_made_again_is_not_taken_for_the_old(real_topic, kafka, lake_for):
    lake, name = lake_for(copy_of(real_topic.source(COLUMNS))), real_topic.name
    real_topic.send(*events(0), partition=0)
    lake.build()
    real_topic.admin.delete_topics([name])[name].result()
    wait_for(lambda: any("has no topic" in each for each in lake.build().outages), "the delete")
    Topic.create(kafka.address, name).send(*events(1, 2), partition=0)
    assert "was made again" in lake.build().outages[0]
    assert lake.cli_of_project("resync", "events").status == 0
    assert ids(lake) == [0, 1, 2]


def test_an_added_partition_is_read_and_a_key_may_move_to_it(real_topic, kafka, lake_for):
    lake, name = lake_for(copy_of(real_topic.source(COLUMNS), key="id")), real_topic.name
    real_topic.send(*events(1, 1, 1, n=1), partition=1)
    lake.build()
    real_topic.admin.create_partitions([NewPartitions(name, 3)])[name].result()
    producer = Producer({"bootstrap.servers": kafka.address})
    wait_for(lambda: len(producer.list_topics(name).topics[name].partitions) == 3, "a partition")
    Topic(name, producer).send(*events(1, n=2), partition=2)
    assert not lake.build().outages
    assert lake.rows(ROWS) == [(1, 2)]


def test_the_gaps_that_compaction_leaves_are_no_loss(kafka, lake_for, monkeypatch):
    monkeypatch.setenv("KAFKA", kafka.address)
    config = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = Topic.create(kafka.address, partitions=1, **config)
    lake = lake_for(copy_of(topic.source(COLUMNS), key="id"))
    topic.send(*events(1, 2))
    lake.build()
    for n in range(1, 20):
        topic.send(*events(1, 3, n=n))
    checkpoint = kafka.folder / "data" / "cleaner-offset-checkpoint"
    wait_for(lambda: topic.name in checkpoint.read_text(), "compaction")
    assert not lake.build().outages
    assert lake.rows(ROWS) == [(1, 19), (2, 0), (3, 19)]
    assert lake.value("SELECT count(*) FROM bronze.events") < 40


def test_a_login_comes_from_the_environment_and_is_never_kept_or_shown(
    real_topic, kafka, lake_for, monkeypatch
):
    login = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT", "SASL_MECHANISM": "PLAIN"}
    login |= {"SASL_USERNAME": "reader", "SASL_PASSWORD": "not-the-word"}
    monkeypatch.setenv("KAFKA", kafka.sasl_address)
    monkeypatch.setattr("lakehouse.sources.connectors.logs.kafka_client.SECONDS", 3)
    for name, value in login.items():
        monkeypatch.setenv(f"KAFKA__{name}", value)
    lake = lake_for(copy_of(real_topic.source(COLUMNS)))
    real_topic.send(*events(1))
    (outage,) = lake.build().outages
    assert ("uthentication" in outage, "not-the-word" in outage) == (True, False)
    monkeypatch.setenv("KAFKA__SASL_PASSWORD", PASSWORD)
    lake.build()
    assert ids(lake) == [1]
    kept = b"".join(path.read_bytes() for path in lake.home.rglob("*") if path.is_file())
    assert PASSWORD.encode() not in kept
    assert b"not-the-word" not in kept


def test_a_backlog_is_cut_into_deliveries_of_bounded_size(real_topic, lake_for, monkeypatch):
    monkeypatch.setattr("lakehouse.sources.connectors.logs.writer.MOST_BYTES", 200_000)
    lake = lake_for(copy_of(real_topic.source(COLUMNS), key="id"))
    real_topic.send(*({"id": n % 9_000, "n": n} for n in range(30_000)))
    assert lake.build().passed
    assert len(lake.state("bronze.events").deliveries) > 1
    assert lake.rows(ROWS) == sorted((n % 9_000, n) for n in range(21_000, 30_000))

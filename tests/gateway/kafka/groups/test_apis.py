"""Groups at real gateways, with librdkafka."""

from contextlib import ExitStack, closing
from dataclasses import fields
from datetime import timedelta

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient
from kio.index import load_request_schema
from kio.schema.errors import ErrorCode
from kio.schema.index import api_key_map

from localstack.process import free_port
from tests.support.fault_proxy import INTERNAL_ERROR, FaultProxy
from tests.support.kafka import RawKafka
from tests.support.kafka_groups import GROUP, subscription
from tests.support.topics import wait_until

PARTITIONS = 4


class Team:
    """Consumers of one group, polled in turn."""

    def __init__(self, topic, cleanup):
        self._topic = topic
        self._cleanup = cleanup
        self.consumers, self.values, self.errors, self.rebalances = [], [], [], 0

    def add(self, *gateways, subscribes=True, **settings):
        consumer = Consumer(
            {
                "bootstrap.servers": ",".join(each.kafka for each in gateways),
                "group.id": GROUP,
                "auto.offset.reset": "earliest",
                "enable.auto.commit": False,
                "heartbeat.interval.ms": 300,
                "reconnect.backoff.max.ms": 500,
            }
            | {name.replace("_", "."): value for name, value in settings.items()}
        )
        self.consumers.append(self._cleanup.enter_context(closing(consumer)))
        if subscribes:
            consumer.subscribe([self._topic], on_assign=self._count, on_revoke=self._count)
        return consumer

    def remove(self, consumer):
        self.consumers.remove(consumer)
        consumer.close()

    def poll_until(self, condition):
        def poll():
            for consumer in self.consumers:
                for message in consumer.consume(100, 0.02):
                    if message.error():
                        self.errors.append(message.error())
                    else:
                        self.values.append(message.value())
            return condition()

        wait_until(poll, timeout=120, interval=0)

    def settle(self):
        share = PARTITIONS // len(self.consumers)
        self.poll_until(lambda: all(len(each.assignment()) == share for each in self.consumers))

    def read(self, sent):
        """Read up to the last of `sent`, and commit."""
        self.poll_until(lambda: len(self.values) >= len(sent))
        assert (sorted(self.values), self.errors) == (sorted(sent), [])
        for consumer in self.consumers:
            positions = [at for at in consumer.position(consumer.assignment()) if at.offset >= 0]
            assert not any(
                each.error for each in consumer.commit(offsets=positions, asynchronous=False)
            )

    def _count(self, *_):
        self.rebalances += 1


@pytest.fixture
def topic(rig):
    return rig.topic(partitions=PARTITIONS)


@pytest.fixture
def team(topic, start_kafka_gateway):
    """It is closed before the gateways are."""
    with ExitStack() as cleanup:
        yield Team(topic, cleanup)


def publish(rig, topic):
    partitions = (f"{topic}-partition-{index}" for index in range(PARTITIONS))
    return [value for each in partitions for value in rig.publish(each, 5)]


@pytest.mark.heavy
@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_members_at_two_gateways_read_each_message_once_as_they_come_and_go(
    rig, topic, team, start_kafka_gateway, assignor
):
    one, two = start_kafka_gateway(rig), start_kafka_gateway(rig)
    first = team.add(one, partition_assignment_strategy=assignor)
    team.read(sent := publish(rig, topic))

    team.add(two, partition_assignment_strategy=assignor)
    team.settle()
    team.read(sent := sent + publish(rig, topic))

    team.remove(first)
    team.settle()
    team.read(sent + publish(rig, topic))


@pytest.mark.heavy
def test_a_group_goes_on_without_a_rebalance_as_each_gateway_is_killed_and_outlives_both(
    rig, topic, team, start_gateway
):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    replicas = {"OFFLOADER_GATEWAY__KAFKA_REPLICAS": ",".join(addresses)}
    gateways = [start_gateway(rig, "--kafka-listen", at, environment=replicas) for at in addresses]
    # Once librdkafka has seen each of them down, it goes back to its bootstrap.servers.
    for _ in range(2):
        team.add(*gateways, session_timeout_ms=240_000)
    team.settle()
    sent, rebalances = [], team.rebalances

    for gateway in gateways:
        gateway.kill()
        team.read(sent := sent + publish(rig, topic))
        gateway.start()
    assert team.rebalances == rebalances

    for consumer in list(team.consumers):
        team.remove(consumer)
    for gateway in gateways:
        gateway.kill()
    team.add(gateways[0].start())
    team.read(sent + publish(rig, topic))


@pytest.mark.heavy
def test_a_consumer_that_cannot_fetch_its_offsets_waits_and_does_not_reset(
    rig, s3, topic, team, start_kafka_gateway
):
    with FaultProxy(s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url, "timeout": "2s"})
        gateway = start_kafka_gateway(rig)
        consumer = team.add(gateway)
        team.read(sent := publish(rig, topic))
        team.remove(consumer)
        consumer = team.add(gateway, subscribes=False)
        consumer.list_topics(topic)

        proxy.inject(INTERNAL_ERROR)
        consumer.assign([TopicPartition(topic, index) for index in range(PARTITIONS)])
        refusals = 'kafka_errors_total{code="coordinator_not_available"}'
        team.poll_until(lambda: gateway.metric(refusals) >= 5)
        proxy.heal()

        team.read(sent + publish(rig, topic))
        team.remove(consumer)


@pytest.mark.heavy
def test_an_admin_lists_describes_resets_and_deletes_a_group(rig, topic, team, start_kafka_gateway):
    gateway = start_kafka_gateway(rig)
    admin = AdminClient({"bootstrap.servers": gateway.kafka})
    consumer = team.add(gateway, client_id="till")
    team.read(sent := publish(rig, topic))

    def offsets():
        asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP)])
        return {at.partition: at.offset for at in asked[GROUP].result().topic_partitions}

    assert [each.group_id for each in admin.list_consumer_groups().result().valid] == [GROUP]
    (member,) = admin.describe_consumer_groups([GROUP])[GROUP].result().members
    assert (member.client_id, len(member.assignment.topic_partitions)) == ("till", PARTITIONS)
    assert offsets() == dict.fromkeys(range(PARTITIONS), 5)
    assert admin.delete_consumer_groups([GROUP])[GROUP].exception().args[0] == (
        KafkaError.NON_EMPTY_GROUP
    )

    team.remove(consumer)
    reset = ConsumerGroupTopicPartitions(GROUP, [TopicPartition(topic, 0, 3)])
    admin.alter_consumer_group_offsets([reset])[GROUP].result()
    consumer = team.add(gateway)
    team.read(sent + sent[3:5])

    team.remove(consumer)
    admin.delete_consumer_groups([GROUP])[GROUP].result()
    assert (offsets(), admin.list_consumer_groups().result().valid) == ({}, [])


@pytest.mark.heavy
def test_a_consumer_of_the_newer_group_protocol_fails_at_once(rig, topic, start_kafka_gateway):
    settings = {"group.id": GROUP, "group.protocol": "consumer"}
    settings["bootstrap.servers"] = start_kafka_gateway(rig).kafka
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([topic])
        error = consumer.poll(60).error()

    assert "ConsumerGroupHeartbeat fatal error" in error.str()


def request(name, version, /, **values):
    """With those of the values that the version has, also in its arrays, which have one item."""
    (key,) = (key for key, each in api_key_map.items() if each == name)

    def build(kind):
        given = {}
        for field in fields(kind):
            if field.name in values:
                given[field.name] = values[field.name]
            elif "kafka_type" not in field.metadata:
                array = field.type if field.type.__args__[1] is ... else field.type.__args__[0]
                given[field.name] = (build(array.__args__[0]),)
        return kind(**given)

    return build(load_request_schema(key, version))


def test_a_member_lives_its_life_in_every_version(rig, topic, start_kafka_gateway):
    gateway = start_kafka_gateway(rig)
    with RawKafka(gateway.kafka) as client:
        for version in range(10):
            known = {"group_id": GROUP, "member_id": "", "name": topic, "partition_index": 1}

            def ask(name, versions, /, known=known, version=version, **values):
                within = min(max(version, versions[0]), versions[-1])
                answer = client.ask(request(name, within, **known | values))
                assert getattr(answer, "error_code", None) in (
                    None,
                    0,
                    ErrorCode.member_id_required,
                )
                return answer

            found = ask("find_coordinator", range(4), key=GROUP)
            assert f"{found.host}:{found.port}" == gateway.kafka
            joining = {
                "name": "range",
                "metadata": subscription(topic),
                "protocol_type": "consumer",
            }
            joining |= dict.fromkeys(
                ["session_timeout", "rebalance_timeout"], timedelta(seconds=60)
            )
            known["member_id"] = ask("join_group", range(10), **joining).member_id
            generation = ask("join_group", range(10), **joining).generation_id
            known |= {"generation_id": generation, "generation_id_or_member_epoch": generation}
            assert ask("sync_group", range(6), assignment=b"all").assignment == b"all"
            ask("heartbeat", range(5))
            ask("offset_commit", range(2, 9), committed_offset=version, committed_metadata=None)
            fetched = ask("offset_fetch", range(1, 8), partition_indexes=(1,))
            assert fetched.topics[0].partitions[0].committed_offset == version
            assert ask("list_groups", range(6)).groups[0].group_id == GROUP
            describing = {"groups": (GROUP,), "include_authorized_operations": False}
            (described,) = ask("describe_groups", range(6), **describing).groups
            assert described.members[0].member_assignment == b"all"
            ask("leave_group", range(6))
            assert not ask("delete_groups", range(3), groups_names=(GROUP,)).results[0].error_code

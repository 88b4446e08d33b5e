"""Groups of real clients, over two gateways."""

import subprocess

import pytest

from localstack import programs as stack_programs
from localstack.jvm import QUICK_START
from tests.clients import programs
from tests.clients.kafka.history import History, Readers, by_partition
from tests.clients.witness import WitnessError

_JAVA_ASSIGNOR = "org.apache.kafka.clients.consumer.{}Assignor"
_ASSIGNORS = {
    "eager": ("range", "Range"),
    "cooperative": ("cooperative-sticky", "CooperativeSticky"),
}


def consumer_groups(servers, *arguments):
    """The words of each line that `kafka-consumer-groups` prints."""
    java = [
        stack_programs.java_home() / "bin/java",
        *QUICK_START,
        "-cp",
        programs.kafka_tools() / "*",
    ]
    tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
    command = [*java, tool, "--bootstrap-server", servers, "--timeout", "60000", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Exception" not in done.stdout + done.stderr, done
    return [line.split() for line in done.stdout.splitlines() if line.strip()]


def is_shared_out(members, partitions):
    shares = [member.assignment() for member in members]
    return all(shares) and sorted(each for share in shares for each in share) == [
        *range(partitions)
    ]


@pytest.mark.parametrize("assignor", _ASSIGNORS)
def test_members_on_two_gateways_share_the_partitions_and_hand_them_over(
    rig, java, start_kafka_gateway, consume, assignor
):
    rig.policy(seal_after="never")
    history = History(rig, java, partitions=3)
    history.publish(200)
    history.age()
    one, other = start_kafka_gateway(rig).kafka, start_kafka_gateway(rig).kafka
    in_c, in_java = _ASSIGNORS[assignor]

    def member(client, servers):
        name = in_c if client == "confluent" else _JAVA_ASSIGNOR.format(in_java)
        settings = {"partition.assignment.strategy": name, "heartbeat.interval.ms": 500}
        return consume(client, servers, history.topic, "mixed", settings)

    def settle():
        group.poll_until(lambda: is_shared_out(group.consumers, 3), "each to have its share")
        history.publish(20)
        group.advance_to(len(history))

    group = Readers(member("java-3", one))
    group.advance_to(100)
    group.consumers += [member("java-4", other), member("confluent", other)]
    settle()
    group.consumers.pop(0).close()
    settle()

    assert by_partition(group.received) == history.records


@pytest.mark.parametrize("client", ["confluent", "java-3", "java-4", "kcat"])
def test_a_member_reads_once_and_in_order_across_each_gateways_death(
    history, two_gateways, consume, client
):
    history.publish(500)
    history.age()
    gateways, servers = two_gateways
    group = Readers(consume(client, servers, history.topic, "survivors"))
    group.advance_to(100)

    for gateway in gateways:
        gateway.kill()
        history.publish(20)
        group.advance_to(len(history))
        gateway.start()

    assert by_partition(group.received) == history.records


def test_kafkas_own_tool_shows_lag_in_messages_and_resets_and_deletes_a_group(
    rig, history, start_kafka_gateway, consume
):
    history.publish(30, transactions=True)
    gateway = start_kafka_gateway(rig)
    member = consume("java-4", gateway.kafka, history.topic, "billing")
    Readers(member).advance_to(len(history))
    member.commit()
    read = len(history.records[0])
    history.publish(10, transactions=True)
    history.age()
    history.publish(10)
    end = len(history.records[0])

    def described(servers):
        heading, *rows = consumer_groups(servers, "--describe", "--group", "billing")[-3:]
        rows = [dict(zip(heading, row, strict=True)) for row in rows]
        columns = "TOPIC", "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG"
        return sorted([row[column] for column in columns] for row in rows)

    def expected(offset):
        return [[history.topic, *map(str, (n, offset, end, end - offset))] for n in (0, 1)]

    assert described(gateway.kafka) == expected(read)
    member.close()
    gateway.kill()
    servers = start_kafka_gateway(rig).kafka
    assert consumer_groups(servers, "--list") == [["billing"]]
    assert described(servers) == expected(read)

    reset = "--reset-offsets", "--to-offset", "5", "--all-topics", "--execute"
    consumer_groups(servers, "--group", "billing", *reset)
    assert described(servers) == expected(5)
    successor = Readers(member := consume("java-3", servers, history.topic, "billing"))
    successor.advance_to(len(history) - 10)
    assert by_partition(successor.received) == {n: history.records[n][5:] for n in (0, 1)}

    member.close()
    consumer_groups(servers, "--delete", "--group", "billing")
    assert consumer_groups(servers, "--list") == []


def test_java_4_is_told_to_use_the_classic_group_protocol(rig, start_kafka_gateway, consume):
    topic = rig.topic()
    servers, settings = start_kafka_gateway(rig).kafka, {"group.protocol": "consumer"}

    with pytest.raises(WitnessError, match=r"(?i)group\.protocol=classic"):
        Readers(consume("java-4", servers, topic, "new", settings)).advance_to(1)

"""Seeks and Failover changes, whose steps reach gateways and clients at different times."""

import json

import pulsar

from offloader.catalog.cursors import PROPERTY
from offloader.gateway.peers import Peers
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from tests.gateway.comparing import ALL, Side, numbers, take
from tests.gateway.raw_client import connected
from tests.support.topics import topic_path

LATEST = {"initial_position": pulsar.InitialPosition.Latest}


def give_cold_backlog(site, history, name):
    """As a seek at another gateway would, whose end this one has not heard of."""
    stop = site.rig.admin.get(f"{topic_path(history.trimmed)}/internalStats").json()["ledgers"][0]
    cold = {"pass_id": "5f3a", "owed": [[0, 0, stop["ledgerId"], 0]]}
    path = f"{topic_path(history.trimmed)}/subscription/{name}/properties"
    site.rig.admin.put(path, json={PROPERTY: json.dumps(cold)}).raise_for_status()


def expect_active(client, is_active):
    while (change := client.receive().command).type == Command.SUCCESS or (
        change.active_consumer_change.is_active != is_active
    ):
        assert change.type in (Command.SUCCESS, Command.ACTIVE_CONSUMER_CHANGE), change


def test_a_consumer_that_seeks_cannot_be_back_before_the_answer(site, history, name):
    """Clients empty their queue when the answer comes, and would lose what had come before it."""
    with connected(site.gateway.port) as client:
        client.subscribe(history.trimmed, name)
        client.expect(Command.SUCCESS)
        earliest = pb.MessageId(ledger=-1, entry=-1)
        client.send(Command.SEEK, pb.Seek(consumer_id=1, request_id=2, id=earliest))

        client.expect(Command.CLOSE_CONSUMER)
        client.send(Command.PING, pb.Empty())

        assert client.expect(Command.SUCCESS).request_id == 2


def test_a_consumer_that_has_not_heard_of_a_seek_keeps_no_other_from_the_history(
    site, history, name
):
    side = site.sides(history)[1]
    stale = side.subscribe(name, "Shared", receiver_queue_size=0, **LATEST)
    give_cold_backlog(site, history, name)

    consumer = side.subscribe(name, "Shared")

    assert numbers(take(consumer, 3)) == [0, 1, 2]
    consumer.close()
    stale.close()


def test_a_standby_gives_up_the_cold_backlog_to_an_active_consumer_that_cannot_reach_it(
    site, history, name, monkeypatch
):
    async def no_answer(*_):
        return False

    monkeypatch.setattr(Peers, "dial", no_answer)
    with connected(site.gateway.port) as standby, site.rig.connect() as program:
        standby.subscribe(history.trimmed, name, type=pb.Subscribe.FAILOVER, priority_level=1)
        standby.expect(Command.SUCCESS)

        active = Side(history, history.trimmed, program, None).subscribe(name, "Failover")

        assert numbers(take(active, len(ALL))) == ALL
        active.close()
        standby.permit(1)
        while (command := standby.receive().command).type != Command.MESSAGE:
            pass
        assert command.message.id.entry == 0


def test_a_standby_that_has_had_live_messages_is_not_flooded_with_cold_ones(site, history, name):
    """The gateway does not count those, so it no longer knows how much room the client has."""
    failover = {"type": pb.Subscribe.FAILOVER, "priority_level": 1}
    site.rig.client.subscribe(
        history.trimmed, name, initial_position=pulsar.InitialPosition.Earliest
    ).close()
    with connected(site.gateway.port) as client:
        client.subscribe(history.trimmed, name, **failover)
        expect_active(client, True)
        client.permit(2)
        for _ in range(2):
            client.expect(Command.MESSAGE)
        other = site.rig.client.subscribe(history.trimmed, name, pulsar.ConsumerType.Failover)
        expect_active(client, False)
        give_cold_backlog(site, history, name)

        other.close()

        expect_active(client, True)
        client.expect(Command.CLOSE_CONSUMER)

"""With `offloader.connect()`, only the line that makes the client changes."""

import re
import subprocess
import sys

import pulsar
import pytest

from offloader.errors import UsageError
from tests.gateway.comparing import ALL, COLD, Side, numbers, poll, share, take
from tests.support.stack import unique_name

EARLIEST = {"initial_position": pulsar.InitialPosition.Earliest}


@pytest.fixture(scope="module")
def embedded(site, history):
    with site.rig.connect() as client:
        yield Side(history, history.trimmed, client, None)


def test_a_subscription_gets_what_it_would_from_a_broker_with_everything(site, history, embedded):
    name = unique_name("app")

    def scenario(side):
        consumer = side.subscribe(name)
        first = take(consumer, len(ALL))
        consumer.acknowledge_cumulative(first[44])
        consumer.close()
        consumer = side.client.subscribe(re.compile(f"{side.topic}.*"), name)
        again = take(consumer, len(ALL) - 45)
        consumer.close()
        return [side.seen(message) for message in first + again]

    found = scenario(embedded)
    assert found == scenario(site.sides(history)[0])
    assert numbers(found) == ALL + ALL[45:]


def test_table_views_and_compacted_readers_have_the_cold_keys(site, twins, embedded):
    twins.publish(7)
    twins.cool()
    twins.publish(2)
    twins.mirror()

    def scenario(side):
        view = side.client.create_table_view(side.topic)
        table = {key: view.get(key) for key in (f"key-{number}" for number in range(7))}
        view.close()
        reader = side.reader(is_read_compacted=True)
        messages = side.drain(reader)
        reader.close()
        return table, messages

    table, messages = scenario(Side(twins, twins.trimmed, embedded.client, None))
    assert (table, messages) == scenario(site.sides(twins)[0])
    assert list(table.values()) == [b"message %d" % number for number in (7, 8, 2, 3, 4, 5, 6)]


def test_a_compacted_reader_does_not_pass_off_one_generation_as_another(embedded):
    with pytest.raises(UsageError, match="Leave out generation"):
        embedded.reader(is_read_compacted=True, generation=1)


def test_it_shares_a_subscription_with_a_gateway(site, history, embedded):
    name, sides = unique_name("app"), (embedded, site.sides(history)[1])
    consumers = [side.subscribe(name, "Shared", receiver_queue_size=2) for side in sides]

    found = share(consumers, len(ALL))

    assert sorted(numbers(message for _, message in found)) == ALL
    assert not any(map(poll, consumers))
    for consumer in consumers:
        consumer.close()


def test_from_the_bucket_alone_progress_outlives_the_client(site, history):
    name, found = unique_name("app"), []
    for count in 45, COLD - 45:
        with site.rig.connect(cold_only=True) as client:
            consumer = client.subscribe(history.trimmed, name, **EARLIEST)
            found += take(consumer, count)
            consumer.acknowledge_cumulative(found[-1])
    assert numbers(found) == ALL[:COLD]


def test_a_program_that_closes_nothing_ends_quietly(site, history):
    program = f"""if True:
        import offloader, pulsar
        client = offloader.connect({str(site.rig.config_path)!r})
        earliest = pulsar.InitialPosition.Earliest
        consumer = client.subscribe({history.trimmed!r}, "careless", initial_position=earliest)
        del client
        print(consumer.receive(30_000).properties()["n"])
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()[0], result.stderr) == (0, "0", "")

import boto3
import pulsar
import pytest

from tests.support.topics import create_topic, ledger_ids, seal, topic_path, wait_until_trimmed


def test_a_sealed_ledger_stays_until_it_is_acknowledged(admin, pulsar_client, namespace):
    topic = create_topic(admin, f"{namespace}/orders")
    consumer = pulsar_client.subscribe(topic, "s", initial_position=pulsar.InitialPosition.Earliest)
    sent = pulsar_client.create_producer(topic).send(b"one")

    assert seal(admin, topic) == sent.ledger_id()
    assert len(ledger_ids(admin, topic)) == 2

    consumer.close()
    admin.post(f"{topic_path(topic)}/subscription/s/skip_all").raise_for_status()
    wait_until_trimmed(admin, topic, sent.ledger_id())
    assert sent.ledger_id() not in ledger_ids(admin, topic)


def test_a_partitioned_topic_has_its_partitions_at_once(admin, namespace):
    topic = create_topic(admin, f"{namespace}/orders", partitions=2)

    listed = admin.get(f"/admin/v2/persistent/{namespace}").json()

    assert {f"{topic}-partition-0", f"{topic}-partition-1"} <= set(listed)


@pytest.mark.parametrize("name", ["localstack", "minio"])
def test_the_credentials_in_the_environment_open_both_stores(request, name):
    server = request.getfixturevalue(name)
    bucket = server.create_bucket()

    client = boto3.Session().client("s3", endpoint_url=server.endpoint_url)
    client.put_object(Bucket=bucket, Key="key", Body=b"body")

    assert server.client.get_object(Bucket=bucket, Key="key")["Body"].read() == b"body"

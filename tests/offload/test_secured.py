"""The main job on a cluster and a store that check who is asking."""

import io

import pulsar
import pyarrow.parquet as pq
import pytest

from offloader.wire.metadata_pb2 import BrokerEntryMetadata
from tests.support.oauth import CLIENT_SECRET, Issuer


@pytest.fixture
def secured(make_rig, secured_pulsar):
    """Over TLS, as a role that may only consume."""
    rig = make_rig(
        secured_pulsar, authentication=pulsar.AuthenticationToken(secured_pulsar.admin_token)
    )
    secured_pulsar.grant(rig.namespace, "archiver", "consume")
    rig.configure(
        pulsar={
            "service_url": secured_pulsar.tls_service_url,
            "admin_url": secured_pulsar.tls_admin_url,
            "tls": {"ca_file": str(secured_pulsar.ca_file)},
        }
    )
    return rig


def do_the_main_job(rig):
    topic = rig.topic(partitions=2)
    ledger, sent = rig.ledger(f"{topic}-partition-1", 6, batch=4)
    results = [rig.cli(command, "-vv") for command in ("plan", "run", "status")]
    rig.wait_until_trimmed(f"{topic}-partition-1", ledger)
    sent += rig.publish(f"{topic}-partition-1", 2)
    assert rig.values(topic) == sent
    stored = b"".join(map(rig.get, rig.objects())).decode(errors="replace")
    return topic, " ".join(result.text for result in results) + stored


def test_consume_permission_is_enough_and_it_says_what_it_cannot_know(secured, secured_pulsar):
    token = secured_pulsar.token("archiver")
    (secured.folder / "token").write_text(token + "\n")
    secured.configure(pulsar={"token_file": "token"})

    topic, output = do_the_main_job(secured)

    assert "These credentials cannot read" in output
    assert token not in output
    secured.seal(f"{topic}-partition-0")
    assert secured.cli("run", "--quiet").text == ""


def test_oauth2(secured, secured_pulsar, monkeypatch):
    with Issuer(lambda: secured_pulsar.token("archiver")) as issuer:
        settings = issuer.settings()
        monkeypatch.setenv("OFFLOADER_PULSAR__OAUTH2__CLIENT_SECRET", settings.pop("client_secret"))
        secured.configure(pulsar={"oauth2": settings})

        assert CLIENT_SECRET not in do_the_main_job(secured)[1]


def test_mutual_tls_with_broker_entry_metadata(secured, secured_pulsar):
    cert_file, key_file = secured_pulsar.authority.issue("archiver")
    secured.settings["pulsar"]["tls"] |= {"cert_file": str(cert_file), "key_file": str(key_file)}
    secured.configure()

    do_the_main_job(secured)

    [key] = secured.objects("data/")
    stamps = pq.read_table(io.BytesIO(secured.get(key)))["__brokerMetadata"].drop_null()
    assert [BrokerEntryMetadata.FromString(each).index for each in stamps.to_pylist()][-1] == 5


def test_a_role_without_permission_is_told_so(secured, secured_pulsar, monkeypatch):
    secured.topic(held=False)
    monkeypatch.setenv("OFFLOADER_PULSAR__TOKEN", secured_pulsar.token("stranger"))

    result = secured.cli("run", expect=1)

    assert secured.namespace in result.err
    assert len(result.err.splitlines()) == 1


@pytest.mark.parametrize(("sse", "header"), [("s3", "AES256"), ("kms", "aws:kms")])
def test_every_object_is_encrypted_at_rest_on_minio(make_rig, minio, sse, header):
    rig = make_rig(store=minio)
    rig.configure(store={"sse": sse} | ({"kms_key_id": minio.kms_key_id} if sse == "kms" else {}))

    do_the_main_job(rig)

    heads = [
        minio.client.head_object(Bucket=rig.bucket, Key=f"{rig.prefix}/{k}") for k in rig.objects()
    ]
    assert {head["ServerSideEncryption"] for head in heads} == {header}


@pytest.mark.usefixtures("on_localstack")
def test_the_storage_class_is_for_data_alone(rig):
    rig.policy(storage_class="STANDARD_IA")

    do_the_main_job(rig)

    listed = rig.s3.client.list_objects_v2(Bucket=rig.bucket, Prefix=f"{rig.prefix}/")["Contents"]
    classes = {(each["Key"].endswith(".parquet"), each["StorageClass"]) for each in listed}
    assert classes == {(True, "STANDARD_IA"), (False, "STANDARD")}

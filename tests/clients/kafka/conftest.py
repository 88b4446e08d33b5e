from contextlib import ExitStack, closing
from functools import partial

import pytest

from localstack import programs as stack_programs
from localstack.jvm import QUICK_START
from localstack.process import LOOPBACK, free_port
from tests.clients import programs
from tests.clients.kafka.consumers import Confluent, Java, Kcat, Spark
from tests.clients.kafka.history import History
from tests.clients.witness import Witness
from tests.support.replicas import LoadBalancer

_RELEASES = {"java-3": stack_programs.KAFKA_3, "java-4": stack_programs.KAFKA_4}


@pytest.fixture(autouse=True)
def quiet_gateway():
    """These tests have gateways of their own."""


@pytest.fixture
def history(rig, java):
    rig.policy(seal_after="never")
    return History(rig, java)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from localstack.spark_session import local_spark

    with local_spark(tmp_path_factory.mktemp("spark"), programs.spark_kafka_source()) as session:
        yield session


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=["balanced", "listed"])
def two_gateways(request, rig, history, start_gateway, cleanup):
    """Both, and `bootstrap.servers`, which is either nginx or a list of them."""
    ports = [free_port(), free_port()]
    setting, servers = "KAFKA_REPLICAS", ",".join(f"{LOOPBACK}:{port}" for port in ports)
    if request.param == "balanced":
        balancer = LoadBalancer(rig.folder / "nginx", ports)
        cleanup.callback(balancer.kill)
        balancer.start()
        setting, servers = "KAFKA_ADVERTISED_ADDRESS", f"{LOOPBACK}:{balancer.port}"
    options = {"environment": {f"OFFLOADER_GATEWAY__{setting}": servers}}
    return [start_gateway(rig, "--kafka-listen", str(port), **options) for port in ports], servers


@pytest.fixture
def java_witness(tmp_path_factory, cleanup):
    """`java_witness("java-4")` starts a JVM with that client."""

    def start(client):
        class_path = programs.kafka_witness(_RELEASES[client])
        java = [stack_programs.java_home() / "bin/java", "-Xmx256m", *QUICK_START]
        log = tmp_path_factory.mktemp(client) / "client.log"
        witness = Witness([*java, "-cp", class_path, "KafkaWitness"], log)
        cleanup.callback(lambda: print(log.read_text()[-10_000:]))
        return cleanup.enter_context(closing(witness))

    return start


@pytest.fixture
def consume(request, tmp_path, java_witness, cleanup):
    """`consume("kcat", servers, topic)` starts a consumer of that client."""

    def start(client, *arguments, **options):
        if client in _RELEASES:
            return Java(java_witness(client), *arguments, **options)
        if client == "spark":
            kind = partial(Spark, request.getfixturevalue("spark"), tmp_path / "checkpoint")
        else:
            kind = {"confluent": Confluent, "kcat": Kcat}[client]
        return cleanup.enter_context(closing(kind(*arguments, **options)))

    return start

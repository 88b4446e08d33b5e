from contextlib import ExitStack, closing

import pytest

from tests.clients import programs
from tests.clients.flink_cluster import FlinkCluster, Job
from tests.clients.go_client import GoClient
from tests.clients.twins import Twin
from tests.clients.witness import Witness
from tests.support.replicas import Replicas
from tests.support.rig import Rig
from tests.support.stack import create_namespace, unique_name

# Each twin has a worker to itself, so that its topics are made once.
_TWINS = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("whole", "trimmed")]


@pytest.fixture(scope="session", params=_TWINS)
def twin(request, tmp_path_factory, pulsar_urls, admin, pulsar_client, s3, jvm):
    folder = tmp_path_factory.mktemp(request.param)
    rig = Rig(folder, pulsar_urls, admin, pulsar_client, s3, create_namespace(admin))
    with jvm.connect(pulsar_urls.service_url) as java:
        if request.param == "whole":
            yield Twin(rig, java)
            return
        rig.run()
        gateway = Replicas(rig).start()
        yield Twin(rig, java, gateway)
        gateway.kill()


@pytest.fixture(autouse=True)
def quiet_gateway(twin):
    """A client that retries can hide a bug of the gateway's, but its log does not."""
    before = twin.gateway_log()
    yield
    print(logged := twin.gateway_log().removeprefix(before))
    assert "Traceback" not in logged


@pytest.fixture(scope="session")
def past(twin):
    """Messages 0 to 23 are cold, in two ledgers, and 24 to 35 hot. Tests only read it.

    Each ledger has four single messages and then two batches of four, and each four is published
    later than the four before.
    """
    history = twin.history()
    for close_ledger in (history.seal, history.age, lambda: None):
        history.publish(4)
        history.publish(4, batch_size=4)
        history.publish(4, batch_size=4, compression="LZ4")
        close_ledger()
    return history


@pytest.fixture(scope="session")
def all_cold(twin):
    """Four single messages and then two batches of four, with nothing hot. Tests only read it."""
    history = twin.history()
    history.publish(4)
    history.publish(4, batch_size=4)
    history.publish(4, batch_size=4)
    history.age()
    return history


@pytest.fixture
def cold_only_url(twin, start_gateway):
    """Where to read what is all cold: from the bucket alone, if the twin has any there."""
    return start_gateway(twin.rig, "--cold-only").url if twin.gateway else twin.url


@pytest.fixture
def go_witness(tmp_path):
    with closing(Witness([programs.go_witness()], tmp_path / "go.log")) as witness:
        yield witness


@pytest.fixture
def go(go_witness, twin):
    return GoClient(go_witness, twin.url)


@pytest.fixture(scope="session")
def flink_cluster(tmp_path_factory):
    with closing(FlinkCluster(tmp_path_factory.mktemp("flink"))) as cluster:
        yield cluster


@pytest.fixture
def start_job(flink_cluster, twin):
    """The jobs of one test share a subscription, as a job and its restarts do."""
    subscription = unique_name("flink")
    with ExitStack() as cleanup:

        def start(topic, url=twin.url, **options):
            job = Job(flink_cluster, url, topic, subscription, **options)
            cleanup.callback(job.cancel)
            return job

        yield start

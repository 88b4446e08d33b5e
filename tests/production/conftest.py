"""Clusters with Pulsar's own timers and limits. `make test-production` runs these tests."""

import pytest

from localstack.pulsar import Pulsar
from tests.support.private_brokers import Cluster
from tests.support.stack import unique_name


@pytest.fixture(scope="module")
def stock_cluster(server_folder):
    cluster = Cluster(server_folder / unique_name("stock"), stock=True)
    cluster.start()
    yield cluster
    cluster.kill()


@pytest.fixture
def cluster(stock_cluster):
    """Two brokers and three bookies, with any that an earlier test killed started again."""
    for server in (*stock_cluster.bookies, *stock_cluster.brokers):
        server.start()
    return stock_cluster


@pytest.fixture(scope="module")
def regions(server_folder):
    """Two clusters, by name, each of which knows the other."""
    clusters = {
        name: Pulsar(server_folder / unique_name(name), {"clusterName": name}, stock=True)
        for name in ("east", "west")
    }
    for cluster in clusters.values():
        cluster.launch()
    for cluster in clusters.values():
        cluster.wait_until_ready()
    for name, other in zip(clusters, reversed(clusters), strict=True):
        peer = clusters[other]
        urls = {"serviceUrl": peer.admin_url, "brokerServiceUrl": peer.service_url}
        clusters[name].admin.put(f"/admin/v2/clusters/{other}", json=urls).raise_for_status()
    yield clusters
    for cluster in clusters.values():
        cluster.kill()

"""A rig on the broker that demands credentials."""

from contextlib import closing, contextmanager

import pulsar
import pytest

from tests.support.rig import Rig
from tests.support.stack import create_namespace, stock_client


@contextmanager
def secured_rig(folder, broker, s3):
    """It meets the broker by mutual TLS, as "archiver". That role and "app" may consume."""
    authentication = pulsar.AuthenticationToken(broker.admin_token)
    with closing(stock_client(broker.service_url, authentication=authentication)) as client:
        rig = Rig(folder, broker, broker.admin, client, s3, create_namespace(broker.admin))
        for role in ("archiver", "app"):
            broker.grant(rig.namespace, role, "consume")
        files = {"ca_file": broker.ca_file, **broker.authority.issue("archiver")._asdict()}
        rig.configure(
            pulsar={
                "service_url": broker.tls_service_url,
                "admin_url": broker.tls_admin_url,
                "tls": {name: str(path) for name, path in files.items()},
            }
        )
        yield rig


@pytest.fixture(scope="module")
def secured(tmp_path_factory, secured_pulsar, s3):
    """A rig whose topic `orders` is all cold."""
    with secured_rig(tmp_path_factory.mktemp("secured"), secured_pulsar, s3) as rig:
        topic = rig.topic()
        ledger, _ = rig.ledger(topic, 10)
        rig.run()
        rig.wait_until_trimmed(topic, ledger)
        yield rig


def gateway_certificate(broker):
    """The environment of a gateway that shows a certificate of the broker's authority."""
    files = broker.authority.issue("gateway")._asdict()
    return {f"OFFLOADER_GATEWAY__{name.upper()}": str(path) for name, path in files.items()}

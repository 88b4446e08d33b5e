"""Two gateways with Kafka ports, as a client finds them."""

from localstack.process import LOOPBACK, free_port
from tests.support.gateway import Gateway
from tests.support.replicas import LoadBalancer
from tests.support.stack import unique_name


class Gateways:
    """`servers` is for `bootstrap.servers`: nginx if they are `balanced`, and otherwise both."""

    def __init__(self, rig, *, balanced):
        ports = [free_port(), free_port()]
        self.servers = ",".join(f"{LOOPBACK}:{port}" for port in ports)
        self._balancers = []
        if balanced:
            self._balancers = [LoadBalancer(rig.folder / unique_name("nginx"), ports)]
            self.servers = f"{LOOPBACK}:{self._balancers[0].port}"
        setting = "KAFKA_ADVERTISED_ADDRESS" if balanced else "KAFKA_REPLICAS"
        environment = {f"OFFLOADER_GATEWAY__{setting}": self.servers}
        self.each = [
            Gateway(rig, "--kafka-listen", str(port), environment=environment) for port in ports
        ]

    def __enter__(self):
        for server in *self._balancers, *self.each:
            server.start()
        return self

    def __exit__(self, *_):
        for server in *self._balancers, *self.each:
            server.kill()
        print(log := "".join(gateway.log.read_text() for gateway in self.each))
        assert "Traceback" not in log

"""Two gateways behind nginx, which gives each connection to the next and knows nothing else."""

import socket

from localstack import programs
from localstack.process import LOOPBACK, free_port
from localstack.server import Server
from tests.support.gateway import Gateway
from tests.support.stack import unique_name

THROUGH_REPLICAS = "OFFLOADER_TEST_REPLICAS"

_SETTINGS = """
load_module {nginx}/lib/nginx/modules/ngx_stream_module.so;
daemon off;
user root root;  # Its default group may not exist. Without a master it stays who it is.
master_process off;
pid nginx.pid;
events {{}}
stream {{
    upstream gateways {{ {servers} }}
    server {{ listen {address}; proxy_pass gateways; }}
}}
"""


class LoadBalancer(Server):
    def __init__(self, folder, ports):
        super().__init__(folder)
        self.port = free_port()
        self._ports = ports

    def command(self):
        nginx, config = programs.nginx(), self.folder / "nginx.conf"
        servers = " ".join(f"server {LOOPBACK}:{port} max_fails=0;" for port in self._ports)
        address = f"{LOOPBACK}:{self.port}"
        config.write_text(_SETTINGS.format(nginx=nginx, servers=servers, address=address))
        return [nginx / "sbin/nginx", "-p", self.folder, "-c", config, "-e", "stderr"]

    def is_ready(self):
        with socket.create_connection((LOOPBACK, self.port)):
            return True


class Replicas:
    """Stands in for one `Gateway`. They share a log."""

    def __init__(self, rig):
        self.gateways = [Gateway(rig), Gateway(rig)]
        self.log = self.gateways[1].log = self.gateways[0].log
        ports = [gateway.port for gateway in self.gateways]
        self._balancer = LoadBalancer(rig.folder / unique_name("nginx"), ports)
        self.port = self._balancer.port
        self.url = f"pulsar://{LOOPBACK}:{self.port}"

    def start(self):
        for server in self._balancer, *self.gateways:
            server.start()
        return self

    def kill(self):
        for server in self._balancer, *self.gateways:
            server.kill()

"""The dashboard's queries, on a Prometheus that has scraped runs and a gateway.

`make check-deploy` runs this, and it installs Prometheus.
"""

import json
import math
import re
import socket
import time

import pulsar
import pytest
import yaml

from localstack.process import LOOPBACK, free_port
from localstack.server import Server, http_client
from tests.deploy.check_deploy import Pushgateway
from tests.deploy.programs import from_debian
from tests.gateway.kafka.asking import metadata
from tests.support.kafka import RawKafka
from tests.support.mishaps import set_namespace
from tests.support.operating import DEPLOY
from tests.support.rig import drain
from tests.support.stack import unique_name
from tests.support.topics import topic_path, wait_until

DASHBOARD = json.loads((DEPLOY / "grafana/offloader.json").read_text())
TARGETS = [(each["title"], t) for each in DASHBOARD["panels"] for t in each.get("targets", [])]


class Prometheus(Server):
    def __init__(self, folder, jobs):
        super().__init__(folder)
        self._address, self._jobs = f"{LOOPBACK}:{free_port()}", jobs
        self._client = http_client(f"http://{self._address}")

    def command(self):
        scrapes = [
            {"job_name": job, "honor_labels": True, "static_configs": [{"targets": [address]}]}
            for job, address in self._jobs.items()
        ]
        config = self.folder / "prometheus.yaml"
        settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": scrapes}
        config.write_text(yaml.safe_dump(settings))
        return [
            from_debian("prometheus", "prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={self.data}",
            f"--web.listen-address={self._address}",
        ]

    def is_ready(self):
        return self._client.get("/-/ready").is_success

    def ask(self, path, **parameters):
        reply = self._client.get(f"/api/v1/{path}", params=parameters)
        assert reply.is_success, (parameters, reply.text)
        return reply.json()["data"]

    def choices(self, variable):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        return self.ask(f"label/{label}/values", **{"match[]": selector})

    def series(self, target, variables):
        """The last value of each, by its legend, as Grafana would ask for them and name them."""
        query = re.sub(r"\$([a-z_]+)", lambda name: variables[name[1]], target["expr"])
        now = time.time()
        if target["instant"]:
            found = self.ask("query", query=query)
        else:
            found = self.ask("query_range", query=query, start=now - 60, end=now, step=1)
        return {
            _legend(target, each["metric"]): float((each.get("value") or each["values"][-1])[1])
            for each in found["result"]
        }


def _legend(target, labels):
    return re.sub(r"{{(\w+)}}", lambda name: labels[name[1]], target["legendFormat"])


@pytest.fixture
def start(server_folder):
    servers = []

    def start_server(kind, *arguments):
        servers.append(kind(server_folder / unique_name(kind.__name__), *arguments))
        servers[-1].start()
        return servers[-1]

    yield start_server
    for server in servers:
        server.kill()


def test_every_query_returns_data_and_the_totals_are_those_of_status(
    rig, start, start_gateway, connect
):
    set_namespace(rig, "messageTTL", 7200)
    rig.configure(prices={"bookie_gb_month": 2**30, "bucket_gb_month": 2**30})
    topic, damaged = rig.topic(), rig.topic("damaged")
    cold = {each: rig.ledger(each, size=1000)[0] for each in (topic, damaged)}
    rig.run()
    for each, ledger in cold.items():
        rig.wait_until_trimmed(each, ledger)
    rig.admin.put(f"{topic_path(topic)}/subscription/billing").raise_for_status()
    rig.ledger(topic, size=2000)
    rig.publish(topic, size=3000)
    rig.policy("table", topics=[topic], table=True)

    run_port, gateway_port, pushgateway = free_port(), free_port(), start(Pushgateway)
    # Prometheus gets each figure of a run twice, and the dashboard must count it once.
    rig.configure(metrics={"listen": run_port, "pushgateway": pushgateway.url})
    environment = {"OFFLOADER_METRICS__LISTEN": str(gateway_port)}
    gateway = start_gateway(rig, "--kafka-listen", "0", environment=environment)
    jobs = {"run": f"{LOOPBACK}:{run_port}", "gateway": f"{LOOPBACK}:{gateway_port}"}
    prometheus = start(Prometheus, jobs | {"pushgateway": pushgateway.address})

    client = connect(gateway.url)
    assert len(drain(client.create_reader(topic, pulsar.MessageId.earliest))) == 30
    # The panel of faults has data only after one of each kind.
    rig.delete(*(key for key in rig.objects("data/") if "/damaged/" in key))
    client.create_reader(damaged, pulsar.MessageId.earliest)
    with socket.create_connection((LOOPBACK, gateway.port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
    with RawKafka(gateway.kafka) as kafka:
        kafka.ask(metadata(f"{topic}-that-is-not-there"))

    with rig.spawn("run", "--every", "1s", "--quiet"):
        wait_until(lambda: len(prometheus.ask("query", query="offloader_runs_total")["result"]) > 1)
        queries = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
        wait_until(lambda: all(map(prometheus.choices, queries)))
        choices = {each["name"]: prometheus.choices(each) for each in queries}
        assert choices == {"archive": [rig.settings["store"]["url"]], "gateway": ["gateway"]}
        chosen = {name: found[0] for name, found in choices.items()} | {"__rate_interval": "1m"}

        deadline = time.monotonic() + 30  # a rate needs two scrapes
        while empty := [t["expr"] for _, t in TARGETS if not prometheus.series(t, chosen)]:
            assert time.monotonic() < deadline, empty
            time.sleep(0.5)
        shown = {
            (title, legend): value
            for title, target in TARGETS
            for legend, value in prometheus.series(target, chosen).items()
        }

    assert all(map(math.isfinite, shown.values()))
    totals = rig.cli("status", "--json").json["totals"]
    expected = {
        ("Cold", "cold"): "cold_bytes",
        ("Both", "both"): "both_bytes",
        ("Hot", "hot"): "hot_bytes",
        ("In the bucket", "bucket"): "stored_bytes",
        ("Bookie disk saved", "saved"): "saved_bytes",
        ("Saved a month", "saved"): "monthly_saving",
        ("Tiers", "cold"): "cold_bytes",
        ("Cold by namespace", rig.namespace): "cold_bytes",
    }
    for panel, figure in expected.items():
        assert shown[panel] == pytest.approx(totals[figure]), panel
        assert shown[panel] > 0
    assert 0 < shown["Nearest limits", f"{topic} ttl"] < 7200
    assert shown["Tables furthest behind", topic] < 3600
    assert shown["Gateways", "gateways"] == shown["Stalled subscriptions", "stalled"] == 1
    others = chosen | {"archive": "another", "gateway": "another"}
    assert [title for title, target in TARGETS if prometheus.series(target, others)] == []

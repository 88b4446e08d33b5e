"""The Helm chart: what it renders, what it refuses, and its pods at work on the real stack."""

import base64
import json
import os
import re
import shlex
import socket
import subprocess
from functools import reduce

import pulsar
import pytest
import yaml
from kio.schema.metadata.v1 import MetadataRequest

from localstack.certificates import Authority
from offloader.config import Config
from offloader.config.environment import is_secret
from offloader.config.validation import walk
from tests.deploy.pods import Node, of_kind, pod_of, the
from tests.deploy.programs import fitting_kubernetes_schemas, helm_program, promtool
from tests.support.encryption import are_encrypted
from tests.support.http_stub import HttpStub
from tests.support.kafka import RawKafka
from tests.support.operating import DEPLOY, ROOT, value
from tests.support.rig import drain
from tests.support.topics import wait_until

CHART = DEPLOY / "helm/offloader"
PAGE = (ROOT / "docs/kubernetes.md").read_text()
WORKLOADS = ("CronJob", "Deployment", "Pod", "Job")
LEAST = {
    "image": "registry.example.com/offloader:0.2.0",
    "config": {
        "pulsar": {"service_url": "pulsar://broker:6650", "admin_url": "http://broker:8080"},
        "store": {"url": "s3://history/pulsar"},
    },
}
each_helm = pytest.mark.parametrize("helm", [3, 4], indirect=True)


def blocks(heading, language):
    section = PAGE.partition(f"\n## {heading}\n")[2].split("\n## ")[0]
    return re.findall(rf"(?s)```{language}\n(.*?)```", section)


def documented(heading):
    [values] = blocks(heading, "yaml")
    return yaml.safe_load(values)


def commands(heading):
    lines = "".join(blocks(heading, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def setting(path, value):
    return reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value)


class Helm:
    """Works in a folder that stands for the root of a clone, and knows no cluster."""

    def __init__(self, major, folder):
        self._program = helm_program(major)
        self.folder = folder
        folder.mkdir()
        (folder / "deploy").symlink_to(DEPLOY)

    def call(self, *arguments):
        return subprocess.run(
            [self._program, *arguments],
            cwd=self.folder,
            env={"HOME": str(self.folder), "KUBECONFIG": os.devnull},
            capture_output=True,
            text=True,
        )

    def output(self, *arguments):
        done = self.call(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def objects(self, *arguments):
        return list(filter(None, yaml.safe_load_all(self.output(*arguments))))

    def files(self, *values):
        options = []
        for number, each in enumerate([LEAST, *values]):
            (self.folder / f"{number}.yaml").write_text(yaml.safe_dump(each))
            options += ["-f", f"{number}.yaml"]
        return options

    def render(self, *values, release="offloader", chart=CHART):
        return self.objects("template", release, chart, *self.files(*values))

    def refusal(self, *values):
        done = self.call("template", "offloader", CHART, *self.files(*values))
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr


@pytest.fixture
def helm(request, tmp_path):
    return Helm(getattr(request, "param", 4), tmp_path / "clone")


@pytest.fixture
def node(rig):
    node = Node(rig.folder, rig.s3.endpoint_url)
    keys = {"AWS_ACCESS_KEY_ID": rig.s3.access_key, "AWS_SECRET_ACCESS_KEY": rig.s3.secret_key}
    node.secrets["keys"] = keys
    yield node
    for pod in node.pods:
        pod.delete()
    for pod in node.pods:
        assert "Traceback" not in pod.log.read_text()


def on_the_stack(rig, **rules):
    own = {"envFromSecrets": ["keys"]}
    return {
        "config": {
            "pulsar": rig.settings["pulsar"],
            "store": {"url": rig.settings["store"]["url"]},
        },
        "policies": {"main": {"topics": [f"{rig.namespace}/*"], "older_than": "0s"} | rules},
        "run": own,
        "gateway": dict(own),
    }


def offload_a_ledger(rig, node, objects, topic):
    """Returns its messages, which the broker then no longer has."""
    node.run(objects, "Job")
    assert node.run(objects, "CronJob") == ""
    ledger, sent = rig.ledger(topic)
    assert node.run(objects, "CronJob") == ""
    rig.wait_until_trimmed(topic, ledger)
    return sent


def read(client, topic):
    reader = client.create_reader(f"persistent://{topic}", pulsar.MessageId.earliest)
    return [message["data"] for message in drain(reader)]


def everything():
    """Each section of the how-to, and every other value that adds to a manifest."""
    pod = {
        "env": [{"name": "TZ", "value": "UTC"}],
        "podLabels": {"team": "streams"},
        "podAnnotations": {"note": "a: b"},
        "nodeSelector": {"pool": "pulsar"},
        "tolerations": [{"key": "pulsar", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "priorityClassName": "high",
    }
    service = {
        "type": "LoadBalancer",
        "annotations": {"scheme": "internal"},
        "loadBalancerSourceRanges": ["10.0.0.0/8"],
    }
    rest = {
        "imagePullSecrets": [{"name": "registry"}],
        "run": pod | {"extraArgs": ["--max-rate", "50MB/s"]},
        "gateway": pod | {"adminApi": True, "listenHost": "[::]", "service": service},
    }
    return [*map(yaml.safe_load, re.findall(r"(?s)```yaml\n(.*?)```", PAGE)), rest]


@each_helm
def test_the_chart_passes_helm_s_lint(helm):
    for options in ([], helm.files(*everything())):
        assert "0 chart(s) failed" in helm.output("lint", "--strict", CHART, *options)


@pytest.mark.parametrize("options", [[], ["-k", "1.25"]], ids=["newest", "oldest"])
def test_what_it_renders_fits_kubernetes_schemas(helm, options):
    objects = helm.render() + helm.render(*everything())
    built_in = [each for each in objects if not each["apiVersion"].startswith("monitoring.")]
    file = helm.folder / "rendered.yaml"
    file.write_text(yaml.safe_dump_all(built_in))
    assert fitting_kubernetes_schemas(file, *options) == len(built_in) == 20


def test_each_value_for_a_pod_reaches_it(helm):
    *_, rest = values = everything()
    objects = helm.render(*values)
    for kind in WORKLOADS:
        pod = pod_of(objects, kind)
        for key in ("nodeSelector", "tolerations", "affinity", "priorityClassName"):
            assert pod["spec"][key] == rest["run"][key]
        assert pod["spec"]["imagePullSecrets"] == rest["imagePullSecrets"]
        assert pod["metadata"]["labels"]["team"] == "streams"
        assert pod["metadata"]["annotations"]["note"] == "a: b"
        assert rest["run"]["env"][0] in pod["spec"]["containers"][0]["env"]


@each_helm
def test_by_default_nothing_is_exposed_privileged_or_matched(helm):
    objects = helm.render()
    service = the(objects, "Service")["spec"]
    assert (service["type"], [each["port"] for each in service["ports"]]) == ("ClusterIP", [6660])
    config, policies = of_kind(objects, "ConfigMap")
    assert yaml.safe_load(config["data"]["offloader.yaml"]) == LEAST["config"]
    assert "data" not in policies
    assert the(objects, "Pod")["metadata"]["annotations"] == {"helm.sh/hook": "test"}
    for kind in WORKLOADS:
        spec = pod_of(objects, kind)["spec"]
        assert spec["automountServiceAccountToken"] is spec["enableServiceLinks"] is False
        assert spec["securityContext"]["runAsNonRoot"]
        user = spec["securityContext"]["runAsUser"]
        assert f"\nUSER {user}\n" in (DEPLOY / "Dockerfile").read_text()
        assert spec["containers"][0]["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }


def test_the_manifest_without_helm_schedules_the_same_run(helm):
    def essentials(objects):
        schedule = dict(the(objects, "CronJob")["spec"], suspend=False)
        job = dict(schedule.pop("jobTemplate")["spec"])
        [container] = job.pop("template")["spec"]["containers"]
        return schedule, job, [container[key] for key in ("args", "resources", "securityContext")]

    plain = list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))
    assert essentials(plain) == essentials(helm.render())


def test_each_selector_takes_the_gateways_of_its_release_and_no_other_pod(helm):
    ours, theirs = (helm.render(documented("Alerts"), release=name) for name in ("a", "b"))
    selectors = [the(ours, "Service")["spec"]["selector"]]
    for kind in ("Deployment", "PodDisruptionBudget", "PodMonitor"):
        selectors.append(the(ours, kind)["spec"]["selector"]["matchLabels"])
    pods = [pod_of(objects, kind) for objects in (ours, theirs) for kind in WORKLOADS]
    for selector in selectors:
        taken = [pod for pod in pods if selector.items() <= pod["metadata"]["labels"].items()]
        assert taken == [pod_of(ours, "Deployment")]


def test_the_longest_release_name_gives_names_that_kubernetes_allows(helm):
    objects = helm.render(release="a" * 53)
    assert len(the(objects, "CronJob")["metadata"]["name"]) <= 52
    assert max(len(each["metadata"]["name"]) for each in objects) <= 63


@pytest.mark.parametrize("annotation", re.findall(r"(?m)^\| \w+ \| `(.+?)`", PAGE))
def test_runs_and_gateways_each_have_their_own_cloud_role(helm, annotation):
    roles = ("run", "gateway", "run", "run")
    values = {role: {"serviceAccount": {"annotations": {annotation: role}}} for role in roles}
    objects = helm.render(values)
    accounts = {each["metadata"]["name"]: each for each in of_kind(objects, "ServiceAccount")}
    for kind, role in zip(WORKLOADS, roles, strict=True):
        pod = pod_of(objects, kind)
        assert pod["spec"]["serviceAccountName"] == f"offloader-{role}"
        assert accounts[f"offloader-{role}"]["metadata"]["annotations"] == {annotation: role}
        label = pod["metadata"]["labels"].get("azure.workload.identity/use")
        assert label == ("true" if "azure" in annotation else None)


def test_a_pod_is_given_only_its_own_secrets(helm):
    objects = helm.render(documented("Install"), documented("TLS and encryption keys"))

    def secrets(kind):
        spec = pod_of(objects, kind)["spec"]
        mounted = {each["secret"]["secretName"] for each in spec["volumes"] if "secret" in each}
        return mounted | {each["secretRef"]["name"] for each in spec["containers"][0]["envFrom"]}

    assert secrets("CronJob") == secrets("Pod") == {"run-token", "run-keys", "archive-keys"}
    assert secrets("Deployment") == {"gateway-token", "gateway-keys", "gateway-tls", "archive-keys"}


def test_a_new_setting_replaces_the_gateways_and_a_new_policy_does_not(helm):
    def gateways(*values):
        return pod_of(helm.render(*values), "Deployment")

    assert gateways(setting("config.gateway.cache", "1GiB")) != gateways()
    assert gateways({"policies": documented("Install")["policies"]}) == gateways()


def test_an_upgrade_never_changes_a_job_in_place_and_a_suspended_release_has_none(helm):
    def name(*values):
        return the(helm.render(*values), "Job")["metadata"]["name"]

    assert name() == name() != name({"image": "offloader:next"})
    suspended = helm.render(setting("run.suspend", True))
    assert the(suspended, "CronJob")["spec"]["suspend"]
    assert not of_kind(suspended, "Job")


@each_helm
def test_the_alerts_are_the_repository_s_own_also_in_a_packaged_chart(helm):
    def groups(name):
        return yaml.safe_load((DEPLOY / f"prometheus/{name}.yaml").read_text())["groups"]

    helm.output("package", CHART)
    [package] = helm.folder.glob("*.tgz")
    rules = the(helm.render(documented("Alerts"), chart=package), "PrometheusRule")
    assert rules["spec"]["groups"] == groups("alerts") + groups("gateway-alerts")
    assert rules["metadata"]["labels"]["release"] == "prometheus"
    (helm.folder / "rules.yaml").write_text(yaml.safe_dump(rules["spec"]))
    promtool("check", "rules", helm.folder / "rules.yaml")

    runs_alone = helm.render(documented("Alerts"), setting("gateway.enabled", False))
    assert the(runs_alone, "PrometheusRule")["spec"]["groups"] == groups("alerts")
    assert {"Deployment", "Service", "PodMonitor"}.isdisjoint(each["kind"] for each in runs_alone)


@each_helm
def test_no_secret_gets_into_a_configmap_or_an_error(helm):
    secret = {".".join(path): "hunter2" for path, field in walk(Config) if is_secret(field)}
    assert "pulsar.token" in secret
    secret["store.secret_key"] = "hunter2"
    secret["pulsar.admin_url"] = "https://me:hunter2@broker"
    secret["metrics.pushgateway"] = "https://me:a/hunter2@pushgateway"
    for path, text in secret.items():
        assert "hunter2" not in helm.refusal(setting(f"config.{path}", text))


@each_helm
@pytest.mark.parametrize(
    ("path", "wrong", "cause"),
    [
        ("image", "", "Set image"),
        ("config.store.url", " ", "Set config.store.url"),
        ("config.policies", "policies", "Remove config.policies"),
        ("config.gateway.listen", 7000, "Remove config.gateway.listen"),
        ("config.metrics.textfile", "m.prom", "config.metrics.pushgateway"),
        ("config.store.url", "file:///archive", "storeVolume.claimName"),
        ("config.pulsar.token_file", "/etc/offloader-secrets/pulsar/token", "Set secrets.pulsar"),
        ("policies.shop", {"older_than": "1h"}, "topics"),
        ("policies.shop", {"topics": ["a"], "older_than": "1h", "expire": "1d"}, "expire"),
        ("policies", {".shop": {"topics": ["a"], "older_than": "1h"}}, ".shop"),
        ("gateway.replica", 3, "replica"),
        ("gateway", {"coldOnly": True, "adminApi": True}, "no admin API"),
        ("gateway", {"kafkaApi": True, "service": {"type": "NodePort"}}, "advertised_address"),
        ("run.schedule", "5m", "schedule"),
        ("run.serviceAccount.create", False, "run.serviceAccount.name"),
        ("monitoring.enabled", True, "config.metrics.pushgateway"),
    ],
)
def test_a_wrong_value_is_refused_by_name(helm, path, wrong, cause):
    assert cause in helm.refusal(setting(path, wrong))


@pytest.mark.parametrize("url", ["file:///tmp/a", "file:///archives", "FILE:///archive/../tmp"])
def test_a_folder_that_is_not_on_the_volume_is_refused(helm, url):
    values = documented("A folder as the store"), setting("config.store.url", url)
    assert "at or under file:///archive" in helm.refusal(*values)


def test_the_how_to_leads_to_an_offloaded_ledger_that_two_gateways_serve(rig, helm, node, connect):
    build, _, *secrets, install, test = commands("Install")
    assert (ROOT / build[build.index("-f") + 1]).is_file()
    keys = node.secrets.pop("keys")
    for command in secrets:
        assert command[:4] == ["kubectl", "create", "secret", "generic"]
        name, (option, key, *_) = command[4], command[5].split("=")
        node.secrets[name] = keys if option == "--from-env-file" else {key: "any-token"}
    [values] = blocks("Install", "yaml")
    for written, ours in {
        "pulsar://pulsar-broker:6650": rig.settings["pulsar"]["service_url"],
        "http://pulsar-broker:8080": rig.settings["pulsar"]["admin_url"],
        "s3://history/pulsar": rig.settings["store"]["url"],
        "acme/shop": rig.namespace,
        "older_than: 1h": "older_than: 0s",  # in place of an hour's wait
    }.items():
        assert written in values
        values = values.replace(written, ours)

    def upgrade(values):
        (helm.folder / "values.yaml").write_text(values)
        assert install[:3] == ["helm", "upgrade", "--install"]
        return helm.objects("template", *install[3:])

    def run_command(written="{verify,--deep}"):
        template, logs = commands("Run a command")
        template = [each.replace("{verify,--deep}", written) for each in template]
        [pod] = helm.objects(*template[1 : template.index("|")])
        assert logs[-1] == pod["metadata"]["name"]
        return node.run([*of_kind(objects, "ConfigMap"), pod], "Pod")

    rig.retain()
    topic = rig.topic(held=False)
    objects = upgrade(values)
    assert json.loads(node.run(objects, "Job"))["archive"]["url"] == rig.settings["store"]["url"]
    gateways = node.serve(objects)
    assert test[:3] == ["helm", "test", install[3]]
    assert rig.namespace in node.run(objects, "Pod")
    node.run(objects, "CronJob")
    assert not rig.cursors(topic)

    objects = upgrade(values.replace("hold: false", ""))
    node.run(objects, "CronJob")
    ledger, sent = rig.ledger(topic)
    node.run(objects, "CronJob")
    rig.retain(minutes=0, megabytes=0)
    rig.wait_until_trimmed(topic, ledger)
    sent += rig.publish(topic, 3)

    service = the(objects, "Service")
    [port] = service["spec"]["ports"]
    assert f"`pulsar://{service['metadata']['name']}:{port['port']}`" in PAGE
    first, second = (connect(f"pulsar://{each.address(port['targetPort'])}") for each in gateways)
    assert read(first, topic) == read(second, topic) == sent
    assert [each.delete() for each in gateways] == [0, 0]

    assert "1 segment" in run_command()
    assert "`{unhold,--all}`" in PAGE
    # --all would visit the topics of every other test.
    assert "Removed 1 hold" in run_command(f"{{unhold,{topic}}}")


def test_with_no_policy_gateways_start_and_a_run_touches_no_topic(rig, helm, node):
    topic = rig.topic(held=False)
    rig.ledger(topic)
    objects = helm.render(on_the_stack(rig) | {"policies": {}}, setting("gateway.replicas", 1))
    node.run(objects, "Job")
    node.serve(objects)
    assert "No policy is enabled" in node.run(objects, "CronJob")
    assert rig.cursors(topic) == rig.objects("data/") == {}


def test_replicas_share_a_subscription_through_their_peer_ports(rig, helm, node, connect):
    topic = rig.topic(held=False)
    with HttpStub(lambda request: (200, "")) as pushgateway:
        alerts = documented("Alerts"), setting("config.metrics.pushgateway", pushgateway.url)
        objects = helm.render(on_the_stack(rig), *alerts)
        sent = offload_a_ledger(rig, node, objects, topic)
    assert value(pushgateway.requests[-1].body.decode(), "offloaded_messages_total") == len(sent)

    gateways = node.serve(objects)
    _idle, second = (
        connect(f"pulsar://{each.address('pulsar')}").subscribe(
            f"persistent://{topic}",
            "shared",
            consumer_type=pulsar.ConsumerType.Shared,
            initial_position=pulsar.InitialPosition.Earliest,
            receiver_queue_size=0,
        )
        for each in gateways
    )
    received = [second.receive().data()]
    [scraped] = the(objects, "PodMonitor")["spec"]["podMetricsEndpoints"]

    def forwarded():
        metrics = gateways[1].get(scraped["port"], "/metrics").text
        return value(metrics, "gateway_forwarded_consumers")

    wait_until(forwarded)
    received += [second.receive().data() for _ in sent[1:]]
    assert received == sent


def test_workers_and_the_admin_api_listen_at_the_ports_that_the_pod_declares(rig, helm, node):
    topic = rig.topic(held=False)
    more = {"gateway": {"replicas": 1, "adminApi": True}, "config": {"gateway": {"workers": 2}}}
    objects = helm.render(on_the_stack(rig), more)
    node.run(objects, "Job")
    [gateway] = node.serve(objects)

    assert len(gateway.container["ports"]) == 5
    for port in gateway.container["ports"]:
        socket.create_connection((gateway.ip, port["containerPort"])).close()
    _, admin = the(objects, "Service")["spec"]["ports"]
    listed = gateway.get(admin["targetPort"], f"/admin/v2/persistent/{rig.namespace}")
    assert f"persistent://{topic}" in listed.json()


def test_kafka_clients_are_sent_to_the_service(rig, helm, node):
    objects = helm.render(on_the_stack(rig), {"gateway": {"replicas": 1, "kafkaApi": True}})
    node.run(objects, "Job")
    [gateway] = node.serve(objects)
    service = the(objects, "Service")
    _, port = service["spec"]["ports"]

    with RawKafka(gateway.address(port["targetPort"])) as client:
        [broker] = client.ask(MetadataRequest(topics=())).brokers

    assert broker.host.startswith(f"{service['metadata']['name']}.")
    assert broker.port == port["port"]


def test_a_cold_only_gateway_uses_mounted_tls_token_and_encryption_key(rig, helm, node, connect):
    authority = Authority(rig.folder)
    certificate, key = (file.read_text() for file in authority.issue("gateway"))
    node.secrets |= {
        "gateway-tls": {"tls.crt": certificate, "tls.key": key},
        "archive-keys": {"main": base64.b64encode(os.urandom(32)).decode()},
        "clients": {"token": "for-clients"},
    }
    cold_only = {
        "gateway": {"replicas": 1, "coldOnly": True, "secrets": {"clients": "clients"}},
        "config": {"gateway": {"token_file": "/etc/offloader-secrets/clients/token"}},
    }
    tls = documented("TLS and encryption keys")
    values = on_the_stack(rig)
    values["policies"] = {"shop": values["policies"]["main"]}
    objects = helm.render(values, tls, cold_only)
    topic = rig.topic(held=False)
    sent = offload_a_ledger(rig, node, objects, topic)
    assert are_encrypted(rig) == [True]

    [gateway] = node.serve(objects)
    client = connect(
        f"pulsar+ssl://{gateway.address('pulsar')}",
        tls_trust_certs_file_path=str(authority.ca_file),
        authentication=pulsar.AuthenticationToken("for-clients"),
    )
    assert read(client, topic) == sent


def test_a_folder_on_the_volume_outlasts_the_pod_that_wrote_it(rig, helm, node, connect):
    volume = node.claims["history"] = rig.folder / "volume"
    volume.mkdir()
    folder = documented("A folder as the store")
    objects = helm.render(on_the_stack(rig), folder, setting("gateway.replicas", 1))
    topic = rig.topic(held=False)
    sent = offload_a_ledger(rig, node, objects, topic)

    assert list(volume.glob("data/**/*.parquet"))
    [gateway] = node.serve(objects)
    assert read(connect(f"pulsar://{gateway.address('pulsar')}"), topic) == sent


def test_long_and_odd_values_reach_offloader_as_they_were_written(rig, helm, node):
    topics = ["acme/shop/" + "long name " * 12 + "*", "no", "010", "acme/shop/订单 <&> #1: a"]
    values = on_the_stack(rig, topics=topics), {"command": ["policy", "list", "--json"]}
    listed = json.loads(node.run(helm.render(*values), "Pod"))
    [policy] = listed["policies"]
    assert [each.rpartition("/")[2] for each in policy["topics"]] == [
        each.rpartition("/")[2] for each in topics
    ]

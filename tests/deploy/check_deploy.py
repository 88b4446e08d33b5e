"""The checks that need more programs. `make check-deploy` runs them, and they install those."""

import os
import re
import shutil
import subprocess
import sysconfig

import httpx
import pytest

from localstack.process import LOOPBACK, free_port
from localstack.server import Server, http_client
from tests.deploy.programs import check, fitting_kubernetes_schemas, from_debian, promtool
from tests.support.operating import DEPLOY, ROOT, held_topic, namespace_path, value, values
from tests.support.stack import unique_name

SUCCESS = "last_success_timestamp_seconds"


class Pushgateway(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.address = f"{LOOPBACK}:{free_port()}"
        self.url = f"http://{self.address}"

    def command(self):
        program = from_debian("prometheus-pushgateway", "prometheus-pushgateway")
        return [program, f"--web.listen-address={self.address}", "--persistence.file="]

    def is_ready(self):
        return http_client(self.url).get("/-/ready").is_success


@pytest.fixture
def pushgateway(server_folder):
    server = Pushgateway(server_folder / unique_name("pushgateway"))
    server.start()
    yield server
    server.kill()


@pytest.mark.parametrize("name", ["alerts", "gateway-alerts"])
def test_the_alert_rules_load_and_fire_when_they_should(name):
    promtool("check", "rules", DEPLOY / f"prometheus/{name}.yaml")
    promtool("test", "rules", ROOT / f"tests/deploy/{name.replace('-', '_')}_test.yaml")


def test_the_metrics_of_a_gateway_s_workers_pass_prometheus_s_lint(rig, start_gateway):
    rig.run()
    gateway = start_gateway(rig, "--workers", "2")
    assert promtool("check", "metrics", input=gateway.get("/metrics").text) == ""


def test_the_textfile_passes_prometheus_s_lint(rig):
    rig.configure(metrics={"textfile": "m.prom"})
    rig.admin.post(f"{namespace_path(rig)}/messageTTL", json=7200).raise_for_status()
    rig.ledger(held_topic(rig, '订单 "1" \\'))
    rig.run()
    assert promtool("check", "metrics", input=(rig.folder / "m.prom").read_text()) == ""


def test_a_pushgateway_keeps_archives_apart_and_the_last_success(rig, make_rig, pushgateway):
    def held():
        return httpx.get(f"{pushgateway.url}/metrics").text

    other = make_rig()
    for each in (rig, other):
        each.configure(metrics={"pushgateway": pushgateway.url})
    ours, theirs = ({"archive": e.settings["store"]["url"], "scope": "all"} for e in (rig, other))
    topic = rig.topic("订单 100%")
    rig.ledger(topic)
    assert rig.cli("run", "--quiet").text == ""
    before = held()
    other.run()
    rig.run(topic)
    rig.policy(older_then="1h")
    rig.run(expect=2)

    after = held()
    assert value(after, SUCCESS, **ours) == value(before, SUCCESS, **ours) > 0
    assert value(after, "last_run_exit_code", **ours) == 2
    assert value(after, "last_run_exit_code", **theirs) == 0
    assert value(after, "runs_total", **ours) == 2
    assert value(after, "offloaded_messages_total", **ours) == 10
    assert value(after, "waiting_bytes", partition=topic, **ours) == 0

    rig.policy(topics=[f"{rig.namespace}/none"])
    rig.cli("unhold", topic)
    rig.run()
    assert values(held(), "waiting_bytes", **ours) == []


def test_systemd_accepts_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        text = unit.read_text().replace("/opt/offloader/bin", sysconfig.get_path("scripts"))
        (tmp_path / unit.name).write_text(text)
    # It exits 0 on an unknown key, and only says so.
    assert "offloader" not in check("systemd-analyze", "verify", *tmp_path.iterdir())


def test_the_manifest_fits_kubernetes_schemas():
    assert fitting_kubernetes_schemas(DEPLOY / "kubernetes.yaml") == 3


def build_image(folder, extras):
    """Runs the RUN steps of the Dockerfile's first stage, with its paths under `folder`."""
    source = folder / "source"
    source.mkdir()
    for kept in re.findall(r"(?m)^!(.+)$", (DEPLOY / "Dockerfile.dockerignore").read_text()):
        for path in ROOT.glob(kept):
            if path.is_dir():
                ignored = shutil.ignore_patterns("*.so", "__pycache__")
                shutil.copytree(path, source / path.name, ignore=ignored)
            else:
                shutil.copy(path, source)
    stage = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")[1]
    assert '\nARG EXTRAS=""\n' in stage
    script = "\n".join(f"({step}) || exit" for step in re.findall(r"(?m)^RUN (.+)$", stage))
    script = re.sub("/source|/opt/offloader", lambda path: f"{folder}{path[0]}", script)
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    environment = os.environ | {"EXTRAS": extras, "PATH": path, "PYTHONPATH": ""}
    return subprocess.run(
        ["/bin/sh", "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.mark.timeout(900)
def test_the_image_has_sql_and_the_extras_that_it_is_built_with(tmp_path):
    built = build_image(tmp_path, "dask")
    assert built.returncode == 0, built.stdout + built.stderr
    program = "import duckdb, pyiceberg, kio, distributed"
    check(tmp_path / "opt/offloader/bin/python", "-I", "-c", program)


def test_the_image_is_not_built_with_an_extra_that_does_not_exist(tmp_path):
    built = build_image(tmp_path, "dask,gsc")
    assert built.returncode == 1
    assert "EXTRAS may have only these" in built.stderr

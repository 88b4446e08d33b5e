"""Doctor's checks of the installation, the ports and the bucket."""

import http.client
import time
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.machinery import EXTENSION_SUFFIXES
from threading import Thread

import pytest

from offloader.doctor import kernels
from tests.support.fault_proxy import ACCESS_DENIED, Answer, FaultProxy
from tests.support.operating import closed_port, faults, namespace_path, set_quota
from tests.support.topics import internal_stats, wait_until


@pytest.fixture(autouse=True)
def topic(rig):
    rig.retain(minutes=60)
    return rig.topic(held=False)


@contextmanager
def altered(url, *, skew=0, version=None):
    """The real server, with its clock moved or another version."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            upstream = http.client.HTTPConnection(url.removeprefix("http://"))
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream.request(self.command, self.path, sent or None, dict(self.headers))
            reply = upstream.getresponse()
            body = reply.read()
            upstream.close()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            if version and self.path.endswith("/brokers/version"):
                body = version.encode()
            headers["date"] = formatdate(time.time() + skew, usegmt=True)
            headers["connection"] = "close"
            headers.pop("transfer-encoding", None)
            if self.command != "HEAD":
                headers["content-length"] = len(body)
            self.send_response_only(reply.status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def levels(rig, expect):
    return {each["check"]: each["level"] for each in faults(rig, expect)}


def test_a_healthy_set_up_passes_and_is_left_as_it_was(rig, topic):
    rig.publish(topic)
    before = internal_stats(rig.admin, topic)
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url})
        assert rig.cli("doctor").out.endswith("All is well.\n")
    written = [each.key for each in proxy.requests if each.method == "PUT"]
    assert written
    assert all(key.startswith(f"archive/{rig.prefix}/probe/") for key in written)
    assert rig.objects() == {}
    wait_until(lambda: not rig.cursors(topic), what="doctor's reader to go")
    assert internal_stats(rig.admin, topic)["ledgers"] == before["ledgers"]


def test_the_quota_of_a_stock_standalone_is_only_a_warning(rig):
    set_quota(rig, namespace_path(rig), limitSize=10 << 30)
    assert wait_until(lambda: levels(rig, 0)) == {"quota": "warning"}


def test_it_goes_on_after_a_failed_check(rig):
    rig.admin.post(f"{namespace_path(rig)}/messageTTL", json=86_400).raise_for_status()
    with closed_port() as address:
        rig.configure(
            pulsar={"service_url": f"pulsar://{address}"},
            store={"url": f"s3://no-bucket-{rig.prefix}/x"},
        )
        expected = {"binary-port": "error", "bucket": "error", "ttl": "warning"}
        assert levels(rig, 1) == expected


def test_the_bucket_is_checked_without_the_admin_port_or_policies(rig):
    rig.policy(older_then="1h")
    with closed_port() as address:
        rig.configure(pulsar={"admin_url": f"http://{address}"})
        checks = rig.cli("doctor", "--json", expect=1).json["checks"]
    found = {each["check"]: each["level"] for each in checks}
    assert (found["policies"], found["admin-port"], found["topics"]) == ("error", "error", "note")
    assert (found["binary-port"], found["writes"]) == ("ok", "ok")


def test_clocks_that_differ_and_an_old_broker_are_reported(rig):
    with (
        altered(rig.settings["pulsar"]["admin_url"], skew=-600, version="2.10.6") as admin_url,
        altered(rig.s3.endpoint_url, skew=150) as endpoint_url,
    ):
        rig.configure(pulsar={"admin_url": admin_url}, store={"endpoint_url": endpoint_url})
        found = {each["check"]: each for each in faults(rig, 3)}
    expected = {"version": "risk", "broker-clock": "risk", "store-clock": "warning"}
    assert {check: each["level"] for check, each in found.items()} == expected
    assert "ahead of the broker" in found["broker-clock"]["message"]
    assert "behind the store" in found["store-clock"]["message"]


@pytest.mark.usefixtures("on_localstack")
def test_a_bucket_in_another_region_is_reported(rig):
    bucket, where = f"west-{rig.prefix}", {"LocationConstraint": "eu-west-1"}
    rig.s3.client.create_bucket(Bucket=bucket, CreateBucketConfiguration=where)
    rig.configure(store={"url": f"s3://{bucket}/x", "region": "us-east-2"})
    assert [each["remedy"] for each in faults(rig, 0)] == ["Set store.region to eu-west-1."]
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        proxy.inject(Answer(301, "PermanentRedirect", headers={"x-amz-bucket-region": "eu-west-1"}))
        rig.configure(store={"endpoint_url": proxy.url})
        [refused] = faults(rig, 1)
    assert "is in eu-west-1. Set store.region" in refused["message"]


def test_a_store_that_ignores_conditions_or_hides_its_rules_is_reported(rig):
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        proxy.ignore_conditions()
        proxy.inject(ACCESS_DENIED, operation="GetBucketLifecycle")
        rig.configure(store={"endpoint_url": proxy.url})
        assert levels(rig, 1) == {"writes": "error", "lifecycle": "warning"}
        rig.configure(store={"single_writer": True})
        assert levels(rig, 0) == {"lifecycle": "warning"}


@pytest.mark.usefixtures("on_localstack")
def test_only_lifecycle_rules_that_reach_the_archive_are_risks(rig, bucket):

    def rule(name, prefix, **action):
        return {"ID": name, "Status": "Enabled", "Filter": {"Prefix": prefix}, **action}

    rules = [
        rule("logs", "logs/", Expiration={"Days": 1}),
        rule("tidy", "", Expiration={"Days": 30}),
        rule("freeze", "pulsar/data/", Transitions=[{"Days": 90, "StorageClass": "GLACIER"}]),
    ]
    client = rig.s3.client
    client.put_bucket_lifecycle_configuration(
        Bucket=bucket, LifecycleConfiguration={"Rules": rules}
    )
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    rig.configure(store={"url": f"s3://{bucket}/pulsar"})
    text = rig.cli("doctor", expect=3).text
    assert "'tidy' deletes objects after 30 days" in text
    assert "'freeze' moves objects to GLACIER" in text
    assert "NoncurrentVersionExpiration" in text
    assert "Found 2 risks." in text


def test_an_archive_of_another_cluster_is_an_error(rig):
    rig.run()
    rig.configure(pulsar={"cluster": "another"})
    assert levels(rig, 1) == {"archive": "error"}


def test_a_slow_or_mute_installation_and_an_idle_policy_are_warnings(rig, monkeypatch, tmp_path):
    (tmp_path / "wire").mkdir()
    for name in ("buffers.pxd", f"buffers{EXTENSION_SUFFIXES[0]}", "wire/frames.pxd"):
        (tmp_path / name).touch()
    monkeypatch.setattr(kernels, "PACKAGE", tmp_path)
    assert kernels.interpreted_kernels() == ["frames"]
    rig.configure(metrics={"textfile": "missing/offloader.prom"})
    rig.policy("idle", topics=[f"{rig.namespace}/nothing"])
    assert levels(rig, 0) == {"kernels": "warning", "metrics": "warning", "topics": "warning"}

"""Settings load from the file and the environment, and a mistake is named with its place."""

import traceback
from datetime import timedelta
from pathlib import Path

import pytest

from offloader.config import load_config
from offloader.config.starter import starter_config
from offloader.errors import UsageError

STORE = "store:\n  url: s3://history/pulsar\n"
PULSAR = "pulsar:\n  service_url: pulsar://127.0.0.1:6650\n  admin_url: http://127.0.0.1:8080\n"
SECRET = "hunter2"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OFFLOADER_CONFIG", raising=False)


def load(text):
    Path("offloader.yaml").write_text(text, encoding="utf-8")
    return load_config()


def refusal(text):
    with pytest.raises(UsageError) as caught:
        load(text)
    assert "\n" not in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_a_reader_needs_only_the_store(tmp_path):
    config = load(STORE + "pulsar:\nrun:\n  # readers: 8\n")
    assert (config.store.bucket, config.store.prefix) == ("history", "pulsar/")
    assert (config.policies, config.run.readers) == (tmp_path / "policies", 4)
    with pytest.raises(UsageError, match=r"pulsar\.service_url"):
        config.require_pulsar()


def test_each_setting_reads_its_own_text():
    config = load(
        STORE + "  single_writer: Yes\n  sse: KMS\n  region: no\n"
        "pulsar:\n  service_url: PULSAR://a:6650, b:6650/\n  admin_url: http://a/\n  cluster: 010\n"
        "run: {readers: 010, memory: 2 GiB, workers: null}\nmetrics: {listen: 9464}\n"
    )
    assert (config.store.single_writer, config.store.sse, config.store.region) == (
        True,
        "kms",
        "no",
    )
    assert config.pulsar.service_url == "pulsar://a:6650,b:6650"
    assert (config.pulsar.admin_url, config.pulsar.cluster) == ("http://a", "010")
    assert (config.run.readers, config.run.memory, config.run.workers) == (10, 2**31, None)
    assert config.metrics.listen == "127.0.0.1:9464"


@pytest.mark.parametrize(
    ("written", "url", "prefix"),
    [("s3://bkt/", "s3://bkt", ""), ("S3://bkt/a b/历史#1/", "s3://bkt/a b/历史#1", "a b/历史#1/")],
)
def test_an_archive_has_one_url(written, url, prefix):
    store = load(f"store:\n  url: {written}").store
    assert (store.url, store.prefix) == (url, prefix)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STORE + "  endpont_url: x", ":3: unknown key 'endpont_url'. Did you mean endpoint_url?"),
        (STORE + "endpoint_url: x", ":3: unknown key 'endpoint_url'. It belongs indented under st"),
        (STORE + "  policies: x", ":3: unknown key 'policies'. It belongs at the top level"),
        ("store.url: s3://abc", "It belongs indented under store"),
        ("Store:\n  url: s3://abc", "Did you mean store?"),
        (STORE + "  url: s3://other", ":3: 'url' is already set on line 2"),
        (STORE + "  timeout: 30", ":3: store.timeout: '30' has no unit"),
        (STORE + "  timeout: 0s", ":3: store.timeout must be longer than 0s"),
        (STORE + "  region:", ":3: store.region has no value"),
        (STORE + "  sse: aes", ":3: store.sse must be 's3' or 'kms'"),
        (STORE + "  kms_key_id: k", "only with `sse: kms`"),
        (STORE + "run:\n  readers: 0", ":4: run.readers must be greater than or equal to 1"),
        (STORE + "run:\n  memory: 64MiB", ":4: run.memory must be at least 384 MiB"),
        (STORE + "prices:\n  bookie_gb_month: $0.08", "no currency sign"),
        (STORE + "policies: [a, b]", ":3: policies must be a single value"),
        (STORE + "pulsar:\n  admin_url: http://a", ":3: pulsar.service_url is missing"),
        (STORE + PULSAR.replace("pulsar://", "http://"), "must start with pulsar://"),
        (STORE + PULSAR.replace("8080", "80800"), "valid host and port"),
        (STORE + PULSAR + "  tls: {ca_file: ca.pem}", "would not use TLS"),
        (STORE + PULSAR + "  tls: {cert_file: c.pem}", "both cert_file and key_file"),
        (STORE + PULSAR + "  tls: {server_name: a}", "would not use TLS"),
        (STORE + PULSAR + "  tls: {server_name: 'https://a'}", "must be a host alone"),
        (STORE + PULSAR + "  tls: {verify_hostname: no}", "needs ca_file"),
        (STORE + PULSAR + "  tls: {verify_hostname: no, server_name: a}", "Keep one"),
        ("store: s3://abc", ":1: store must have settings indented under it"),
        ("store:\n  url: s3://abc--usw2-az1--x-s3/x", ":2: store.url names a directory bucket"),
        ("store:\n  url: s3://abc/../x", "prefix without"),
        ("store:\n  url: s3://abc/${STAGE}", "not expanded"),
        ("", "store is missing"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STORE + PULSAR + f"  token: {SECRET}", "OFFLOADER_PULSAR__TOKEN"),
        (STORE + PULSAR + f"  oauth2: {{client_secret: {SECRET}}}", "client_secret_file"),
        (STORE + PULSAR + f"  tokn: {SECRET}", "Did you mean token?"),
        (STORE + PULSAR + f"  token:{SECRET}\n", "not valid YAML"),
        (STORE + PULSAR + f'  token: "{SECRET}', "not valid YAML"),
        (STORE + PULSAR + f"  token: *{SECRET}", "quotes"),
        (STORE + PULSAR + f"  token: !{SECRET}", "tag"),
        (STORE + f"pulsar: {{token:{SECRET}}}", "unknown key 'token...'"),
        (STORE + f"  secret_key: {SECRET}", "boto3"),
        (STORE + PULSAR.replace("://", f"://me:{SECRET}@"), "password"),
        (STORE + f"  endpoint_url: http://me:{SECRET}@a", "password"),
        (STORE + f"  endpoint_url: http://a?key={SECRET}", "query"),
        (STORE + f"  endpoint_url: http://me:{SECRET}", "valid host"),
        (f"store:\n  url: s3://me:{SECRET}/x@bucket", "password"),
    ],
)
def test_a_secret_in_the_file_is_refused_and_not_repeated(text, message):
    assert message in refusal(text)


def test_a_secret_from_the_environment_is_never_shown(monkeypatch):
    monkeypatch.setenv("OFFLOADER_PULSAR__TOKEN", f"{SECRET}\n")
    config = load(STORE + PULSAR)
    assert config.pulsar.token.get_secret_value() == SECRET
    assert SECRET not in repr(config) + config.model_dump_json()
    assert "one way to authenticate" in refusal(STORE + PULSAR + "  token_file: t")


def test_the_environment_overrides_the_file(monkeypatch):
    monkeypatch.setenv("OFFLOADER_STORE__TIMEOUT", "5s")
    store = load(STORE + "  timeout: 1min").store
    assert (store.url, store.timeout) == ("s3://history/pulsar", timedelta(seconds=5))


def test_the_environment_alone_is_enough(monkeypatch):
    with pytest.raises(UsageError, match="offloader init"):
        load_config()
    monkeypatch.setenv("OFFLOADER_STORE__URL", "s3://history")
    assert load_config().store.bucket == "history"
    with pytest.raises(UsageError, match=r"Cannot read named\.yaml"):
        load_config("named.yaml")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("OFFLOADER_STORE_URL", "s3://abc", "Did you mean OFFLOADER_STORE__URL?"),
        ("OFFLOADER_PULSAR__TOKN", SECRET, "Did you mean OFFLOADER_PULSAR__TOKEN?"),
        ("OFFLOADER_CONFG", "x", "Did you mean OFFLOADER_CONFIG?"),
        ("OFFLOADER_PORT", "9464", "is not a setting"),
        ("OFFLOADER_STORE__URL", "", "OFFLOADER_STORE__URL: store.url has no value"),
        ("OFFLOADER_RUN__READERS", "many", "OFFLOADER_RUN__READERS: run.readers must be a whole"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    assert message in refusal(STORE)


def test_the_variables_of_kubernetes_services_are_not_settings(monkeypatch):
    plain = load(STORE)
    for service in ("OFFLOADER", "OFFLOADER_METRICS"):
        monkeypatch.setenv(f"{service}_PORT", "tcp://127.0.0.1:9464")
        for suffix in ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_9464_TCP_ADDR"):
            monkeypatch.setenv(f"{service}_{suffix}", "1")
    assert load(STORE) == plain


def test_paths_start_at_the_file_or_for_a_variable_at_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/token").symlink_to("..data/token")
    (tmp_path / "etc/a.yml").write_text(STORE + PULSAR + "  token_file: token\npolicies: ~/rules")
    monkeypatch.setenv("OFFLOADER_CONFIG", "etc/a.yml")
    monkeypatch.setenv("OFFLOADER_METRICS__TEXTFILE", "out.prom")
    config = load_config()
    assert config.pulsar.token_file == tmp_path / "etc/token"
    assert config.policies == Path.home() / "rules"
    assert config.metrics.textfile == tmp_path / "out.prom"


def test_either_suffix_is_found_but_not_both():
    Path("Offloader.YML").write_text(STORE)
    assert load_config().store.bucket == "history"
    assert "has both" in refusal(STORE)


def test_the_starting_file_holds_exactly_what_it_was_given():
    config = load(starter_config(store_url="s3://abc/x: #y", endpoint_url="http://[::1]:9000"))
    assert (config.store.prefix, config.store.endpoint_url) == ("x: #y/", "http://[::1]:9000")
    assert config.pulsar.service_url == "pulsar://127.0.0.1:6650"

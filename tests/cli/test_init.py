"""`init`, and what a user sees when something is not set up."""

import json
import socket

import pytest
import yaml

from tests.support.fault_proxy import FaultProxy


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def fresh(rig):
    """The rig with no files, and the options that make `init` write its settings."""
    rig.config_path.unlink()
    (rig.folder / "policies/main.yaml").unlink()
    settings = rig.settings["pulsar"] | rig.settings["store"]
    settings["store_url"] = settings.pop("url")
    return {f"--{name.replace('_', '-')}": value for name, value in settings.items()}


def init(rig, options, **expectation):
    return rig.cli("init", *(f"{name}={value}" for name, value in options.items()), **expectation)


def test_init_writes_files_that_run_and_can_be_repeated(rig, fresh):
    options = fresh | {"--topics": f"{rig.namespace}/*", "--older-than": "0s"}

    assert "conditional writes work" in init(rig, options).text
    assert list(rig.objects()) == ["archive.json"]
    assert "Wrote" not in init(rig, options).out
    assert "Edit the file" in init(rig, {"--store-url": "s3://other/x"}, expect=2).err
    topic = rig.topic()
    rig.ledger(topic)
    assert rig.run()["ledgers"] == 1


def test_init_without_a_bucket_leaves_a_file_that_must_be_edited(rig, fresh):
    assert "Next: set store.url" in init(rig, {}).text

    assert "store.url is still the placeholder" in rig.cli("run", expect=2).err


def test_init_writes_down_the_servers_that_the_environment_names(rig, fresh, monkeypatch):
    with monkeypatch.context() as shell:
        for section in ("pulsar", "store"):
            for key, value in rig.settings[section].items():
                shell.setenv(f"OFFLOADER_{section}__{key}".upper(), value)
        other = {"--store-url": "s3://other/x"}
        assert "differs from OFFLOADER_STORE__URL" in init(rig, other, expect=2).err
        assert "covers public/default/*" in init(rig, {}).text

    assert yaml.safe_load(rig.config_path.read_text()) == rig.settings


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--store-url=history", "--store-url: store.url must look like s3://"),
        ("--admin-url=http://me:secret@127.0.0.1", "--admin-url: pulsar.admin_url must not hold"),
        ("--rebind", "--rebind needs --store-url"),
    ],
)
def test_init_names_the_option_that_is_wrong_and_writes_nothing(rig, fresh, option, message):
    assert message in rig.cli("init", option, expect=2).err
    assert not rig.config_path.exists()


def test_init_writes_nothing_for_a_missing_bucket(rig, fresh):
    result = init(rig, fresh | {"--store-url": "s3://no-such-bucket/x"}, expect=2)

    assert "no-such-bucket" in result.err
    assert not rig.config_path.exists()


def test_a_store_that_ignores_conditions_needs_a_declared_single_writer(rig):
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        proxy.ignore_conditions()
        rig.configure(store={"endpoint_url": proxy.url})
        assert "single_writer" in rig.cli("run", expect=2).err
        assert rig.objects() == {}

        rig.configure(store={"single_writer": True})
        topic = rig.topic()
        _, sent = rig.ledger(topic)
        rig.run()
        assert rig.values(topic, "--cold-only") == sent


@pytest.mark.parametrize("command", ["run", "plan", "status", "read", "schema", "sql"])
@pytest.mark.parametrize("down", ["broker", "store"])
def test_a_service_that_is_down_gives_one_message(rig, closed_port, command, down):
    topic = rig.topic()
    address = f"127.0.0.1:{closed_port}"
    if down == "broker":
        rig.configure(
            pulsar={"service_url": f"pulsar://{address}", "admin_url": f"http://{address}"}
        )
    else:
        rig.configure(store={"endpoint_url": f"http://{address}"})

    result = rig.cli(command, f'from "{topic}"' if command == "sql" else topic, expect=1)

    assert address in result.err
    can_do_without = down == "broker" and command in ("read", "schema", "sql")
    assert ("--cold-only" in result.err) == can_do_without
    assert (result.out, len(result.err.splitlines())) == ("", 1)


def test_a_binary_port_that_is_down_gives_one_message_for_all_partitions(rig, closed_port):
    rig.topic(partitions=3)
    rig.configure(pulsar={"service_url": f"pulsar://127.0.0.1:{closed_port}"})

    assert len(rig.cli("run", expect=1).err.splitlines()) == 1


@pytest.mark.parametrize("command", ["run", "plan", "status", "read", "ls"])
def test_an_unknown_topic_is_a_usage_error(rig, command):
    rig.topic()

    assert "nope" in rig.cli(command, f"{rig.namespace}/nope", expect=2).err


def test_readers_refuse_a_place_with_no_archive_or_a_later_format(rig):
    assert "no archive" in rig.cli("ls", expect=2).err

    rig.put("archive.json", json.dumps({"format": 3}))
    assert "format 3" in rig.cli("ls", expect=2).err


def test_policies_and_topics_that_miss_each_other_are_reported(rig):
    topic = rig.topic(held=False)
    rig.policy(topics=[f"{rig.namespace}/typo"])

    result = rig.cli("plan", "--json")

    assert "Policy main matches no topic" in result.err
    assert topic in result.json["uncovered"]


def test_a_copied_archive_reads_at_once_and_writes_after_rebinding(rig, make_rig):
    topic = rig.topic()
    _, old = rig.ledger(topic)
    rig.run()
    copy = make_rig(namespace=rig.namespace)
    for key in rig.objects():
        copy.put(key, rig.get(key))
    _, new = rig.ledger(topic)

    assert copy.values(topic) == old + new
    assert "init --rebind" in copy.cli("run", expect=2).err
    copy.cli("init", "--rebind")
    assert copy.run()["ledgers"] == 1
    assert copy.values(topic, "--cold-only") == old + new
    assert sum(name.startswith("offloader-archive") for name in rig.cursors(topic)) == 2


def test_an_archive_of_another_cluster_is_not_written_to(rig):
    rig.topic()
    rig.configure(pulsar={"cluster": "elsewhere"})

    assert "belongs to cluster standalone" in rig.cli("run", expect=2).err


def test_init_can_start_a_trial_that_leaves_nothing_on_the_broker(rig, fresh):
    options = [f"{name}={value}" for name, value in fresh.items()]
    rig.retain()

    assert "trial" in rig.cli("init", *options, "--topics", f"{rig.namespace}/*", "--no-hold").text

    assert rig.cursors(rig.topic()) == {}
    assert rig.cli("policy", "show", "default", "--json").json["hold"] is False

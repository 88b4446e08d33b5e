"""What the tests of operations share."""

import socket
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def values(text, name, **labels):
    """Of the samples of `offloader_NAME` that have these labels."""
    return [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"offloader_{name}" and labels.items() <= sample.labels.items()
    ]


def value(text, name, **labels):
    [found] = values(text, name, **labels)
    return found


@contextmanager
def closed_port():
    """A loopback address that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def set_quota(rig, place, kind="destination_storage", policy="producer_request_hold", **limit):
    body = {"limitSize": -1, "limitTime": -1, "policy": policy} | limit
    reply = rig.admin.post(f"{place}/backlogQuota", params={"backlogQuotaType": kind}, json=body)
    reply.raise_for_status()


def use_token(rig, token):
    (rig.folder / "token").write_text(token)
    rig.configure(pulsar={"token_file": "token"})


def held_topic(rig, name):
    """For a name that would not do as a pattern."""
    topic = rig.topic(name, held=False)
    rig.run()
    return topic


def namespace_path(rig):
    return f"/admin/v2/namespaces/{rig.namespace}"


def faults(rig, expect=None):
    """What doctor finds, from warnings up."""
    checks = rig.cli("doctor", "--json", expect=expect).json["checks"]
    return [each for each in checks if each["level"] not in ("ok", "note")]


def decisions(rig, *arguments):
    """What `plan` says of the only partition, by ledger id."""
    [partition] = rig.cli("plan", "--json", *arguments).json["partitions"]
    return {each["ledger"]: each for each in partition["ledgers"]}

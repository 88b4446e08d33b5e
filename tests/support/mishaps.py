"""What an admin, or the broker itself, can do to a topic behind a run's back."""

from offloader.config import load_config
from offloader.offload.hold.names import HoldNames
from offloader.positions import Position
from offloader.topics import Topic
from tests.support.topics import topic_path


def hold_name(rig):
    return HoldNames.of(load_config(rig.config_path)).current


def hold_position(rig, topic):
    return Position(*map(int, rig.cursors(topic)[hold_name(rig)]["markDeletePosition"].split(":")))


def head_of(rig, topic):
    with rig.context() as context:
        return context.catalog.partition(Topic.parse(topic), 1).head


def clear_backlog(rig, topic):
    rig.admin.post(f"{topic_path(topic)}/subscription/{hold_name(rig)}/skip_all").raise_for_status()


def delete_hold(rig, topic):
    path = f"{topic_path(topic)}/subscription/{hold_name(rig)}"
    rig.admin.delete(path, params={"force": True}).raise_for_status()


def lose(rig, topic, count=5):
    """Publish a ledger and have the broker delete it, with all before it."""
    ledger, _ = rig.ledger(topic, count)
    clear_backlog(rig, topic)
    rig.wait_until_trimmed(topic, ledger)


def set_quota(rig, policy, *, size=-1, seconds=-1):
    rig.admin.post(
        f"/admin/v2/namespaces/{rig.namespace}/backlogQuota",
        params={"backlogQuotaType": "destination_storage" if size > 0 else "message_age"},
        json={"limitSize": size, "limitTime": seconds, "policy": policy},
    ).raise_for_status()


def lift_quotas(rig):
    for kind in ("destination_storage", "message_age"):
        path = f"/admin/v2/namespaces/{rig.namespace}/backlogQuota"
        rig.admin.delete(path, params={"backlogQuotaType": kind}).raise_for_status()


def set_namespace(rig, setting, value):
    rig.admin.post(f"/admin/v2/namespaces/{rig.namespace}/{setting}", json=value).raise_for_status()


def findings(report, level):
    """The texts of that level, from `run --json`."""
    return [each["message"] for each in report["findings"] if each["level"] == level]

"""Topic chores over the admin API, independent of the code under test.

`admin` is an httpx client on the admin port. `topic` is "tenant/ns/name", with or without
"persistent://", or anything whose str() is. All but `create_topic` take one partition.
"""

import time
from urllib.parse import quote


def wait_until(condition, *, timeout=60, what=None, interval=0.05):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout}s for {what or condition.__qualname__}")
        time.sleep(interval)
    return value


def topic_path(topic):
    """The topic's place in the admin API."""
    parts = str(topic).removeprefix("persistent://").split("/", 2)
    return "/admin/v2/persistent/" + "/".join(quote(part, safe="") for part in parts)


def create_topic(admin, topic, *, partitions=0):
    """Create it and return its full name."""
    path = topic_path(topic) + ("/partitions" if partitions else "")
    reply = admin.put(path, json=partitions or None)
    if reply.is_server_error:  # Seen, rarely, for the first topic of a new namespace.
        print(f"Creating {topic} again after: {reply.text}")
        reply = admin.put(path, json=partitions or None)
        assert reply.is_success or reply.status_code == 409, reply.text
    else:
        reply.raise_for_status()
    for name in [f"{topic}-partition-{index}" for index in range(partitions)] or [topic]:
        _wait_until_recovered(admin, name)
    return "persistent://" + str(topic).removeprefix("persistent://")


def _wait_until_recovered(admin, topic):
    """What is published while the transaction buffer recovers stays hidden until the next one."""
    wait_until(lambda: _buffer_state(admin, topic) not in ("None", "Initializing"))


def load(admin, topic):
    """Until it takes messages. A recovery that fails closes the topic, so that loads it again."""

    def is_ready():
        internal_stats(admin, topic)
        return _buffer_state(admin, topic) in ("Ready", "NoSnapshot", "FirstSnapshotting", "Off")

    wait_until(is_ready, what=f"{topic} to recover its transaction buffer")


def _buffer_state(admin, topic):
    path = topic_path(topic).replace("v2/persistent", "v3/transactions/transactionBufferStats", 1)
    reply = admin.get(path)
    if reply.is_success:
        return reply.json()["state"]
    return "Unloaded" if reply.status_code in (404, 500) else "Off"


def set_retention(admin, namespace, *, minutes=-1, megabytes=-1):
    """By default keep everything. Without retention or a subscription a sealed ledger goes."""
    retention = {"retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes}
    admin.post(f"/admin/v2/namespaces/{namespace}/retention", json=retention).raise_for_status()


def internal_stats(admin, topic):
    """Loads the topic, waiting out an unload that is still under way."""

    def loaded():
        reply = admin.get(f"{topic_path(topic)}/internalStats")
        return not reply.is_server_error and reply.raise_for_status().json()

    return wait_until(loaded, what=f"{topic} to load")


def ledger_ids(admin, topic):
    """Oldest first. The last is the open ledger."""
    return [ledger["ledgerId"] for ledger in internal_stats(admin, topic)["ledgers"]]


def seal(admin, topic):
    """Close the open ledger and return its id. A ledger closed empty vanishes."""
    open_ledger = ledger_ids(admin, topic)[-1]
    admin.put(f"{topic_path(topic)}/unload").raise_for_status()
    wait_until(lambda: ledger_ids(admin, topic)[-1] != open_ledger, what=f"{topic} to roll over")
    load(admin, topic)
    return open_ledger


def wait_until_trimmed(admin, topic, ledger):
    """Wait for the broker to delete `ledger`, and so all before it."""
    wait_until(lambda: ledger_ids(admin, topic)[0] > ledger, what=f"ledger {ledger} to be trimmed")


def compact(admin, partition):
    """Through the last message that it has now."""
    path = f"{topic_path(partition)}/compaction"
    last = internal_stats(admin, partition)["lastConfirmedEntry"]

    def is_compacted():
        if admin.get(path).json()["status"] == "RUNNING":
            return False
        cursor = internal_stats(admin, partition)["cursors"].get("__compaction", {})
        if not (is_done := cursor.get("markDeletePosition") == last):
            admin.put(path)  # One that starts before the message can be read does nothing.
        return is_done

    wait_until(is_compacted)

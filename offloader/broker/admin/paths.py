"""The paths of the admin API, relative to /admin/v2/."""

from urllib.parse import quote

from offloader.topics import Topic


def path_part(name: str) -> str:
    """`name`, escaped so that it stays one part of a path."""
    return name.replace(".", "%2E") if name in (".", "..") else quote(name, safe="")


def namespace_path(topic: Topic) -> str:
    return f"namespaces/{path_part(topic.tenant)}/{path_part(topic.namespace)}"


def topic_path(topic: Topic) -> str:
    names = (topic.tenant, topic.namespace, topic.local_name)
    return "persistent/" + "/".join(map(path_part, names))


def subscription_path(partition: Topic, name: str) -> str:
    # The broker decodes a subscription's name twice.
    return f"{topic_path(partition)}/subscription/{path_part(path_part(name))}"

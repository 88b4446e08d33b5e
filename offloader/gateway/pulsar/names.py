"""Topics and subscriptions as clients name them."""

from dataclasses import replace

from offloader.errors import UsageError
from offloader.topics import Topic


def partition_named(name: bytes) -> Topic | None:
    """None for what cannot have a history: a system topic, or one that is not persistent."""
    try:
        text = name.decode()
        if text == text.rstrip():
            topic = Topic.parse(text)
        else:
            # Parsing forgives the trailing space of a typed name, but here it is part of the name.
            marked = Topic.parse(f"{text}.")
            topic = replace(marked, name=marked.name[:-1])
    except (UnicodeDecodeError, UsageError):
        return None
    return None if topic.is_system or not topic.url.endswith(text) else topic

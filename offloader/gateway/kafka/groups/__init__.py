"""Kafka's consumer groups. Any gateway serves any group, which is one object in the bucket.

A request goes from its handler through `guarded` to the group's `coordinator`, which applies a rule
of `membership` or `commits` to what is stored.
"""

"""A cold history on the real stack, for the tests that then damage or delete it."""


def segment_key(rig, ledger):
    [key] = [key for key in rig.objects("data/") if key.endswith(f"{ledger:019}.parquet")]
    return key


def offloaded(rig, count):
    """A topic with this many cold ledgers, and the values of each."""
    topic = rig.topic()
    ledgers = dict(rig.ledger(topic, 3) for _ in range(count))
    rig.run()
    return topic, ledgers


def joined(ledgers):
    return [value for values in ledgers.values() for value in values]

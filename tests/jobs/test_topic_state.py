"""A survey fetches a topic's record unless the listing proves what it says."""

from offloader.catalog import cluster_state, keys
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import survey
from offloader.policy.files import load_policies
from offloader.topics import Topic


def test_only_a_record_that_has_changed_since_the_first_run_is_fetched(rig, monkeypatch):
    made = [rig.topic(name, held=False) for name in ("plain", "edited", "damaged")]
    plain, edited, damaged = map(Topic.parse, made)
    split = Topic.parse(rig.topic("split", partitions=2, held=False))
    rig.run()
    with rig.context() as context:
        catalog, parallel, fetched = context.catalog, ParallelMap(), set()
        catalog.edit_topic(edited, lambda record: record.changed(note="of a later release"))
        catalog.store.put(keys.topic_record(damaged), b"{")
        stored = {name: catalog.topic(name) for name in (plain, edited, split)}
        get = catalog.store.get
        monkeypatch.setattr(catalog.store, "get", lambda key: fetched.add(key) or get(key))

        _, topics = survey(context, load_policies(context.config.policies), [], parallel)

    assert {topic.name: topic.record for topic in topics} == stored
    assert [(each.code, each.topic) for each in parallel.findings] == [("damage", damaged)]
    fetched = {key for key in fetched if not key.startswith(cluster_state.PREFIX)}  # no record
    assert fetched == {keys.topic_record(edited), keys.topic_record(damaged)}

"""A topic of several partitions, each a ModelBroker."""

from tests.support.model_broker import ModelBroker


class ModelCluster:
    """Stands in for `Broker` and its `admin`. A call that names a partition goes to that one."""

    def __init__(self, topic, count, limits, chance, clock):
        self.admin = self
        self._count = count
        names = [topic.partition(index) for index in range(count)] or [topic]
        self.partitions = {name: ModelBroker(name, limits, chance, clock) for name in names}

    def partitions_in(self, _tenant, _namespace):
        return list(self.partitions)

    def partition_count(self, _topic):
        return self._count

    def __getattr__(self, name):
        first = next(iter(self.partitions.values()))
        if not callable(getattr(first, name)):
            return getattr(first, name)

        def call(*arguments, **options):
            owner = self.partitions.get(arguments[0], first) if arguments else first
            return getattr(owner, name)(*arguments, **options)

        return call

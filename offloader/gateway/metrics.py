"""What the gateway tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector


class Metrics:
    """No label has a client's text, so clients cannot make them grow."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.connections = self._gauge("connections", "Client connections.")
        self.consumers = self._gauge("consumers", "Consumers of persistent topics.")
        self.cold_subscriptions = self._gauge(
            "cold_subscriptions", "Subscriptions that have a cold backlog."
        )
        self.stalled_subscriptions = self._gauge(
            "stalled_subscriptions", "Subscriptions that a fault holds up. The log has the cause."
        )
        self.owned_subscriptions = self._gauge(
            "owned_subscriptions", "Subscriptions whose cold backlog this gateway has the lease on."
        )
        self.forwarded_consumers = self._gauge(
            "forwarded_consumers", "Consumers sent on to the gateway that owns their subscription."
        )
        self.store_down = self._gauge("store_down", "1 while the store does not answer.")
        self.cold_entries = self._counter("cold_entries", "Entries sent from the bucket.")
        self.fetched_bytes = self._counter("fetched_bytes", "Bytes of segments put in the cache.")
        self.cache_bytes = self._gauge("cache_bytes", "How much of gateway.cache is in use.")
        self.relayed_bytes = self._counter("relayed_bytes", "Bytes relayed.", "sender")
        self.failures = self._counter("failures", "Failed lookups, reads and saves.", "error")
        self.refused_connections = self._counter(
            "refused_connections", "Connections that the gateway itself ended.", "reason"
        )
        self.kafka_requests = self._counter("kafka_requests", "Kafka requests answered.", "api")
        self.kafka_errors = self._counter(
            "kafka_errors", "Topics and partitions that were answered with an error.", "code"
        )
        self.kafka_sent_bytes = self._counter("kafka_sent_bytes", "Bytes sent to Kafka clients.")
        self.kafka_waiting_bytes = self._gauge(
            "kafka_waiting_bytes", "Bytes of answers that Kafka clients have not taken yet."
        )

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"offloader_gateway_{name}", meaning, registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"offloader_gateway_{name}", meaning, labels, registry=self.registry)

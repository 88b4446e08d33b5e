pytest_plugins = [
    "tests.support.environment",
    "tests.support.stack",
    "tests.support.metadata_stores",
    "tests.support.private_brokers",
    "tests.support.java",
    "tests.support.brokers",
    "tests.support.broker_proxy",
    "tests.support.stores",
    "tests.support.rig",
    "tests.support.gateway",
    "tests.support.typed_topics",
    "tests.support.tables",
]

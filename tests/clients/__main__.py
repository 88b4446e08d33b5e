"""Install what these tests need, then run them where loopback is the only network.

Flink listens on every address, whatever it is told. Arguments go to pytest.
"""

import os
from pathlib import Path

from localstack.programs import KAFKA_3, KAFKA_4, nginx
from tests.clients import programs
from tests.support.loopback_only import run_tests
from tests.support.replicas import THROUGH_REPLICAS

# With the twin comparisons of the Python and Java clients, this time behind a load balancer.
_TESTS = [
    Path(__file__).parent,
    *(
        Path(__file__).parent.parent / f"gateway/subscriptions/test_{each}.py"
        for each in ("readers", "durable")
    ),
]


def install():
    nginx()
    programs.go_witness()
    programs.flink_jars()
    programs.kafka_witness(KAFKA_3)
    programs.kafka_witness(KAFKA_4)
    programs.kafka_tools()
    programs.kcat()
    programs.spark_kafka_source()


os.environ[THROUGH_REPLICAS] = "1"
run_tests(__package__, install, _TESTS)

"""Spark in local mode, on loopback, for the tests and the benchmarks."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from pyspark.sql import SparkSession

from localstack import programs


@contextmanager
def local_spark(folder: Path, jars: Iterable[Path] = ()) -> Iterator[SparkSession]:
    """Once in a process, since its JVM ends with it."""
    settings: dict[str, Any] = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
    }
    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "JAVA_HOME": os.fspath(programs.java_home()),
        "PYSPARK_PYTHON": sys.executable,
    }
    with patch.dict(os.environ, environment):
        session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    gateway: Any = session.sparkContext._gateway
    try:
        yield session
    finally:
        session.stop()
        gateway.proc.stdin.close()
        gateway.proc.wait(60)

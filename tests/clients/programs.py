"""The clients of these tests. What is missing is installed in the local stack's cache."""

import shutil
from importlib.metadata import version
from pathlib import Path

from localstack import programs
from localstack.cache import installed, run_installer

GO_SOURCES = Path(__file__).with_name("go")
FLINK_SOURCES = Path(__file__).with_name("flink")
KAFKA_WITNESS = Path(__file__).parent / "kafka/KafkaWitness.java"

_GSON = "com.google.code.gson:gson:2.11.0"


def go_witness():
    def build(folder):
        shutil.copytree(GO_SOURCES, folder, dirs_exist_ok=True)
        run_installer(
            [programs.go(), "build", "-buildvcs=false", "."], folder, {"CGO_ENABLED": "0"}
        )

    name = f"go-witness-{programs.digest(*GO_SOURCES.iterdir())}"
    return installed(name, build) / "witness"


def flink_jars():
    return programs.jars_of("flink", FLINK_SOURCES / "pom.xml")


def kcat():
    def install(folder):
        programs.install_from_conda_forge(folder, "kafkacat==1.7.1")

    return installed("kcat", install) / "bin/kcat"


def kafka_tools():
    return programs.jars_for(f"org.apache.kafka:kafka-tools:{programs.KAFKA_4}")


def spark_kafka_source():
    """The jars that Spark itself lacks."""
    jars = programs.jars_for(f"org.apache.spark:spark-sql-kafka-0-10_2.13:{version('pyspark')}")
    return [*jars.glob("*kafka*"), *jars.glob("commons-pool2-*")]


def kafka_witness(release):
    """The class path of KafkaWitness.java, with that release of Kafka's client."""
    jars = f"{programs.kafka_jars(release)}/*:{programs.jars_for(_GSON)}/*"

    def build(folder):
        javac = programs.java_home() / "bin/javac"
        run_installer([javac, "-cp", jars, "-d", folder, KAFKA_WITNESS], folder)

    classes = installed(f"kafka-witness-{release}-{programs.digest(KAFKA_WITNESS)}", build)
    return f"{classes}:{jars}"

"""The logical types of Kafka Connect and Debezium, which a definition gives as `connect.name`."""

from typing import Any

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."

ZONED_TIMESTAMP = f"{_DEBEZIUM}ZonedTimestamp"  # ISO 8601, in a string
VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"  # a record of scale and value

# As Avro's logical types. Those in nanoseconds have none.
TEMPORAL_NAMES = {
    f"{_CONNECT}Date": "date",
    f"{_CONNECT}Time": "time-millis",
    f"{_CONNECT}Timestamp": "timestamp-millis",
    f"{_DEBEZIUM}Date": "date",
    f"{_DEBEZIUM}Time": "time-millis",
    f"{_DEBEZIUM}MicroTime": "time-micros",
    f"{_DEBEZIUM}NanoTime": "debezium-time-nanos",
    f"{_DEBEZIUM}Timestamp": "local-timestamp-millis",
    f"{_DEBEZIUM}MicroTimestamp": "local-timestamp-micros",
    f"{_DEBEZIUM}NanoTimestamp": "debezium-timestamp-nanos",
}
_DEFAULT_PRECISION = 64  # what the converter declares where the database does not say


def connect_name(definition: Any) -> str:
    return str(definition.get("connect.name", "")) if isinstance(definition, dict) else ""


def as_avro_decimal(definition: dict[str, Any]) -> dict[str, Any]:
    """Any other definition is given back as it is."""
    if connect_name(definition) != f"{_CONNECT}Decimal" or "logicalType" in definition:
        return definition
    parameters = definition["connect.parameters"]
    precision = int(parameters.get("connect.decimal.precision", _DEFAULT_PRECISION))
    digits = {"precision": precision, "scale": int(parameters["scale"])}
    return definition | {"logicalType": "decimal"} | digits


def is_map_entry(definition: Any) -> bool:
    """A map whose keys are not plain strings is declared as an array of these."""
    if isinstance(definition, dict):
        if definition.get("connect.internal.type") == "MapEntry":
            return True
        definition = definition.get("name")
    return str(definition).rpartition(".")[2] == "MapEntry"

"""The schema of the Helm chart's values. Helm follows no reference to another file."""

from typing import Any

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_SWITCH = {"type": "boolean"}
_TEXTS = {"type": "array", "items": _TEXT}
_LABELS = {"type": "object", "additionalProperties": _TEXT}
# Kubernetes checks what is inside these.
_OBJECT = {"type": "object"}
_OBJECTS = {"type": "array", "items": _OBJECT}


def _closed(**properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _matching(pattern: str) -> Schema:
    return _TEXT | {"pattern": f"^({pattern})$"}


def _by_name(pattern: str, value: Schema) -> Schema:
    return {"type": "object", "propertyNames": _matching(pattern), "additionalProperties": value}


def _at_least(least: int) -> Schema:
    return {"type": "integer", "minimum": least}


_NAME = "[a-z0-9]([a-z0-9.-]*[a-z0-9])?"
# A folder's name ends that of a volume, which may have 63 characters.
_SECRETS = _by_name("[a-z0-9]([a-z0-9-]{0,54}[a-z0-9])?", _matching(_NAME))
_POD = {
    "enabled": _SWITCH,
    "resources": _closed(requests=_OBJECT, limits=_OBJECT, claims=_OBJECTS),
    "serviceAccount": _closed(create=_SWITCH, name=_matching(f"|{_NAME}"), annotations=_LABELS),
    "secrets": _SECRETS,
    "envFromSecrets": {"type": "array", "items": _matching(_NAME)},
    "env": {
        "type": "array",
        "items": _closed(name=_TEXT, value=_TEXT, valueFrom=_OBJECT) | {"required": ["name"]},
    },
    "podLabels": _LABELS,
    "podAnnotations": _LABELS,
    "nodeSelector": _LABELS,
    "tolerations": _OBJECTS,
    "affinity": _OBJECT,
    "priorityClassName": _TEXT,
}


def values_schema(config: Schema, policy: Schema) -> Schema:
    """It requires no value, so that the chart passes `helm lint` alone. The templates do."""
    values = _closed(
        image=_matching(r"\S*"),
        imagePullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
        imagePullSecrets={"type": "array", "items": _closed(name=_matching(_NAME))},
        config=config,
        # A run would pass over a policy whose name starts with a dot.
        policies=_by_name("[A-Za-z0-9][A-Za-z0-9._-]*", policy),
        secrets=_SECRETS,
        storeVolume=_closed(claimName=_matching(f"|{_NAME}"), mountPath=_matching("(/[^/:]+)+")),
        run=_closed(
            schedule=_matching(r"@.+|\S+( +\S+){4}"),
            suspend=_SWITCH,
            maxMinutes=_at_least(1),
            extraArgs=_TEXTS,
            **_POD,
        ),
        gateway=_closed(
            replicas=_at_least(0),
            maxUnavailable=_at_least(1),
            adminApi=_SWITCH,
            kafkaApi=_SWITCH,
            coldOnly=_SWITCH,
            listenHost={"enum": ["0.0.0.0", "[::]"]},
            service=_closed(
                type={"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
                annotations=_LABELS,
                loadBalancerSourceRanges=_TEXTS,
            ),
            **_POD,
        ),
        monitoring=_closed(enabled=_SWITCH, alerts=_SWITCH, labels=_LABELS),
        command=_TEXTS | {"minItems": 1},
        podSecurityContext=_OBJECT,
        securityContext=_OBJECT,
    )
    values["properties"]["global"] = _OBJECT  # Helm adds it when this is part of another chart.
    # Older releases of Helm 3 know no later draft.
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | values

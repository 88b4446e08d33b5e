"""The figures of a soak, as the tables of docs/internals/soak.md."""

import os

_VICTIMS = {
    "run": "`run`",
    "merge": "`merge`",
    "repair": "`verify --repair`",
    "gateway": "Gateway",
    "consumer": "Pulsar consumer",
    "reader": "Pulsar Reader",
    "scan": "Python scan",
    "kafka": "Kafka consumer",
    "broker": "Broker",
}
_FAULTS = {
    "Errors": ["error"],
    "Resets": ["RESET", "RESET_IN_REQUEST"],
    "Replies cut short": ["RESET_IN_BODY", "TRUNCATED_BODY"],
    "Replies lost or failed after the effect": ["LOST_REPLY", "ERROR_AFTER_EFFECT"],
    "Delays": ["delay"],
}


def tables(site, seed):
    total = site.total
    kills = [
        [name, total("kills", kind), total("kills", kind, "write"), total("kills", kind, "read")]
        for kind, name in _VICTIMS.items()
    ]
    kills.append(["**All**", *(sum(row[column] for row in kills) for column in (1, 2, 3))])
    readers = [
        [name, *(total(figure, kind) for figure in ("passes", "deliveries", "repeats"))]
        for kind, name in _VICTIMS.items()
        if total("passes", kind)
    ]
    others = [
        ["Messages with a receipt", total("sent", "receipted")],
        ["Messages in aborted transactions", total("sent", "aborted")],
        ["Messages in the bucket", total("stored")],
        ["Ledgers in the bucket", total("ledgers")],
        ["Of those, deleted by the broker during the kills", total("ledgers", "trimmed")],
        ["Runs that ended by themselves", total("exits", "run")],
        ["Fetches of segments by gateways", total("fetches", "gateway")],
        ["Requests to the store", total("requests")],
        *([name, sum(total("faults", each) for each in kinds)] for name, kinds in _FAULTS.items()),
        ["Outages of the store", total("outages")],
        ["**Violations**", len(site.violations)],
    ]
    setting = f"Seed {seed}, Pulsar {site.broker.version} and MinIO"
    return "\n\n".join(
        [
            f"{setting}, {os.cpu_count()} cores, {site.seconds() / 60:.0f} minutes.",
            _table(["Killed", "Kills", "At a write to the store", "At a read"], kills),
            _table(["Reader", "Passes", "Messages checked", "Allowed repeats"], readers),
            _table(["Figure", "Count"], others),
        ]
    )


def _table(header, rows):
    lines = [f"| {' | '.join(header)} |", "|---|" + "--:|" * (len(header) - 1)]
    lines += [f"| {name} | {' | '.join(f'{n:,}' for n in counts)} |" for name, *counts in rows]
    return "\n".join(lines)

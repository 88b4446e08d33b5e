"""Fuzzes the Kafka port of a gateway in this process. Needs `pip install atheris`.

OFFLOADER_CONFIG=spare.yaml python -m tests.fuzz.fuzz_kafka -max_total_time=60 -len_control=0

It serves that archive as `--cold-only` does, and writes groups into it, so give it one to spare.
"""

import asyncio
import logging
import os
import socket
import struct
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from random import Random

import atheris
from kio.index import load_request_schema
from kio.schema.api_versions.v0 import ApiVersionsRequest

with atheris.instrument_imports(include=["offloader.gateway.kafka"]):
    import offloader.gateway.kafka.server  # noqa: F401
    from offloader.config import GatewaySettings, load_config
    from offloader.gateway.server import open_gateway
    from tests.gateway.kafka.asking import metadata, random_entity
    from tests.support.kafka import RawKafka, frame_of, response_in

PATIENCE_SECONDS = 0.2  # after which the client leaves, as it may


class Bugs(logging.Handler):
    """The gateway logs a traceback for an error that it did not expect, and for no other."""

    def __init__(self):
        super().__init__()
        self.found = []

    def emit(self, record):
        if record.exc_info:
            self.found.append(self.format(record))


def serve(address):
    config = load_config(Path(os.environ["OFFLOADER_CONFIG"]))
    config = config.model_copy(update={"gateway": GatewaySettings(listen="0", kafka_listen="0")})
    with open_gateway(config, cold_only=True) as gateway:
        where = gateway.addresses["Kafka API"]
        asyncio.run(gateway.run(asyncio.Event(), lambda: address.set_result(where)))


def check(data):
    """Five bytes choose a well-formed request, and the rest are written over some of it."""
    if len(data) < 5:
        return
    random, patch = Random(data[1:4]), data[5:]
    request = random_entity(schemas[data[0] % len(schemas)], random, names)
    frame, at = frame_of(request), 8 + data[4]
    with RawKafka(address) as client, suppress(TimeoutError):
        # A reset leaves no port waiting, of which there would soon be none.
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.socket.settimeout(PATIENCE_SECONDS)
        client.send(frame[:at] + patch + frame[at + len(patch) :])
        if answer := client.receive():
            response_in(answer, request)
    assert not bugs.found, bugs.found[0]


if __name__ == "__main__":
    logging.getLogger().addHandler(bugs := Bugs())
    started = Future()
    threading.Thread(target=serve, args=[started], daemon=True).start()
    with RawKafka(address := started.result(60)) as first:
        names = [topic.name for topic in first.ask(metadata()).topics]
        schemas = [
            load_request_schema(api.api_key, version)
            for api in first.ask(ApiVersionsRequest()).api_keys
            for version in range(api.min_version, api.max_version + 1)
        ]
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()

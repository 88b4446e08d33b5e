"""Pulsar, LocalStack and MinIO together, under one folder."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from localstack import programs
from localstack.cache import locked
from localstack.process import Process
from localstack.pulsar import Pulsar
from localstack.s3 import LocalStack, Minio, s3_client

BUCKET = "archive"
DESCRIPTION = "stack.json"

_SERVERS = ("pulsar", "localstack", "minio")


@dataclass(frozen=True)
class Stack:
    pulsar_version: str
    service_url: str
    admin_url: str
    localstack_url: str
    minio_url: str

    @classmethod
    def load(cls, description: Path) -> "Stack":
        return cls(**json.loads(description.read_text()))


def install() -> None:
    """Fetch all that `up` needs. Does nothing once it is cached."""
    with ThreadPoolExecutor() as pool:
        jars = pool.submit(programs.pulsar_jars, programs.pulsar_version())
        programs.localstack_python()
        programs.minio()
        jars.result()


def up(folder: Path) -> Stack:
    """The stack in `folder`, started unless it is running. It runs until `down`."""
    folder.mkdir(parents=True, exist_ok=True)
    description = folder / DESCRIPTION
    with locked(folder / "lock"):
        if description.exists() and all(process.is_running() for process in _processes(folder)):
            return Stack.load(description)
        _remove(folder)
        install()
        try:
            stack = _start(folder)
        except BaseException:
            for process in _processes(folder):
                process.kill()
            raise
        description.write_text(json.dumps(asdict(stack), indent=2) + "\n")
        return stack


def down(folder: Path) -> bool:
    """Stop the stack in `folder` and delete its data. Returns whether any of it was running."""
    if not folder.is_dir():
        return False
    with locked(folder / "lock"):
        was_running = any(process.is_running() for process in _processes(folder))
        _remove(folder)
    return was_running


def _start(folder: Path) -> Stack:
    pulsar = Pulsar(
        folder / "pulsar",
        settings={"transactionCoordinatorEnabled": True, "forceDeleteNamespaceAllowed": True},
        heap="2g",
    )
    localstack, minio = LocalStack(folder / "localstack"), Minio(folder / "minio")
    servers = (pulsar, localstack, minio)
    for server in servers:
        server.launch()
    for server in servers:
        server.wait_until_ready()
    for s3 in (localstack, minio):
        s3_client(s3.endpoint_url).create_bucket(Bucket=BUCKET)
    return Stack(
        pulsar.version,
        pulsar.service_url,
        pulsar.admin_url,
        localstack.endpoint_url,
        minio.endpoint_url,
    )


def _processes(folder: Path) -> list[Process]:
    return [Process(folder / name) for name in _SERVERS]


def _remove(folder: Path) -> None:
    (folder / DESCRIPTION).unlink(missing_ok=True)
    for process in _processes(folder):
        process.stop()
        # A folder of the same name in which no server ever ran is somebody else's.
        if process.log.exists():
            shutil.rmtree(process.folder)

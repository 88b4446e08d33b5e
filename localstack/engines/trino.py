"""Trino with only its Iceberg connector."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from localstack import programs
from localstack.cache import installed, run_installer
from localstack.errors import StackError
from localstack.jvm import QUICK_START, Settings, write_settings
from localstack.process import LOOPBACK, free_port
from localstack.s3 import ACCESS_KEY, AWS_ENVIRONMENT, REGION, SECRET_KEY
from localstack.server import Server, http_client

TRINO_VERSION = "476"

_JAVA_VERSION = "25"
_WORKER_SECONDS = 60


def trino_home() -> Path:
    def install(folder: Path) -> None:
        server, plugin = f"trino-server-core-{TRINO_VERSION}", f"trino-iceberg-{TRINO_VERSION}"
        programs.fetch_from_maven(folder, f"io.trino:trino-server-core:{TRINO_VERSION}:tar.gz")
        programs.fetch_from_maven(folder, f"io.trino:trino-iceberg:{TRINO_VERSION}:zip")
        downloads = (folder / "lib").rename(folder / "downloads")
        run_installer(["tar", "-xzf", downloads / f"{server}.tar.gz", "-C", downloads], folder)
        (downloads / server / "lib").rename(folder / "lib")
        # shutil would skip the jars that have ".." in their names.
        with ZipFile(downloads / f"{plugin}.zip") as archive:
            archive.extractall(folder / "plugin")
        shutil.rmtree(downloads)

    return installed(f"trino-{TRINO_VERSION}", install)


def trino_java() -> Path:
    def install(folder: Path) -> None:
        programs.install_from_conda_forge(folder, f"openjdk={_JAVA_VERSION}")

    return installed(f"jdk-{_JAVA_VERSION}", install) / "lib/jvm/bin/java"


class Trino(Server):
    """`catalogs` has the settings of each Iceberg catalog, but for those of the S3 server."""

    def __init__(self, folder: Path, endpoint_url: str, catalogs: Mapping[str, Settings]) -> None:
        super().__init__(folder)
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        self._endpoint_url = endpoint_url
        self._catalogs = catalogs
        self._http = http_client(self.url)
        self._http.headers.update({"X-Trino-User": "offloader", "X-Trino-Time-Zone": "UTC"})
        # Or it rounds timestamps to milliseconds.
        self._http.headers["X-Trino-Client-Capabilities"] = "PARAMETRIC_DATETIME"

    def command(self) -> list[str | Path]:
        (catalogs := self.folder / "catalog").mkdir(exist_ok=True)
        connector: Settings = {
            "connector.name": "iceberg",
            "fs.native-s3.enabled": True,
            "s3.endpoint": self._endpoint_url,
            "s3.path-style-access": True,
            "s3.region": REGION,
            "s3.aws-access-key": ACCESS_KEY,
            "s3.aws-secret-key": SECRET_KEY,
        }
        for name, settings in self._catalogs.items():
            write_settings(catalogs / f"{name}.properties", {**connector, **settings})
        server: Settings = {
            "node.environment": "local",
            "node.bind-ip": LOOPBACK,
            "node.internal-address": LOOPBACK,
            "http-server.http.port": self._port,
            "http-server.log.enabled": False,
            "discovery.uri": self.url,
            "plugin.dir": trino_home() / "plugin",
            "catalog.config-dir": catalogs,
        }
        write_settings(config := self.folder / "server.conf", server)
        return [
            *(trino_java(), "-Xmx1g", *QUICK_START, "-Djava.net.preferIPv4Stack=true"),
            *("-Djdk.attach.allowAttachSelf=true", "-XX:+EnableDynamicAgentLoading"),
            *("-cp", trino_home() / "lib/*", f"-Dconfig={config}", "io.trino.server.TrinoServer"),
        ]

    def environment(self) -> Mapping[str, str]:
        return AWS_ENVIRONMENT

    def is_ready(self) -> bool:
        reply = self._http.get("/v1/info")
        return reply.is_success and not reply.json()["starting"]

    def query(self, statement: str) -> tuple[list[str], list[list[Any]]]:
        """The names of the columns, and the rows as Trino's protocol spells them in JSON."""
        deadline = time.monotonic() + _WORKER_SECONDS
        while True:
            page, rows = self._last_page(statement)
            if not (error := page.get("error")):
                return [column["name"] for column in page.get("columns", [])], rows
            # It takes queries some seconds before it has itself down as each catalog's worker.
            if error["errorName"] != "NO_NODES_AVAILABLE" or time.monotonic() > deadline:
                raise StackError(f"Trino failed at {statement}\n{error['message']}")
            time.sleep(0.5)

    def _last_page(self, statement: str) -> tuple[dict[str, Any], list[list[Any]]]:
        """With the rows of all pages."""
        reply, rows = self._http.post("/v1/statement", content=statement), []
        while True:
            page = reply.raise_for_status().json()
            rows += page.get("data", [])
            if "error" in page or "nextUri" not in page:
                return page, rows
            reply = self._http.get(page["nextUri"])

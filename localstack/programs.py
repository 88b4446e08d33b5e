"""Where each program is. One that is missing is installed from conda-forge, Maven or PyPI."""

import asyncio
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from localstack.cache import installed, run_installer
from localstack.errors import StackError

DEFAULT_PULSAR_VERSION = "4.2.4"
MINIO_VERSION = "2025.01.20.14.49.07"
KAFKA_3, KAFKA_4 = "3.9.1", "4.4.0"

_JAVA_BEFORE_PULSAR_5 = range(17, 22)
_JAVA_FROM_PULSAR_5 = range(21, 22)
_DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
_COPY_JARS = f"{_DEPENDENCY_PLUGIN}:copy-dependencies"
_POM = """<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>offloader</groupId><artifactId>jars</artifactId><version>0</version>
  <dependencies>{dependencies}</dependencies>
</project>"""
_LOCALSTACK_LOCK = Path(__file__).parent.parent / "requirements/localstack.txt"


def pulsar_version() -> str:
    return os.environ.get("PULSAR_VERSION") or DEFAULT_PULSAR_VERSION


def pulsar_major(version: str | None = None) -> int:
    """The first number of `version`, by default of the version under test."""
    version = version or pulsar_version()
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise StackError(f"{version!r} is not a Pulsar version such as {DEFAULT_PULSAR_VERSION}.")
    return int(version.partition(".")[0])


def java_home(version: str | None = None) -> Path:
    """The JDK on PATH if that version of Pulsar runs on it, else one of our own."""
    return _jdk_among(_JAVA_FROM_PULSAR_5 if pulsar_major(version) >= 5 else _JAVA_BEFORE_PULSAR_5)


@functools.cache
def _jdk_among(releases: range) -> Path:
    if shutil.which("java"):
        probe = ["java", "-XshowSettings:properties", "-version"]
        report = subprocess.run(probe, capture_output=True, text=True).stderr
        facts = dict(re.findall(r"^ +(java\.[\w.]+) = (.*)$", report, re.MULTILINE))
        if facts.get("java.specification.version") in {str(each) for each in releases}:
            home = Path(facts["java.home"])
            if (home / "bin/javac").exists():
                return home
    return own_jdk() / "lib/jvm"


def pulsar_jars(version: str) -> Path:
    """A folder with the broker, its Java client, BookKeeper and ZooKeeper."""
    major = pulsar_major(version)

    def install(folder: Path) -> None:
        shutil.copy(Path(__file__).with_name("pom.xml"), folder)
        options = [f"-Dpulsar.version={version}", f"-Dpulsar.major={major}"]
        _maven(folder, *options, "-DincludeScope=runtime", _COPY_JARS, version=version)

    return installed(f"pulsar-{version}", install) / "lib"


def jars_of(name: str, pom: Path) -> Path:
    """A folder with all that `pom` depends on."""

    def install(folder: Path) -> None:
        shutil.copy(pom, folder / "pom.xml")
        _maven(folder, _COPY_JARS)

    return installed(f"{name}-{digest(pom)}", install) / "lib"


def kafka_jars(version: str = KAFKA_4) -> Path:
    """A folder with Kafka's Java client, and a logger that writes to standard error."""
    return jars_for(f"org.apache.kafka:kafka-clients:{version}", "org.slf4j:slf4j-simple:1.7.36")


def jars_for(*artifacts: str) -> Path:
    """A folder with each GROUP:NAME:VERSION, and all that they depend on."""
    dependency = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    listed = (f"<dependency>{dependency.format(*a.split(':'))}</dependency>" for a in artifacts)

    def install(folder: Path) -> None:
        (folder / "pom.xml").write_text(_POM.format(dependencies="".join(listed)))
        _maven(folder, _COPY_JARS)

    name = "-".join(part for each in artifacts for part in each.split(":")[1:])
    return installed(name, install) / "lib"


def fetch_from_maven(folder: Path, artifact: str) -> None:
    """Put it in `folder`/lib, without what it depends on."""
    _maven(folder, f"-Dartifact={artifact}", f"{_DEPENDENCY_PLUGIN}:copy")


def _maven(folder: Path, *arguments: str, version: str | None = None) -> None:
    maven = shutil.which("mvn") or own_jdk() / "bin/mvn"
    options = [
        "--batch-mode",
        "--update-snapshots",  # or Maven remembers a failed download for a day
        "-DoutputDirectory=lib",
    ]
    run_installer([maven, *options, *arguments], folder, {"JAVA_HOME": str(java_home(version))})


def python_with(name: str, *requirements: str) -> Path:
    """An interpreter that has exactly these packages, for those that clash with the project's."""

    def install(folder: Path) -> None:
        run_installer([sys.executable, "-I", "-m", "venv", folder], folder)
        pip = [str(folder / "bin/python"), "-I", "-m", "pip"]
        run_installer([*pip, "install", "--no-deps", *requirements], folder)

    contents = hashlib.sha256(repr([sys.base_prefix, requirements]).encode()).hexdigest()[:12]
    return installed(f"{name}-{contents}", install) / "bin/python"


def digest(*sources: Path) -> str:
    """Part of a name in the cache, so that an edit leads to a new build."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(sources)))).hexdigest()[:12]


def localstack_python() -> Path:
    """An interpreter that has LocalStack, which needs a newer Python than this project does."""

    def install(folder: Path) -> None:
        install_from_conda_forge(folder, "python=3.13", "pip")
        pip = [str(folder / "bin/python"), "-I", "-m", "pip"]
        options = ["--only-binary", ":all:"]  # a build would use tools that the lock does not pin
        run_installer([*pip, "install", *options, "--requirement", _LOCALSTACK_LOCK], folder)

    [version] = re.findall(r"^localstack-core==(\S+)", _LOCALSTACK_LOCK.read_text(), re.MULTILINE)
    return installed(f"localstack-{version}", install) / "bin/python"


def minio() -> Path:
    package = f"minio-server=={MINIO_VERSION}"
    prefix = installed("minio", lambda folder: install_from_conda_forge(folder, package))
    return prefix / "bin/minio"


def nginx() -> Path:
    """The folder that it is installed in."""
    return installed("nginx", lambda folder: install_from_conda_forge(folder, "nginx"))


def go() -> str | Path:
    def install(folder: Path) -> None:
        install_from_conda_forge(folder, "go-nocgo>=1.24")

    return shutil.which("go") or installed("go", install) / "bin/go"


def own_jdk() -> Path:
    def install(folder: Path) -> None:
        install_from_conda_forge(folder, "openjdk=21", "maven")
        # Without this, Maven fails behind a mirror whose private CA the other tools accept.
        if authorities := os.environ.get("SSL_CERT_FILE"):
            trust = Path(__file__).with_name("Trust.java")
            run_installer([folder / "lib/jvm/bin/java", trust, authorities], folder)

    return installed("jdk", install)


def install_from_conda_forge(prefix: Path, *packages: str) -> None:
    import rattler  # slow to import, and needed on the first run alone

    async def install() -> None:
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=system)
        await rattler.install(records, prefix, show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        wanted = " and ".join(packages)
        raise StackError(f"Could not install {wanted} from conda-forge: {error}") from error

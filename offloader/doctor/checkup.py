"""All the checks in order. One that fails leaves out only those that depend on it."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

from offloader.broker import Broker, PartitionState
from offloader.catalog import Catalog, Head, Manifest, find_manifest
from offloader.config import Config
from offloader.doctor.bucket import check_bucket, check_storage_classes
from offloader.doctor.checks import compare_clocks, guarded
from offloader.doctor.encryption import check_keys
from offloader.doctor.kernels import interpreted_kernels
from offloader.doctor.topics import TopicChecks
from offloader.errors import ExitCode
from offloader.findings import Finding, Level, format_names
from offloader.jobs.context import open_context
from offloader.jobs.discovery import includes
from offloader.jobs.topic_state import head_of
from offloader.offload.hold.names import HoldNames
from offloader.policy.files import load_policies
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern
from offloader.store import open_store
from offloader.topics import Topic

_OLDEST_MAJOR_VERSION = 3


def exit_code(findings: Iterable[Finding]) -> ExitCode:
    levels = {finding.level for finding in findings}
    if Level.ERROR in levels:
        return ExitCode.FAILED
    return ExitCode.AT_RISK if Level.RISK in levels else ExitCode.DONE


class Checkup:
    def __init__(self, config: Config, patterns: Sequence[Pattern]) -> None:
        self._config = config
        self._pulsar = config.require_pulsar()
        self._patterns = patterns
        # What the earlier checks learn for the later ones.
        self._policies: list[Policy] | None = None
        self._admin_answers = self._can_connect = self._store_answers = False
        self._manifest: Manifest | None = None
        self._archived: set[Topic] = set()

    def sections(self) -> Iterator[Iterable[Finding]]:
        """Read each to its end before asking for the next, which builds on what it found."""
        yield self._installation()
        yield guarded("policies", self._load_policies())
        yield guarded("admin-port", self._admin_port())
        yield guarded("binary-port", self._binary_port())
        yield guarded("bucket", self._bucket())
        yield guarded("policies", self._encryption_keys())
        if self._admin_answers and self._policies is not None:
            yield guarded("topics", self._topics(self._policies))
        else:
            lacking = "the policies load" if self._admin_answers else "the admin port answers"
            yield [Finding("topics", Level.NOTE, f"The topics are not checked until {lacking}.")]

    def _installation(self) -> Iterator[Finding]:
        if missing := interpreted_kernels():
            text = (
                f"The compiled code is missing ({format_names(missing)}), so copying and reading "
                "can be several times slower."
            )
            remedy = "Install gcc and Python's headers (Debian: python3-dev), then in the clone:"
            command = ("pip", "install", "--force-reinstall", "--no-deps", "--no-cache-dir", ".")
            yield Finding("kernels", Level.WARNING, text, remedy, command)
        else:
            yield Finding("kernels", Level.OK, "The fast, compiled code is installed.")
        textfile = self._config.metrics.textfile
        if textfile and not os.access(textfile.parent, os.W_OK):
            text = f"Metrics cannot be written to {textfile}."
            remedy = f"Let this user write in {textfile.parent}, or change metrics.textfile."
            yield Finding("metrics", Level.WARNING, text, remedy)

    def _load_policies(self) -> Iterator[Finding]:
        self._policies = load_policies(self._config.policies)
        yield Finding("policies", Level.OK, f"The policies load ({len(self._policies):,}).")
        yield from check_storage_classes(self._config.store, self._policies)

    def _admin_port(self) -> Iterator[Finding]:
        with Broker(self._pulsar) as broker:
            version = broker.admin.version()
            self._admin_answers = True
            yield Finding("admin-port", Level.OK, f"{self._pulsar.admin_url} answers.")
            yield _judge_version(version)
            yield compare_clocks("broker-clock", "broker", broker.inspector.clock())

    def _binary_port(self) -> Iterator[Finding]:
        with Broker(self._pulsar) as broker:
            broker.connect()
        self._can_connect = True
        yield Finding("binary-port", Level.OK, f"{self._pulsar.service_url} answers.")

    def _bucket(self) -> Iterator[Finding]:
        reached = Broker(self._pulsar) if self._admin_answers else nullcontext()
        with open_store(self._config.store) as store, reached as broker:
            yield from check_bucket(store, self._config.store, broker)
            self._archived = set(Catalog(store).topics())
            self._manifest = find_manifest(store)
        self._store_answers = True

    def _encryption_keys(self) -> Iterator[Finding]:
        if self._store_answers:
            topics = sorted(each for each in self._archived if includes(self._patterns, each))
            yield from check_keys(self._config, self._policies or (), topics)

    def _topics(self, policies: list[Policy]) -> Iterator[Finding]:
        names = HoldNames.of(self._config, self._manifest)
        with open_context(self._config) as context:

            def head_if_archived(state: PartitionState) -> Head | None:
                """Nothing is known to be archived while the store is down, so it is not asked."""
                is_archived = state.partition.base in self._archived
                return head_of(context, state) if is_archived else None

            checks = TopicChecks(context.broker, names, head_if_archived, self._can_connect)
            yield from checks.findings(policies, self._patterns, self._archived)


def _judge_version(version: str) -> Finding:
    major = re.match(r'"?(\d{1,4})\.', version)
    if major is None:
        text = "The admin port's answer is not a Pulsar version."
        return Finding("version", Level.WARNING, text, "Check pulsar.admin_url.")
    if int(major[1]) >= _OLDEST_MAJOR_VERSION:
        return Finding("version", Level.OK, f"The broker is Pulsar {version}.")
    text = f"The broker is Pulsar {version}, on which offloader is not tested."
    return Finding("version", Level.RISK, text, f"Upgrade to {_OLDEST_MAJOR_VERSION}.0 or later.")

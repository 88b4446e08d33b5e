"""The connections to a cluster's binary port: one to each broker, found by lookup."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from offloader.broker.auth.credentials import Credentials
from offloader.broker.binary.addresses import Address, addresses_in
from offloader.broker.binary.connection import Connection
from offloader.broker.binary.refusals import CommandRefusedError
from offloader.broker.errors import ClosedError, MigratedError
from offloader.broker.transport.retries import MAX_REDIRECTS, BrokerRetryPolicy, OwnerDownError
from offloader.config import PulsarSettings
from offloader.errors import UsageError
from offloader.network.retries import TransientError, UnreachableError
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb

T = TypeVar("T")


# The address to dial and, if that is a proxy, the broker behind it.
_Route = tuple[Address, Address | None]


class ConnectionPool:
    def __init__(
        self, settings: PulsarSettings, credentials: Credentials, closed: threading.Event
    ) -> None:
        self._listener_name = settings.listener_name
        self._timeout = settings.timeout.total_seconds()
        self._credentials = credentials
        self._closed = closed
        self._service_hosts = addresses_in(settings.service_url)
        self._retries = BrokerRetryPolicy(
            settings.service_url,
            "Check that the broker is up, and pulsar.service_url.",
            self._timeout,
            closed,
        )
        self._lock = threading.Lock()
        self._pool: dict[_Route, tuple[Connection, Future[None]]] = {}

    def call(self, purpose: str, attempt: Callable[[float], T]) -> T:
        """Run `attempt(timeout)` with retries, turning the broker's refusals into our errors."""

        def translated(timeout: float) -> T:
            try:
                return attempt(timeout)
            except CommandRefusedError as refusal:
                raise refusal.for_caller(purpose) from refusal
            except MigratedError as error:
                raise MigratedError(
                    f"Cannot {purpose}: it has been migrated to another cluster. Point "
                    "pulsar.service_url and pulsar.admin_url at that one."
                ) from error

        return self._retries.call(purpose, translated)

    def to_service(self, timeout: float) -> Connection:
        """A connection to any broker."""
        return self._first_service_host(timeout)[1]

    def to_owner(self, partition: Topic, timeout: float) -> Connection:
        """A connection to the broker that serves `partition` now."""
        service, connection = self._first_service_host(timeout)
        lookup = pb.Lookup(topic=partition.url.encode(), listener_name=self._listener_name)
        for _ in range(MAX_REDIRECTS):
            reply: pb.LookupResponse = connection.request(pb.Command.LOOKUP, lookup, timeout)
            url = reply.tls_url if service.uses_tls else reply.url
            if not url:
                raise UsageError(
                    f"The broker that serves {partition} advertises no {service.scheme}:// address."
                    " Check pulsar.service_url and pulsar.listener_name."
                )
            broker = addresses_in(url)[0]._replace(scheme=service.scheme)
            route = (service, broker) if reply.proxy_through_service_url else (broker, None)
            try:
                connection = self._connect(route, timeout)
            except UnreachableError as error:
                raise OwnerDownError(str(error)) from error
            if reply.result == pb.LookupResponse.CONNECT:
                return connection
            lookup.authoritative = reply.authoritative
        raise TransientError(f"the brokers redirected the lookup {MAX_REDIRECTS} times")

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, {}
        for connection, _ in pool.values():
            connection.close()

    def _first_service_host(self, timeout: float) -> tuple[Address, Connection]:
        hosts = self._service_hosts
        for index, host in enumerate(hosts[:-1]):
            try:
                return host, self._connect((host, None), timeout)
            except UnreachableError:
                self._service_hosts = hosts[index + 1 :] + hosts[: index + 1]
        return hosts[-1], self._connect((hosts[-1], None), timeout)

    def _connect(self, route: _Route, timeout: float) -> Connection:
        """Threads that want the same route share one attempt to open it, and its outcome."""
        with self._lock:
            if self._closed.is_set():
                raise ClosedError
            ours = route not in self._pool or self._pool[route][0].is_broken
            if ours:
                self._pool[route] = Connection(route[0], self._credentials, self._timeout), Future()
            connection, opened = self._pool[route]
        if ours:
            try:
                connection.open(timeout, behind_proxy=route[1])
            except BaseException as error:
                opened.set_exception(error)
                raise
            opened.set_result(None)
        opened.result()
        return connection

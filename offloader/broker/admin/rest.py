"""Requests to the admin port: credentials, redirects, retries and errors."""

import json
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

from offloader.broker.auth.credentials import Credentials
from offloader.broker.errors import WillNotLoadError
from offloader.broker.transport.http import (
    AnswerOverdueError,
    GarbledAnswerError,
    HttpPool,
    Response,
)
from offloader.broker.transport.retries import MAX_REDIRECTS, BrokerRetryPolicy, OwnerDownError
from offloader.config import PulsarSettings
from offloader.errors import AccessDeniedError, OffloaderError, UnknownTopicError, UsageError
from offloader.network.retries import TransientError, UnreachableError

T = TypeVar("T")


class NotFoundError(UnknownTopicError):
    """The broker has no such tenant, namespace, topic or subscription."""


class NotOfferedError(UsageError):
    """The server does not have this call, or has it turned off."""


class Rest:
    """A `purpose` completes "Cannot ..." in an error."""

    def __init__(
        self, settings: PulsarSettings, credentials: Credentials, closed: threading.Event
    ) -> None:
        url = settings.admin_url
        self._credentials = credentials
        self._http = HttpPool(credentials.tls.current)
        self._root = f"{url}/admin/v2/"
        self._retries = BrokerRetryPolicy(
            url,
            "Check that the broker is up, and pulsar.admin_url.",
            settings.timeout.total_seconds(),
            closed,
        )

    def call(self, purpose: str, attempt: Callable[[float], T]) -> T:
        """Run `attempt(timeout)` with retries. `exchange` and `get_once` have none of their own."""
        return self._retries.call(purpose, attempt)

    def request(self, method: str, path: str, purpose: str, body: Any = None) -> Response:
        return self.call(
            purpose, lambda timeout: self.check(self.exchange(method, path, timeout, body), purpose)
        )

    def get(self, path: str, purpose: str) -> Any:
        return self.json(self.request("GET", path, purpose), purpose)

    def get_once(self, path: str, purpose: str, timeout: float) -> Any:
        return self.json(self.exchange("GET", path, timeout), purpose)

    def exchange(self, method: str, path: str, timeout: float, body: Any = None) -> Response:
        """One attempt: the first answer that is not a redirect."""
        url = self._root + path
        for redirects in range(MAX_REDIRECTS):
            try:
                response = self._send(method, url, timeout, body)
            except UnreachableError as error:
                if not redirects or isinstance(error, AnswerOverdueError | GarbledAnswerError):
                    raise
                raise OwnerDownError(str(error)) from error
            if (location := response.redirects_to) is None:
                return response
            try:
                here, there = urlsplit(url), urlsplit(url := urljoin(url, location))
            except ValueError:
                raise UnreachableError("a redirect is not an HTTP URL") from None
            if here.scheme == "https" and there.scheme != "https":
                raise UsageError(
                    f"{here.hostname} redirects to {there.scheme}://{there.netloc}, which "
                    "would get the credentials without TLS. Give every broker a TLS web port."
                )
        raise TransientError(f"the brokers redirected the request {MAX_REDIRECTS} times")

    def check(self, response: Response, purpose: str) -> Response:
        """The response if it is a success, and otherwise the error that its status means."""
        if response.is_success:
            return response
        if "x-amz-request-id" in response.headers:
            raise UsageError(f"Cannot {purpose}: pulsar.admin_url is the address of an S3 store.")
        status = response.status_code
        reason = f"{self._reason(response)} (HTTP {status})"
        if "already migrated" in reason:
            raise WillNotLoadError(
                f"Cannot {purpose}: it is being migrated to another cluster, and Pulsar will not "
                "load it here again. To copy or read what it has left, turn the migration off "
                "for that long. Otherwise exclude it from its policy, and read the bucket alone, "
                "with --cold-only or, in Python, cold_only=True."
            )
        if response.is_server_error or status in (
            HTTPStatus.TOO_MANY_REQUESTS,
            HTTPStatus.CONFLICT,
        ):
            raise TransientError(reason)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise AccessDeniedError(
                f"Pulsar refused to {purpose}: {reason}. "
                "Check the credentials under `pulsar`, and the permissions of their role."
            )
        if status == HTTPStatus.NOT_FOUND and not response.is_json:
            raise NotOfferedError(f"Cannot {purpose}: {reason}. Is pulsar.admin_url right?")
        if status == HTTPStatus.NOT_FOUND:
            raise NotFoundError(f"Cannot {purpose}: {reason}.")
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            raise NotOfferedError(f"Cannot {purpose}: {reason}.")
        raise OffloaderError(f"Cannot {purpose}: {reason}.")

    def json(self, response: Response, purpose: str) -> Any:
        """The body of a response that passes `check`."""
        self.check(response, purpose)
        try:
            return response.json() if response.content else None
        except ValueError as error:
            raise UsageError(
                f"Cannot {purpose}: the answer is not JSON. Is pulsar.admin_url right?"
            ) from error

    def close(self) -> None:
        self._http.close()

    def _send(self, method: str, url: str, timeout: float, body: Any) -> Response:
        def send_as(token: str | None) -> Response:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            if body is None:
                return self._http.send(method, url, timeout, headers)
            headers["Content-Type"] = "application/json"
            return self._http.send(method, url, timeout, headers, json.dumps(body).encode())

        token = self._credentials.token()
        response = send_as(token)
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            renewed = self._credentials.token(renew=True)
            if renewed != token:
                return send_as(renewed)
        return response

    def _reason(self, response: Response) -> str:
        try:
            reason = str(response.json()["reason"])
        except (ValueError, KeyError, TypeError):
            return response.reason_phrase
        return self._credentials.quote(reason.partition("Stacktrace:")[0])

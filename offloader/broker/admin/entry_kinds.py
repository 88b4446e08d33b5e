"""Asking the admin API what an entry is, which tells why a reader was not sent it."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import httpx

from offloader.broker.admin.rest import Rest, topic_path
from offloader.broker.binary.refusals import is_lost_in_bookkeeper
from offloader.broker.http import AnswerOverdueError, GarbledAnswerError
from offloader.broker.model import EntryKind, Ledger, PartitionState
from offloader.network.retries import TransientError
from offloader.topics import Topic

_THREADS = 8
_LOOK_AHEAD = 32
_ANSWER_SECONDS = 5.0
_FAILED_READS = (httpx.codes.INTERNAL_SERVER_ERROR, httpx.codes.NOT_FOUND)


@dataclass(frozen=True)
class LedgerExplainer:
    rest: Rest
    partition: Topic
    ledger: int
    list_ledgers: Callable[[str, float], tuple[Ledger, ...]]  # one attempt: purpose, timeout
    state: Callable[[Topic], PartitionState]

    def kinds(self, entries: Iterable[int]) -> Iterator[tuple[int, EntryKind]]:
        pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="explain")
        asked = ((entry, pool.submit(self._kind, entry)) for entry in entries)
        try:
            ahead: deque[tuple[int, Future[EntryKind]]] = deque(itertools.islice(asked, 1))
            while ahead:
                entry, kind = ahead.popleft()
                yield entry, kind.result()
                # The look-ahead grows with the answers taken, as most callers stop at the first.
                ahead.extend(itertools.islice(asked, min(2, _LOOK_AHEAD - len(ahead))))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _kind(self, entry: int) -> EntryKind:
        purpose = f"look at entry {self.ledger}:{entry} of {self.partition}"

        def attempt(timeout: float) -> EntryKind:
            response, hangs = None, False
            try:
                response = self._get(f"ledger/{self.ledger}/entry/{entry}", timeout)
            except (AnswerOverdueError, GarbledAnswerError) as error:
                hangs = isinstance(error, AnswerOverdueError)
            if response is None or not response.is_success:
                listed = self.list_ledgers(purpose, timeout)
                if all(other.id != self.ledger for other in listed):
                    return EntryKind.GONE
                if hangs:
                    return self._kind_by_place(entry, listed, purpose, timeout)
            return EntryKind.UNDESCRIBED if response is None else self._kind_in(response, purpose)

        return self.rest.call(purpose, attempt)

    def _kind_by_place(
        self, entry: int, listed: tuple[Ledger, ...], purpose: str, timeout: float
    ) -> EntryKind:
        """Asking by id hangs on a compressed chunk and, on Pulsar 3.0, on any failed read.

        Asking by place, counted from 1 in the oldest ledger, answers both with their cause.
        """
        place = sum(other.entries for other in listed if other.id < self.ledger) + entry + 1
        query = f"examinemessage?initialPosition=earliest&messagePosition={place}"
        try:
            response = self._get(query, timeout)
        except (AnswerOverdueError, GarbledAnswerError):
            return EntryKind.UNANSWERED
        if self.state(self.partition).ledgers[0].id != listed[0].id:
            raise TransientError("its ledgers keep changing")
        return self._kind_in(response, purpose)

    def _get(self, path: str, timeout: float) -> httpx.Response:
        path = f"{topic_path(self.partition)}/{path}"
        return self.rest.exchange("GET", path, min(timeout, _ANSWER_SECONDS))

    def _kind_in(self, response: httpx.Response, purpose: str) -> EntryKind:
        if response.status_code in _FAILED_READS:
            return _kind_of_failure(response)
        return _kind_in_headers(self.rest.check(response, purpose).headers)


def _kind_in_headers(headers: httpx.Headers) -> EntryKind:
    # This goes first: past an open transaction, nothing is settled.
    # Where a broker sends the first header, the second means only "in an open transaction".
    consumable = headers.get("X-Pulsar-txn-consumable")
    if consumable == "false" or headers.get("X-Pulsar-txn-uncommitted") == "true":
        return EntryKind.UNCOMMITTED
    if "X-Pulsar-marker-type" in headers:
        return EntryKind.MARKER
    match headers.get("X-Pulsar-txn-aborted"):
        case "true":
            return EntryKind.ABORTED
        case None if "X-Pulsar-txnid-least-bits" in headers:
            return EntryKind.UNDESCRIBED  # that header came in 3.0.6 and 3.3.0
    return EntryKind.DATA


def _kind_of_failure(response: httpx.Response) -> EntryKind:
    if "Message id not found" in response.text or is_lost_in_bookkeeper(response.text):
        return EntryKind.LOST
    # Jetty answers in HTML when a header cannot hold a property, and the broker with its stack
    # when a payload does not inflate. Either way it had read the entry.
    is_json = "json" in response.headers.get("content-type", "")
    was_read = not is_json or "generateResponseWithEntry" in response.text
    return EntryKind.UNDESCRIBED if was_read and response.is_server_error else EntryKind.UNREADABLE

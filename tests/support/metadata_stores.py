"""The real broker's admin port, with the times that other metadata stores would give."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.http_stub import HttpStub


class Metadata:
    """Rewrites the replies to `internal-info`."""

    def __init__(self, admin):
        self._admin = admin
        self._created = None
        self.without_close_time = set()  # ledger ids

    def on_etcd(self):
        self._created = "1970-01-01T00:00:00Z"

    def move(self):
        """As to Oxia: everything was created well after the last run."""
        self._created = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()

    def answer(self, request):
        headers = {"Content-Type": "application/json"}
        reply = self._admin.request(
            request.method, request.path, content=request.body, headers=headers
        )
        try:
            body = reply.json() if reply.content else None
        except ValueError:
            return reply.status_code, reply.text, {"Content-Type": "text/html"}
        if reply.is_success and request.path.endswith("/internal-info"):
            body["creationDate"] = self._created or body["creationDate"]
            for ledger in body["ledgers"]:
                if ledger["ledgerId"] in self.without_close_time:
                    del ledger["timestamp"]
        return reply.status_code, body


@pytest.fixture
def metadata(rig):
    metadata = Metadata(rig.admin)
    with HttpStub(metadata.answer) as proxy:
        rig.configure(pulsar={"admin_url": proxy.url})
        yield metadata

"""The least that any run must do: ask for each partition's ledgers, one after another."""

from collections.abc import Iterator

import httpx


def list_ledgers(admin_url: str, namespace: str) -> Iterator[int]:
    with httpx.Client(base_url=f"{admin_url}/admin/v2", trust_env=False) as admin:
        topics = admin.get(f"/persistent/{namespace}").raise_for_status().json()
        yield 0
        for topic in topics:
            path = topic.replace("://", "/", 1)
            yield bool(admin.get(f"/{path}/internal-info").raise_for_status().json()["ledgers"])

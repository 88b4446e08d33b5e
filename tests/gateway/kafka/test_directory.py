"""Listing topics when the broker refuses some questions, or the store is down."""

import asyncio
from contextlib import closing
from unittest.mock import Mock

import pytest

from offloader.errors import AccessDeniedError, StoreUnavailableError
from offloader.gateway.kafka.directory import Directory
from offloader.topics import Topic

ORDERS, CARTS = Topic.parse("acme/shop/orders"), Topic.parse("acme/web/carts")


@pytest.fixture
def storage():
    """Its role is an admin of acme alone, and only ORDERS is archived."""

    def of_acme(answer):
        def ask(tenant, *more):
            if tenant != "acme":
                raise AccessDeniedError
            return answer(*more)

        return ask

    storage = Mock(bucket_threads=Mock(call=asyncio.to_thread), watch=Mock(is_down=False))
    storage.tiers.catalog.topics.return_value = [ORDERS]
    admin = storage.tiers.broker.admin
    admin.tenants.side_effect = AccessDeniedError
    admin.namespaces = of_acme(lambda: ["shop", "web"])
    admin.partitions_in = of_acme({"shop": [ORDERS.partition(0)], "web": [CARTS]}.get)
    return storage


def test_a_role_that_cannot_list_tenants_lists_those_of_the_archive_even_in_an_outage(storage):
    with closing(Directory(storage)) as directory:
        assert list(asyncio.run(directory.topics())) == [ORDERS, CARTS]
        storage.watch.is_down = True
        assert list(asyncio.run(directory.topics())) == [ORDERS, CARTS]


def test_a_listing_fails_rather_than_be_short(storage):
    storage.watch.is_down = True

    with closing(Directory(storage)) as directory, pytest.raises(StoreUnavailableError):
        asyncio.run(directory.topics())


def test_those_who_list_at_once_share_a_listing(storage):
    async def list_at_once(directory):
        return await asyncio.gather(*(directory.topics() for _ in range(20)))

    with closing(Directory(storage)) as directory:
        assert asyncio.run(list_at_once(directory)) == [{ORDERS: 1, CARTS: 1}] * 20

    storage.tiers.broker.admin.tenants.assert_called_once()

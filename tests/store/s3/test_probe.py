"""A store is trusted with conditional writes only once it has been seen to enforce them."""

import pytest

from offloader.errors import UsageError
from tests.support.fault_proxy import ACCESS_DENIED, Fault
from tests.support.stores import keys_in


@pytest.mark.parametrize(
    ("operation", "header", "evidence"),
    [
        ("PutObject", "if-none-match", "ignores If-None-Match,"),
        ("PutObject", "if-match", "ignores If-Match,"),
        ("CompleteMultipartUpload", "if-none-match", "ignores If-None-Match on multipart"),
    ],
)
def test_ignoring_any_one_condition_is_found_out(open_store, proxy, operation, header, evidence):
    proxy.inject(Fault.IGNORE_CONDITIONS, operation=operation, when=lambda r: header in r.headers)
    store = open_store(proxy.url)
    with pytest.raises(UsageError, match=f"{evidence}.*single_writer"):
        store.probe()
    assert keys_in(store) == []


@pytest.mark.parametrize("operation", ["PutObject", "CompleteMultipartUpload"])
def test_rejecting_conditions_is_found_out(open_store, proxy, operation):
    proxy.reject_conditions(operation=operation)
    store = open_store(proxy.url)
    with pytest.raises(UsageError, match=r"rejects conditional writes.*single_writer"):
        store.probe()
    assert keys_in(store) == []


def test_a_single_writer_needs_no_conditions(open_store, proxy):
    proxy.ignore_conditions()
    open_store(proxy.url, single_writer=True).probe()
    assert not any(request.conditional for request in proxy.requests)


def test_credentials_that_cannot_delete_pass_with_a_warning(open_store, proxy, caplog):
    proxy.inject(ACCESS_DENIED, operation="DeleteObjects")
    store = open_store(proxy.url)
    store.probe()
    assert "Left the probe's objects" in caplog.text
    assert {key.split("/")[0] for key in keys_in(store)} == {"probe"}

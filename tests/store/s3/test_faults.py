"""Transient faults are invisible to the caller, and never change what a call means."""

import random
from datetime import timedelta

import pytest

from offloader.errors import AccessDeniedError, OffloaderError, UsageError
from offloader.store import ObjectChangedError, OldVersion, repeating_lost_uploads
from tests.support.fault_proxy import (
    ACCESS_DENIED,
    CONFLICT,
    ERROR_IN_200,
    INTERNAL_ERROR,
    SLOW_DOWN,
    Answer,
    Fault,
)
from tests.support.stores import keys_in, upload_bytes

COMPLETE = "CompleteMultipartUpload"
BODY = random.Random(0).randbytes(3 << 20)
BEFORE = [INTERNAL_ERROR, SLOW_DOWN, CONFLICT, Fault.RESET, Fault.RESET_IN_REQUEST]
AFTER = [Fault.LOST_REPLY, Fault.ERROR_AFTER_EFFECT]


def name(fault):
    return fault.name if isinstance(fault, Fault) else f"{fault.status}-{fault.code}"


@pytest.fixture
def store(open_store, proxy):
    return open_store(proxy.url, timeout="5s")


@pytest.mark.parametrize("single_writer", [False, True])
def test_a_write_reports_what_really_happened(open_store, proxy, single_writer):
    store = open_store(proxy.url, timeout="5s", single_writer=single_writer)
    for fault in [*BEFORE, *AFTER, Fault.CORRUPT_REQUEST]:
        key = name(fault)
        creating = proxy.inject(fault, method="PUT", times=1)
        first = store.create(key, b"first")
        assert store.get(key) == (b"first", first)
        replacing = proxy.inject(fault, method="PUT", times=1)
        second = store.replace(key, b"second", first)
        assert store.get(key) == (b"second", second)
        assert creating.fired == replacing.fired == 1

        proxy.inject(fault, method="PUT", times=1)
        assert store.create(key, b"second") is None
        proxy.heal()


def test_a_retried_write_does_not_undo_a_later_one(store, open_store, proxy):
    rival = open_store()
    first = store.create("k", b"first")

    def rival_builds_on_ours(request):
        if (found := rival.get("k")).body == b"ours":
            rival.replace("k", b"ours and theirs", found.etag)

    proxy.inject(Fault.LOST_REPLY, method="PUT", times=1)
    proxy.inject(INTERNAL_ERROR, method="PUT", when=rival_builds_on_ours)
    assert store.replace("k", b"ours", first) is None
    assert store.get("k").body == b"ours and theirs"


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("fault", [Fault.LOST_REPLY, ERROR_IN_200], ids=name)
def test_an_upload_completes_despite_a_fault(store, proxy, two_parts, fault, overwrite):
    rule = proxy.inject(fault, operation=COMPLETE, times=1)
    assert upload_bytes(store, "k", two_parts, overwrite=overwrite)
    assert rule.fired == 1
    assert store.get("k").body == two_parts


@pytest.mark.parametrize(
    "fault", [CONFLICT, Answer(200, CONFLICT.code), Answer(404, "NoSuchUpload")], ids=name
)
def test_an_upload_that_the_store_gives_up_on_is_made_anew(store, proxy, two_parts, fault):
    proxy.inject(fault, operation=COMPLETE, times=1)
    assert repeating_lost_uploads(upload_bytes)(store, "k", two_parts)
    steps = [each for each in proxy.operations() if each.endswith("MultipartUpload")]
    assert [step.removesuffix("MultipartUpload") for step in steps] == [
        *("Create", "Complete", "Abort"),
        *("Create", "Complete"),
    ]
    assert store.get("k").body == two_parts


def test_a_vanished_upload_is_not_taken_for_the_object_it_was_to_replace(store, proxy, two_parts):
    store.put("k", b"damaged")
    proxy.inject(Answer(404, "NoSuchUpload"), operation=COMPLETE)
    with pytest.raises(OffloaderError, match="discarded"):
        upload_bytes(store, "k", two_parts, overwrite=True)
    assert not upload_bytes(store, "k", two_parts)


def test_a_refusal_inside_a_200_is_a_refusal(store, proxy, two_parts):
    proxy.inject(Answer(200, "PreconditionFailed"), operation=COMPLETE)
    assert not upload_bytes(store, "k", two_parts)
    assert proxy.operations().count(COMPLETE) == 1


def test_a_part_that_is_damaged_or_cut_off_is_sent_again(store, proxy, two_parts):
    faults = [Fault.CORRUPT_REQUEST, Fault.RESET_IN_REQUEST, Fault.LOST_REPLY]
    rules = [proxy.inject(fault, operation="UploadPart", times=1) for fault in faults]
    assert upload_bytes(store, "k", two_parts)
    assert [rule.fired for rule in rules] == [1, 1, 1]
    assert store.get("k").body == two_parts


def test_an_upload_that_lost_a_part_can_never_complete(store, proxy, two_parts):
    proxy.inject(ACCESS_DENIED, operation="UploadPart", times=1)
    with store.upload("k") as upload:
        with pytest.raises(AccessDeniedError):  # noqa: PT012
            upload.write(two_parts * 4)
            upload.complete()
        with pytest.raises(ValueError, match="has ended"):
            upload.complete()
    assert COMPLETE not in proxy.operations()
    assert store.abort_uploads("", older_than=timedelta()) == 0


@pytest.mark.parametrize(
    "fault", [Fault.RESET_IN_BODY, Fault.TRUNCATED_BODY, Fault.STALL_IN_BODY], ids=name
)
def test_a_body_that_breaks_off_is_read_again(open_store, proxy, fault):
    open_store().put("k", BODY)
    store = open_store(proxy.url, timeout="500ms" if fault is Fault.STALL_IN_BODY else "5s")
    for read, expected in [
        (lambda: store.get("k").body, BODY),
        (lambda: store.read("k", 5, 1000), BODY[5:1005]),
        (lambda: b"".join(store.stream("k")), BODY),
        (lambda: keys_in(store), ["k"]),
    ]:
        rule = proxy.inject(fault, times=1)
        assert read() == expected
        assert rule.fired == 1


def test_a_stream_resumes_where_it_broke(store, proxy):
    store.put("k", BODY)
    proxy.inject(Fault.TRUNCATED_BODY, times=1)
    chunks = store.stream("k")
    assert b"".join(chunks) == BODY
    assert 0 < proxy.requests[-1].bytes_down < len(BODY)


@pytest.mark.parametrize("newer", [BODY[::-1], b"short"], ids=["same-size", "shorter"])
def test_a_stream_never_mixes_two_versions(store, proxy, newer):
    store.put("k", BODY)
    proxy.inject(Fault.TRUNCATED_BODY, times=1)
    chunks = store.stream("k")
    received = bytearray(next(chunks))
    store.put("k", newer)
    with pytest.raises(ObjectChangedError, match="/k was replaced"):  # noqa: PT012
        for chunk in chunks:
            received += chunk
    assert BODY.startswith(received)


def test_a_store_that_ignores_ranges_gives_no_wrong_bytes(store, proxy):
    proxy.inject(Answer(200, headers={"etag": "e"}, body="0123456789"))
    assert store.read("k", 0, 3) == b"012"
    with pytest.raises(UsageError, match="ignores the Range header"):
        store.read("k", 4, 3)


def test_an_empty_page_does_not_end_a_listing(store, proxy):
    def page(inside):
        return Answer(200, body=f"<ListBucketResult>{inside}</ListBucketResult>")

    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>"
    item = "<Key>k</Key><Size>1</Size><LastModified>2030-01-01T00:00:00.001Z</LastModified>"
    proxy.inject(page(more), times=1)
    proxy.inject(page(f"<IsTruncated>false</IsTruncated><Contents>{item}</Contents>"), times=1)
    assert [each[:3] for each in store.list("")] == [("k", 1, 1_893_456_000_001)]


@pytest.mark.parametrize("markers", [(), ("ContinuationToken", "KeyMarker")], ids=["none", "same"])
def test_a_listing_that_does_not_move_on_is_an_error(store, proxy, markers):
    following = "".join(f"<Next{name}>k</Next{name}>" for name in markers)
    proxy.inject(Answer(200, body=f"<Result><IsTruncated>true</IsTruncated>{following}</Result>"))
    for listing in (store.list, store.old_versions):
        with pytest.raises(OffloaderError, match="gives no next page"):
            list(listing(""))
    with pytest.raises(OffloaderError, match="gives no next page"):
        store.abort_uploads("", older_than=timedelta())


def test_failures_inside_a_successful_delete_are_retried_or_raised(store, open_store, proxy):
    def failing(code):
        error = f"<Error><Key>{open_store.prefix}b</Key><Code>{code}</Code></Error>"
        return Answer(200, body=f"<DeleteResult>{error}</DeleteResult>")

    for key in "ab":
        store.put(key, b"")
    proxy.inject(failing("AccessDenied"), times=1)
    with pytest.raises(AccessDeniedError, match=r"delete s3://\S+/b"):
        store.delete("ab")
    proxy.inject(failing("InternalError"), times=1)
    store.delete("ab")
    assert keys_in(store) == ["a"]  # reported as deleted, so not asked for again


@pytest.mark.parametrize(
    "answer",
    [
        ERROR_IN_200,
        *(Answer(200, body=each) for each in ("", " ", "<html/>", "<DeleteResult><Err")),
    ],
    ids=["error", "empty", "blank", "page", "cut"],
)
def test_a_delete_that_the_store_does_not_confirm_is_sent_again(store, proxy, answer):
    store.put("a", b"")
    proxy.inject(answer, operation="DeleteObjects", times=1)
    store.delete(["a"])
    assert keys_in(store) == []

    store.put("a", b"")
    proxy.inject(answer, operation="DeleteObjects", times=1)
    assert store.delete_versions([OldVersion("a", "null")]) == {}
    assert keys_in(store) == []


def test_a_store_that_wants_etags_unquoted_works(store, proxy):
    quoted = proxy.inject(
        Answer(412, "PreconditionFailed"), when=lambda r: '"' in r.headers.get("if-match", "")
    )
    store.probe()
    assert quoted.fired


def test_a_flaky_store_behaves_like_a_healthy_one(open_store, proxy):
    store = open_store(proxy.url, timeout="2s")
    proxy.be_flaky(0.25)
    store.probe()
    etag = store.create("counter", b"0")
    for count in range(1, 20):
        etag = store.replace("counter", b"%d" % count, etag)
        assert store.get("counter") == (b"%d" % count, etag)
    assert keys_in(store) == ["counter"]
    assert len({name(request.fault) for request in proxy.requests if request.fault}) >= 5


@pytest.mark.parametrize("fault", AFTER, ids=name)
def test_an_upload_that_replaces_an_object_is_known_as_our_own(store, proxy, two_parts, fault):
    etag = store.put("k", b"first")
    proxy.inject(fault, operation=COMPLETE, times=1)
    with store.upload("k", replacing=etag) as upload:
        upload.write(two_parts)
        # AWS may have forgotten the upload by the time of the retry.
        proxy.inject(Answer(404, "NoSuchUpload"), operation=COMPLETE)
        assert upload.complete()
    assert store.get("k").body == two_parts

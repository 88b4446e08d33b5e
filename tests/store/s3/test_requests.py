"""What goes over the wire: encryption, addressing, parts, and no more requests than needed."""

import socket
import ssl
import threading
import tracemalloc
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from localstack.certificates import Authority
from offloader.errors import AccessDeniedError, OffloaderError, UsageError
from offloader.store.s3 import uploads
from tests.support.fault_proxy import Answer
from tests.support.http_stub import HttpStub
from tests.support.stack import unique_name
from tests.support.stores import SMALLEST_PART, keys_in, upload_bytes

MIB = 1 << 20


@contextmanager
def serving(handler, identity):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*identity)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"{'https' if identity else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("sse", "header"), [("s3", "AES256"), ("kms", "aws:kms")])
def test_every_write_is_encrypted(open_store, proxy, minio, two_parts, sse, header):
    key_id = minio.kms_key_id if sse == "kms" else None
    store = open_store(proxy.url, sse=sse, kms_key_id=key_id)
    store.probe()
    assert store.replace("k", b"2", store.put("k", b"1"))
    assert upload_bytes(store, "parts", two_parts)
    assert store.read("parts", SMALLEST_PART - 2, 4) == two_parts[SMALLEST_PART - 2 :][:4]
    name = "x-amz-server-side-encryption"
    assert {
        (request.headers.get(name), request.headers.get(f"{name}-aws-kms-key-id"))
        for request in proxy.requests
        if request.operation in ("PutObject", "CreateMultipartUpload")
    } == {(header, key_id)}


def test_only_uploads_get_the_storage_class(open_store, localstack, bucket, two_parts):
    store = open_store(localstack.endpoint_url, bucket)
    upload_bytes(store, "a", b"small", storage_class="STANDARD_IA")
    upload_bytes(store, "b", two_parts, storage_class="GLACIER_IR")
    store.create("c", b"")
    listed = localstack.client.list_objects_v2(Bucket=bucket)["Contents"]
    assert [item["StorageClass"] for item in listed] == ["STANDARD_IA", "GLACIER_IR", "STANDARD"]


@pytest.mark.parametrize("style", ["auto", "path", "virtual"])
def test_both_addressing_styles_work(open_store, localstack, bucket, monkeypatch, style):
    hosts, resolve = set(), socket.getaddrinfo

    def to_loopback(host, *args, **kwargs):
        hosts.add(host)
        return resolve("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    endpoint = localstack.endpoint_url.replace("127.0.0.1", "s3.localhost")
    store = open_store(endpoint, bucket, addressing_style=style)
    store.put("k", b"")
    assert keys_in(store) == ["k"]
    assert hosts == {f"{bucket}.s3.localhost" if style == "virtual" else "s3.localhost"}


def test_a_private_authority_is_trusted_only_when_named(open_store, tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    with HttpStub(lambda _: (200, 1, {"ETag": "e"}), identity=authority.issue("store")) as server:
        assert open_store(server.url, ca_file=authority.ca_file).get("k") == (b"1", "e")
        with pytest.raises(UsageError, match=r"certificate is not trusted.*store\.ca_file"):
            open_store(server.url).get("k")
        misnamed = server.url.replace("127.0.0.1", "localhost")
        with pytest.raises(UsageError, match="not valid for 'localhost'"):
            open_store(misnamed, ca_file=authority.ca_file).get("k")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(authority.ca_file))
        assert open_store(server.url).get("k") == (b"1", "e")


def test_an_archive_can_be_a_whole_bucket(open_store, localstack, bucket):
    store = open_store(localstack.endpoint_url, url=f"s3://{bucket}")
    store.put("k", b"")
    assert keys_in(store) == ["k"]
    assert localstack.client.head_object(Bucket=bucket, Key="k")["ContentLength"] == 0


def test_calls_cost_few_requests_and_use_checksums_that_all_stores_know(open_store, proxy):
    store = open_store(proxy.url)
    store.replace("k", b"2", store.create("k", b"1"))
    upload_bytes(store, "small", b"3")
    store.size("missing")
    store.get("missing")
    store.delete(["k", "small"])
    assert " ".join(r.method for r in proxy.requests) == "PUT HEAD PUT PUT HEAD GET POST"
    for request in proxy.requests:
        assert len(request.headers["x-amz-content-sha256"]) == 64
        assert not [name for name in request.headers if "checksum" in name or name == "expect"]
        assert ("content-md5" in request.headers) == (request.method in ("PUT", "POST"))


def test_a_bucket_with_object_lock_and_default_retention_works(open_store, proxy, minio, two_parts):
    bucket = unique_name("locked")
    minio.client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    minio.client.put_object_lock_configuration(
        Bucket=bucket, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    # AWS has this rule, and MinIO does not.
    proxy.inject(
        Answer(400, "InvalidRequest"), method="PUT", when=lambda r: "content-md5" not in r.headers
    )
    store = open_store(proxy.url, bucket)

    store.probe()
    assert store.replace("k", b"2", store.create("k", b"1"))
    assert upload_bytes(store, "parts", two_parts)
    assert store.get("parts").body == two_parts
    store.delete(["parts"])
    assert keys_in(store) == ["k"]


@pytest.mark.parametrize("tls", [False, True])
def test_a_store_that_hangs_up_on_a_large_body_is_heard(open_store, tmp_path, tls):
    class Refusing(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.wfile.write(b"HTTP/1.0 403 No\r\nContent-Length: 0\r\n\r\n")

    authority = Authority(tmp_path)
    with serving(Refusing, authority.issue("store") if tls else None) as url:
        store = open_store(url, ca_file=authority.ca_file, timeout="3s")
        with pytest.raises(AccessDeniedError):
            store.put("k", bytes(16 * MIB))


def test_requests_go_through_the_proxy_that_the_environment_names(open_store, monkeypatch):
    with HttpStub(lambda request: (200, "hi", {"ETag": "e"})) as http_proxy:
        monkeypatch.setenv("http_proxy", http_proxy.url.replace("http://", "me:p%40ss@"))
        assert open_store().get("k") is None  # no_proxy names loopback
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name)
        assert open_store().get("k") == (b'"hi"', "e")
    [request] = http_proxy.requests
    assert request.path.startswith("http://127.0.0.1:")
    assert request.headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


def test_parts_are_equal_however_the_data_arrives(open_store, proxy, two_parts):
    with open_store(proxy.url).upload("k") as upload:
        for size in (1, SMALLEST_PART - 1, 0, 7, SMALLEST_PART + 2):
            upload.write(two_parts[:size])
        assert upload.complete()
    sizes = [request.bytes_up for request in proxy.requests if request.operation == "UploadPart"]
    assert sorted(sizes) == [9, SMALLEST_PART, SMALLEST_PART]


@pytest.mark.parametrize("expected", [0, 2 << 30, 80_000 * MIB, 5 << 40])
def test_twice_the_expected_size_fits_in_the_parts_allowed(expected):
    size = uploads.part_size_for(expected)
    assert size * 10_000 >= 2 * expected
    assert 8 * MIB <= size <= max(8 * MIB, expected // 4000)


def test_an_object_of_too_many_parts_is_refused(open_store, two_parts, monkeypatch):
    monkeypatch.setattr(uploads, "MOST_PARTS", 1)
    store = open_store()
    with pytest.raises(OffloaderError, match="far larger than expected"):
        upload_bytes(store, "k", two_parts)
    assert keys_in(store) == []


def test_an_upload_holds_about_three_parts(open_store):
    chunk = bytes(MIB)
    with open_store().upload("k") as upload:
        tracemalloc.start()
        for _ in range(56):
            upload.write(chunk)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 32 * MIB

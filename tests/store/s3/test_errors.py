"""A mistake in the set-up gets one message that names its cause, and no secret."""

import logging
import os
import traceback
from datetime import timedelta

import pytest

from offloader.errors import AccessDeniedError, OffloaderError, UsageError
from tests.support.fault_proxy import Answer
from tests.support.stores import upload_bytes

CALLS = [
    lambda store: store.size("k"),
    lambda store: store.get("k"),
    lambda store: store.read("k", 0, 1),
    lambda store: list(store.stream("k")),
    lambda store: list(store.list("")),
    lambda store: store.create("k", b""),
    lambda store: store.replace("k", b"", "etag"),
    lambda store: store.delete(["k"]),
    lambda store: upload_bytes(store, "k", b""),
    lambda store: store.abort_uploads("data/", older_than=timedelta()),
    lambda store: store.probe(),
    lambda store: store.inspect(),
]


@pytest.fixture
def no_keys(monkeypatch):
    keys = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return keys


@pytest.mark.parametrize("server", ["s3", "minio"])
def test_every_call_names_a_missing_bucket(request, open_store, server):
    store = open_store(request.getfixturevalue(server).endpoint_url, "no-such-bucket")
    for call in CALLS:
        with pytest.raises(UsageError, match="bucket no-such-bucket does not exist"):
            call(store)


def test_every_call_names_a_wrong_secret(open_store, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    store = open_store()
    for call in CALLS:
        with pytest.raises(AccessDeniedError, match="the secret key is wrong"):
            call(store)


def test_missing_credentials_are_named(open_store, no_keys):
    with pytest.raises(UsageError, match="no credentials found"):
        open_store().get("k")


def test_a_missing_profile_is_named(open_store, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    with pytest.raises(UsageError, match=r"profile \(nobody\) could not be found"):
        open_store()


@pytest.mark.parametrize(
    "command", ["no-such-program", "echo hush", "sh -c 'echo hush >&2; false'"]
)
def test_a_broken_credential_process_is_named(open_store, no_keys, monkeypatch, tmp_path, command):
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {command}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    with pytest.raises(OffloaderError, match="process") as raised:
        open_store().get("k")
    assert "hush" not in "".join(traceback.format_exception(raised.value))


def test_a_rotated_credentials_file_is_read_again(open_store, no_keys, monkeypatch, tmp_path):
    file = tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    text = "[default]\naws_access_key_id={}\naws_secret_access_key={}\n"
    file.write_text(text.format("revoked", "revoked"))
    store = open_store()
    with pytest.raises(AccessDeniedError, match="does not know the access key"):
        store.get("k")
    file.write_text(text.format(*no_keys))
    assert store.create("k", b"")


@pytest.mark.parametrize("token", ["hush-hush", "hush-hush\nmore"])
def test_secrets_reach_neither_errors_nor_logs(open_store, monkeypatch, caplog, token):
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    caplog.set_level(logging.DEBUG)
    with pytest.raises(OffloaderError, match=r"session token|line break") as raised:
        open_store().get("k")
    assert "hush" not in "".join(traceback.format_exception(raised.value)) + caplog.text


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (Answer(403, "RequestTimeTooSkewed"), UsageError, "clock is too far .* says .*GMT"),
        (Answer(403, "AccessDenied"), AccessDeniedError, r"s3://\S+/k: access denied"),
        (Answer(400, "ExpiredToken"), AccessDeniedError, "session token has expired"),
        (
            Answer(301, "PermanentRedirect", headers={"x-amz-bucket-region": "eu-west-3"}),
            UsageError,
            "is in eu-west-3. Set store.region",
        ),
        (Answer(301, body=""), UsageError, "Check store.region and store.endpoint_url"),
        (Answer(404, body="<html><body>Not here</body></html>"), UsageError, "not answer like S3"),
    ],
)
def test_a_refusal_is_explained_also_on_head(open_store, proxy, answer, error, message):
    store = open_store(proxy.url)
    proxy.inject(answer)
    for call in CALLS[:2]:
        with pytest.raises(error, match=message):
            call(store)


def test_a_web_page_is_not_taken_for_an_empty_bucket(open_store, proxy):
    store = open_store(proxy.url, timeout="500ms")
    proxy.inject(Answer(200, body="<html><body>Welcome</body></html>"))
    for call in (lambda: list(store.list("")), lambda: store.get("k"), lambda: store.size("k")):
        with pytest.raises(OffloaderError, match="not S3's"):
            call()


def test_a_refused_storage_class_is_named(open_store, two_parts):
    store = open_store()
    for body in (b"small", two_parts):
        with pytest.raises(UsageError, match="does not offer that storage class"):
            upload_bytes(store, "k", body, storage_class="STANDARD_IA")
    with pytest.raises(UsageError, match="DEEP_ARCHIVE cannot be read without a restore"):
        store.upload("k", storage_class="DEEP_ARCHIVE")


def test_an_archived_object_is_named(open_store, localstack, bucket):
    localstack.client.put_object(
        Bucket=bucket, Key=open_store.prefix + "k", Body=b"x", StorageClass="GLACIER"
    )
    with pytest.raises(OffloaderError, match="/k: it is archived in GLACIER"):
        open_store(localstack.endpoint_url, bucket).read("k", 0, 1)


def test_an_unknown_kms_key_is_named(open_store):
    with pytest.raises(UsageError, match=r"store\.kms_key_id"):
        open_store(sse="kms", kms_key_id="no-such-key").probe()

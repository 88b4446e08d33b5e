"""A Store in a dict, held to the same contract as the real ones."""

import hashlib
import threading
import time

from offloader.errors import OffloaderError
from offloader.store import Listed, ObjectMissingError, Stored

CHUNK_SIZE = 1 << 16


class MemoryStore:
    """Tests may read and damage `objects`. `calls` logs (operation, key), one for each call.

    `close` does nothing, so that one instance can play the bucket for many runs.
    """

    def __init__(self, url="s3://memory/archive", clock=lambda: int(time.time() * 1000)):
        self.url = url
        self.objects = {}
        self.storage_classes = {}
        self.calls = []
        self._clock = clock
        self._modified_at = {}
        self._uploads = set()
        self._lock = threading.RLock()

    def get(self, key):
        self.calls.append(("get", key))
        body = self.objects.get(key)
        return None if body is None else Stored(body, _etag(body))

    def read(self, key, start, length):
        self.calls.append(("read", key))
        if start < 0 or length < 0:
            raise ValueError(f"cannot read {length} bytes at {start} of {key}")
        return self._body(key)[start : start + length]

    def stream(self, key):
        self.calls.append(("stream", key))
        body = self._body(key)
        for start in range(0, len(body), CHUNK_SIZE):
            yield body[start : start + CHUNK_SIZE]

    def size(self, key):
        self.calls.append(("size", key))
        body = self.objects.get(key)
        return None if body is None else len(body)

    def etag(self, key):
        self.calls.append(("etag", key))
        body = self.objects.get(key)
        return None if body is None else _etag(body)

    def create(self, key, body):
        self.calls.append(("create", key))
        with self._lock:
            return None if key in self.objects else self._store(key, body)

    def replace(self, key, body, etag):
        self.calls.append(("replace", key))
        with self._lock:
            unchanged = key in self.objects and _etag(self.objects[key]) == etag
            return self._store(key, body) if unchanged else None

    def put(self, key, body):
        self.calls.append(("put", key))
        return self._store(key, body)

    def list(self, prefix, *, after="", limit=None):
        self.calls.append(("list", prefix))
        with self._lock:
            found = [
                Listed(key, len(body), self._modified_at.get(key, 0))
                for key, body in self.objects.items()
                if key.startswith(prefix) and key > after
            ]
        yield from sorted(found)[:limit]

    def delete(self, keys):
        for key in keys:
            self.calls.append(("delete", key))
            with self._lock:
                self.objects.pop(key, None)

    def upload(self, key, *, storage_class="STANDARD", expected_size=0, overwrite=False):
        self.calls.append(("upload", key))
        upload = MemoryUpload(self, key, storage_class, overwrite)
        with self._lock:
            self._uploads.add(upload)
        return upload

    def abort_uploads(self, prefix, *, older_than):
        self.calls.append(("abort_uploads", prefix))
        latest = self._clock() - older_than.total_seconds() * 1000
        with self._lock:
            due = {u for u in self._uploads if u.key.startswith(prefix) and u.began_at <= latest}
            self._uploads -= due
        return len(due)

    def probe(self):
        self.calls.append(("probe", ""))

    def close(self):
        pass

    def _body(self, key):
        body = self.objects.get(key)
        if body is None:
            raise ObjectMissingError(f"Cannot read {self.url}/{key}: there is no such object.")
        return body

    def _store(self, key, body, storage_class="STANDARD"):
        with self._lock:
            self.objects[key] = bytes(body)
            self.storage_classes[key] = storage_class
            self._modified_at[key] = self._clock()
        return _etag(body)


class MemoryUpload:
    def __init__(self, store, key, storage_class, overwrite):
        self.key = key
        self.began_at = store._clock()
        self._store = store
        self._storage_class = storage_class
        self._overwrite = overwrite
        self._body = bytearray()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with self._store._lock:
            self._store._uploads.discard(self)

    def write(self, data):
        self._body += memoryview(data)

    def complete(self):
        store = self._store
        with store._lock:
            if self not in store._uploads:
                raise OffloaderError(f"Cannot write {self.key}: the store discarded the upload.")
            store._uploads.remove(self)
            if self.key in store.objects and not self._overwrite:
                return False
            store._store(self.key, self._body, self._storage_class)
            return True


def _etag(body):
    return hashlib.md5(body).hexdigest()

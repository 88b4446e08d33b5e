"""Choosing the kind of store that the settings name.

Each kind has a folder beside this file, with a class that implements `Store`. It is told by the
scheme of store.url, and `config.addresses.archive_url` lets in only the schemes that are here.
"""

from offloader.config import StoreSettings
from offloader.store.interface import Store


def open_store(settings: StoreSettings) -> Store:
    """It makes no request to the store. The caller closes it, or uses it in a `with` block."""
    # Imported here, so that a kind's library is loaded only where that kind is used.
    from offloader.store.s3.store import S3Store

    return S3Store(settings)

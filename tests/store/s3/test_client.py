"""What makes a client quicker changes nothing that botocore would give."""

from datetime import UTC, datetime
from email.utils import format_datetime

import pytest
from botocore.loaders import Loader
from botocore.utils import parse_timestamp
from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.store.s3.client import _parse_time
from offloader.store.s3.models import MODELS

_FORMS = [
    lambda time: format_datetime(time, usegmt=True),
    lambda time: f"{time:%Y-%m-%dT%H:%M:%S}Z",
    lambda time: f"{time:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
    lambda time: f"{time:%Y-%m-%dT%H:%M:%S.%f}789Z",
    lambda time: f"{time:%Y%m%dT%H%M%S}Z",
    datetime.isoformat,
    lambda time: int(time.timestamp()),
]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**32 * 10**6), st.sampled_from(_FORMS))
def test_a_time_is_read_as_botocore_reads_it(micros, form):
    text = form(datetime.fromtimestamp(micros / 1e6, UTC))
    assert _parse_time(text) == parse_timestamp(text)


@pytest.mark.parametrize("service", ["s3", "sts"])  # Credentials can come from the second.
def test_the_models_are_botocores_own(service):
    ours = type(MODELS)(file_loader=MODELS.file_loader)  # Clients add to the shared ones.
    for kind in ("service-2", "endpoint-rule-set-1"):
        assert ours.load_service_model(service, kind) == Loader().load_service_model(service, kind)

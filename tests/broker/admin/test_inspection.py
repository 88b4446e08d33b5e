"""What `doctor` is told of the admin port's clock."""

import pytest

from offloader.broker.admin.inspection import Inspector
from offloader.broker.transport.http import Headers, Response


class Answering:
    def __init__(self, date):
        self._date = date

    def request(self, *_):
        return Response(200, "OK", Headers([(b"date", self._date)]), b"4.2.4")


@pytest.mark.parametrize(
    ("date", "millis"),
    [(b"Thu, 01 Jan 1970 00:01:00 GMT", 60_000), (b"yesterday", None), (b"", None)],
    ids=["valid", "garbled", "empty"],
)
def test_a_date_that_cannot_be_read_is_no_time(date, millis):
    assert Inspector(Answering(date), None, None).clock() == millis

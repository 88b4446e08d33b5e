"""The table of handlers, with those that come before a client is admitted."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from kio.schema.api_versions.v4.request import ApiVersionsRequest
from kio.schema.api_versions.v4.response import ApiVersion, ApiVersionsResponse
from kio.schema.errors import ErrorCode
from kio.schema.index import api_key_map
from kio.schema.sasl_authenticate.v2.request import SaslAuthenticateRequest
from kio.schema.sasl_handshake.v1.request import SaslHandshakeRequest
from kio.schema.sasl_handshake.v1.response import SaslHandshakeResponse
from kio.static.primitive import i16

from offloader.gateway.kafka.calls import NO_THROTTLE, Api, Call, Client
from offloader.gateway.kafka.codec import (
    Header,
    MalformedRequestError,
    read_header,
    read_request,
    write_response,
)
from offloader.gateway.listener import HangUpError
from offloader.gateway.metrics import Metrics

_MAX_SOFTWARE_LENGTH = 100  # It stays with the connection, where no budget counts it.


class Admitted(NamedTuple):
    """A request that has been read, from a client that may send it."""

    answer: Callable[[], Awaitable[memoryview]]  # gives the frame of the response
    items: int = 0  # in all its arrays
    is_long: bool = False


class Handlers:
    def __init__(self, apis: Iterable[Api[Any]], metrics: Metrics) -> None:
        self._metrics = metrics
        for_anybody: list[Api[Any]] = [
            Api(ApiVersionsRequest, 0, self._api_versions),
            Api(SaslHandshakeRequest, 0, self._handshake),
            Api(SaslAuthenticateRequest, 0, lambda sent, call: call.client.sasl.authenticate(sent)),
        ]
        self._for_anybody = {api.key for api in for_anybody}
        self._apis = {(api.key, v): api for api in [*for_anybody, *apis] for v in api.versions}
        versions: dict[int, list[int]] = {}
        for key, version in sorted(self._apis):
            versions.setdefault(key, []).append(version)
        self._offered = tuple(
            ApiVersion(api_key=i16(key), min_version=i16(each[0]), max_version=i16(each[-1]))
            for key, each in versions.items()
        )

    async def admit(self, frame: bytes, client: Client) -> Admitted:
        """Raises if the connection must end, which is all that the protocol allows at this step."""
        if client.sasl.awaits_bare_message:
            return Admitted(lambda: client.sasl.authenticate_bare(frame))
        header = read_header(frame)
        api = self._apis.get((header.key, header.version))
        if api is None:
            return self._unsupported(header)
        if api.key not in self._for_anybody:
            await client.access.admit()
        client_id, request, items = read_request(frame, header, api.request)

        async def answer() -> memoryview:
            response = await api.answer(request, Call(client, header.version, client_id))
            written = write_response(header, response)
            self._metrics.kafka_requests.labels(api_key_map[api.key]).inc()
            self._metrics.kafka_sent_bytes.inc(len(written))
            return written

        return Admitted(answer, items, api.is_long)

    def _unsupported(self, header: Header) -> Admitted:
        async def list_versions() -> memoryview:
            """Every client can read version 0, and then asks again in one that is listed."""
            refusal = self._versions(ErrorCode.unsupported_version)
            return write_response(header._replace(version=0), refusal)

        if header.key == ApiVersionsRequest.__api_key__:
            return Admitted(list_versions)
        if name := api_key_map.get(header.key):
            cause = f"It sent version {header.version} of {name}, which was not offered."
            raise HangUpError("unsupported", cause)
        raise MalformedRequestError(f"no request has the key {header.key}")

    async def _handshake(self, request: SaslHandshakeRequest, call: Call) -> SaslHandshakeResponse:
        return await call.client.sasl.handshake(request, call.version)

    async def _api_versions(self, request: ApiVersionsRequest, call: Call) -> ApiVersionsResponse:
        call.client.software = request.client_software_name[:_MAX_SOFTWARE_LENGTH]
        return self._versions(ErrorCode.none)

    def _versions(self, error: ErrorCode) -> ApiVersionsResponse:
        return ApiVersionsResponse(
            error_code=error, api_keys=self._offered, throttle_time=NO_THROTTLE
        )

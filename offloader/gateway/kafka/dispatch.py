"""The table of handlers, and ApiVersions, which tells clients what is in it."""

from collections.abc import Iterable
from typing import Any

from kio.schema.api_versions.v4.request import ApiVersionsRequest
from kio.schema.api_versions.v4.response import ApiVersion, ApiVersionsResponse
from kio.schema.errors import ErrorCode
from kio.schema.index import api_key_map
from kio.static.primitive import i16

from offloader.gateway.kafka.calls import NO_THROTTLE, Api, Call, Client
from offloader.gateway.kafka.codec import (
    Header,
    MalformedRequestError,
    read_request,
    write_response,
)
from offloader.gateway.listener import HangUpError


class Handlers:
    def __init__(self, apis: Iterable[Api[Any]]) -> None:
        apis = [Api(ApiVersionsRequest, 0, self._api_versions), *apis]
        self._apis = {(api.key, version): api for api in apis for version in api.versions}
        versions: dict[int, list[int]] = {}
        for key, version in sorted(self._apis):
            versions.setdefault(key, []).append(version)
        self._offered = tuple(
            ApiVersion(api_key=i16(key), min_version=i16(each[0]), max_version=i16(each[-1]))
            for key, each in versions.items()
        )

    def is_long(self, header: Header) -> bool:
        api = self._apis.get((header.key, header.version))
        return api is not None and api.is_long

    async def answer(self, header: Header, frame: bytes, client: Client) -> memoryview:
        """The frame of the response. Raises HangUpError where the protocol has none."""
        if api := self._apis.get((header.key, header.version)):
            client_id, request = read_request(frame, header, api.request)
            response = await api.answer(request, Call(client, header.version, client_id))
            return write_response(header, response)
        if header.key == ApiVersionsRequest.__api_key__:
            # Every client can read version 0, and then asks again in one that is listed.
            refusal = self._versions(ErrorCode.unsupported_version)
            return write_response(header._replace(version=0), refusal)
        if name := api_key_map.get(header.key):
            cause = f"It sent version {header.version} of {name}, which was not offered."
            raise HangUpError("unsupported", cause)
        raise MalformedRequestError(f"no request has the key {header.key}")

    async def _api_versions(self, _: ApiVersionsRequest, __: Call) -> ApiVersionsResponse:
        return self._versions(ErrorCode.none)

    def _versions(self, error: ErrorCode) -> ApiVersionsResponse:
        return ApiVersionsResponse(
            error_code=error, api_keys=self._offered, throttle_time=NO_THROTTLE
        )

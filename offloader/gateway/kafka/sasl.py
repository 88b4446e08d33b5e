"""SASL, by which a client shows its Pulsar token."""

import base64
import json
import re
import time
from collections.abc import Callable
from datetime import timedelta

from kio.schema.errors import ErrorCode
from kio.schema.sasl_authenticate.v2 import SaslAuthenticateRequest, SaslAuthenticateResponse
from kio.schema.sasl_handshake.v1 import SaslHandshakeRequest, SaslHandshakeResponse
from kio.static.primitive import i64Timedelta

from offloader.gateway.kafka.access import Access, NotAuthenticatedError

_SHORTEST_SESSION_SECONDS = 1
_LONGEST_SESSION_SECONDS = 86_400
_EMPTY_FRAME = bytes(4)
_BEARER = re.compile(rb"\x01auth=bearer +([^\x01]+)\x01", re.IGNORECASE)


def _password_in(message: bytes) -> bytes:
    """RFC 4616. The user name, which KoP takes for a tenant, means nothing here."""
    parts = message.split(b"\0")
    return parts[2] if len(parts) == 3 else b""


def _bearer_in(message: bytes) -> bytes:
    """RFC 7628."""
    return found[1] if (found := _BEARER.search(message)) else b""


_MECHANISMS: dict[str, Callable[[bytes], bytes]] = {
    "PLAIN": _password_in,
    "OAUTHBEARER": _bearer_in,
}


class Sasl:
    """One connection's exchange, which it may repeat to renew its token."""

    def __init__(self, access: Access, *, is_private: bool) -> None:
        """`is_private`: the connection has TLS, or is on loopback."""
        self._access = access
        self._is_private = is_private
        self._token_in: Callable[[bytes], bytes] | None = None
        self.awaits_bare_message = False
        """After version 0 of the handshake, the next frame is no request but the message itself."""
        self.refusal: str | None = None
        """Once it is set, the connection is closed after the reply, for this reason."""

    async def handshake(self, request: SaslHandshakeRequest, version: int) -> SaslHandshakeResponse:
        offered = tuple(_MECHANISMS) if self._is_private else ()
        if request.mechanism in offered:
            self._token_in = _MECHANISMS[request.mechanism]
            self.awaits_bare_message = version == 0
            return SaslHandshakeResponse(error_code=ErrorCode.none, mechanisms=offered)
        self.refusal = (
            "It asked for a SASL mechanism other than PLAIN or OAUTHBEARER."
            if offered
            else "It would have sent its token in the clear. Set gateway.cert_file and key_file."
        )
        code = ErrorCode.unsupported_sasl_mechanism
        return SaslHandshakeResponse(error_code=code, mechanisms=offered)

    async def authenticate(self, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse:
        """Raises if the broker cannot be asked: clients retry after a close, and no error code."""
        token_in, self._token_in = self._token_in, None
        if token_in is None:
            return self._refuse(ErrorCode.illegal_sasl_state, "No SASL handshake came first.")
        failed = ErrorCode.sasl_authentication_failed
        if not (token := token_in(request.auth_bytes).strip().removeprefix(b"token:")):
            return self._refuse(failed, "The SASL message has no token.")
        try:
            await self._access.sign_in(token)
        except NotAuthenticatedError as error:
            return self._refuse(failed, str(error))
        return SaslAuthenticateResponse(
            error_code=ErrorCode.none,
            error_message=None,
            auth_bytes=b"",
            session_lifetime=i64Timedelta.parse(timedelta(seconds=_seconds_left(token))),
        )

    async def authenticate_bare(self, message: bytes) -> memoryview:
        """An empty frame is a yes. A no can only be told by closing the connection."""
        self.awaits_bare_message = False
        await self.authenticate(SaslAuthenticateRequest(auth_bytes=message))
        return memoryview(b"" if self.refusal else _EMPTY_FRAME)

    def _refuse(self, code: ErrorCode, reason: str) -> SaslAuthenticateResponse:
        self.refusal = reason
        return SaslAuthenticateResponse(error_code=code, error_message=reason, auth_bytes=b"")


def _seconds_left(token: bytes) -> int:
    """By a JWT's own claim, or else 0. It only tells the client when to show a new one."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(b".")[1] + b"=="))
        left = int(claims["exp"] - time.time())
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return 0
    return min(max(left, _SHORTEST_SESSION_SECONDS), _LONGEST_SESSION_SECONDS)

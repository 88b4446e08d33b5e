"""How gateways reach one another.

Each process makes a certificate of its own, and names it in the bucket beside its address. So a
client's credentials go only to a process that may write the bucket, even if another has taken over
that address. The process that is dialled trusts nothing: it is given the client's own CONNECT.
"""

import asyncio
import socket
import ssl
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from offloader.catalog.cursors import Peer
from offloader.gateway.listener import Listener

_DIAL_SECONDS = 2.0
# It lives and dies with the process, so no clock need agree on when it is valid.
_VALID_FROM, _VALID_UNTIL = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


class Peers:
    def __init__(self, listener: Listener, host: str | None, *, can_forward: bool) -> None:
        """`host` is what the others dial, if not the listener's own address.

        `can_forward` is false where its clients' credentials mean nothing to another gateway.
        """
        self.listener = listener
        self._can_forward = can_forward
        certificate, key = _new_certificate()
        host = host or _own_address(listener)
        self.me = Peer(host=host, port=listener.port, certificate=certificate.decode())
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile() as file:  # OpenSSL takes a key only from a file.
            file.write(key + certificate)
            file.flush()
            self.tls.load_cert_chain(file.name)

    async def dial(self, peer: Peer, protocol: Callable[[], asyncio.Protocol]) -> bool:
        """False if that very process does not answer soon."""
        if not self._can_forward:
            return False
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False
        try:
            tls.load_verify_locations(cadata=peer.certificate)
            async with asyncio.timeout(_DIAL_SECONDS):
                loop = asyncio.get_running_loop()
                await loop.create_connection(protocol, peer.host, peer.port, ssl=tls)
        except OSError:
            return False
        return True

    async def answers(self, peer: Peer) -> bool:
        return await self.dial(peer, _HangUp)


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


def _own_address(listener: Listener) -> str:
    """If it listens on all addresses, the one that this host's name stands for."""
    if not listener.ip.is_unspecified:
        return str(listener.ip)
    family = socket.AF_INET6 if listener.ip.version == 6 else socket.AF_INET
    try:
        return str(socket.getaddrinfo(socket.gethostname(), None, family)[0][4][0])
    except OSError:
        return socket.gethostname()


def _new_certificate() -> tuple[bytes, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "offloader")])
    serial = x509.random_serial_number()
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), serial, _VALID_FROM, _VALID_UNTIL
    ).sign(key, hashes.SHA256())
    pem, clear = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, clear)
    return certificate.public_bytes(pem), private

"""This module makes an HTTP timeout apply to a whole response.

urllib3's timeout starts again with every byte. So a server that sends its response very slowly
would never time out.
"""

import http.client
import io
import socket
import time
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection


class _DeadlineReader(io.RawIOBase):
    """Reads from a socket, and raises TimeoutError once the request's time is up."""

    def __init__(self, stream: Any, connection: socket.socket) -> None:
        self._stream, self._socket = stream, connection
        # urllib3 has just set the socket's timeout to what is left of the request's time.
        self._deadline = time.monotonic() + (connection.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(seconds_left)
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


class _DeadlineResponse(http.client.HTTPResponse):
    """Reads a response's headers and body through a _DeadlineReader."""

    def __init__(self, connection: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(connection, *arguments, **options)
        self.fp = io.BufferedReader(_DeadlineReader(self.fp.detach(), connection))


class _PlainConnection(HTTPConnection):
    """Makes HTTP requests whose responses have a deadline."""

    response_class = _DeadlineResponse


class _SecureConnection(HTTPSConnection):
    """Makes HTTPS requests whose responses have a deadline."""

    response_class = _DeadlineResponse


class _PlainPool(HTTPConnectionPool):
    """Holds HTTP connections whose responses have a deadline."""

    ConnectionCls = _PlainConnection


class _SecurePool(HTTPSConnectionPool):
    """Holds HTTPS connections whose responses have a deadline."""

    ConnectionCls = _SecureConnection


# These replace a urllib3.PoolManager's `pool_classes_by_scheme`.
POOLS = {"http": _PlainPool, "https": _SecurePool}

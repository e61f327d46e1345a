"""These tests cover forked processes, very slow replies, and using a client after closing it."""

import asyncio
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

import preproc_gen.client
from preproc_gen.client import AsyncClient, Client, InputError, ServerError
from preproc_gen.client.http_transport import HttpTransport
from preproc_gen.protocol.transport import TimedOut
from tests.support.images import photo

FORKING = """
import multiprocessing, sys
import numpy as np
from preproc_gen.client import Client

client = Client(sys.argv[1], "raw", timeout=20)

def count_wrong_results(first):
    count = 0
    for level in range(first, first + 40):
        (result,) = client.preprocess(np.full((8, 8, 3), level, "u1"))
        if round(255 * float(result.pixels.mean())) != level:
            count += 1
    return count

assert count_wrong_results(0) == 0
with multiprocessing.get_context("fork").Pool(3) as pool:
    children = pool.map_async(count_wrong_results, [50, 100, 150], 1)
    print(count_wrong_results(200), children.get(100))
"""


def url_of(server, protocol):
    return server.url if protocol == "gRPC" else f"http://127.0.0.1:{server.ports.http}"


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["gRPC", "HTTP"])
def test_a_forked_process_gets_its_own_results(server, protocol):
    command = [sys.executable, "-c", FORKING, url_of(server, protocol)]
    assert subprocess.check_output(command, text=True, timeout=150) == "0 [0, 0, 0]\n"


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["gRPC", "HTTP"])
def test_a_closed_client_says_so(server, protocol):
    with Client(url_of(server, protocol)) as client:
        pass
    with pytest.raises(InputError, match="is closed"):
        client.preprocess(photo())

    async def use_late():
        async with AsyncClient(url_of(server, protocol)) as async_client:
            pass
        await async_client.preprocess(photo())

    with pytest.raises(InputError, match="is closed"):
        asyncio.run(use_late())


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"]
)
def test_the_timeout_bounds_a_reply_that_never_stops_trickling(start):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def trickle():
            with listener.accept()[0] as link, suppress(OSError):
                link.sendall(start)
                for _ in range(400):
                    time.sleep(0.05)
                    link.sendall(b"x")

        threading.Thread(target=trickle, daemon=True).start()
        transport = HttpTransport([f"http://127.0.0.1:{listener.getsockname()[1]}"], {}, None)
        with pytest.raises(TimedOut):
            transport.server(0.5)


def test_every_error_of_the_sdk_is_exported():
    for kind in (*preproc_gen.client.PreprocGenError.__subclasses__(), ServerError):
        if kind.__module__ == "preproc_gen.protocol.errors":
            assert getattr(preproc_gen.client, kind.__name__) is kind

"""These tests cover a client's connection through restarts, replicas and a gateway."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
import tritonclient.grpc
import trustme
import urllib3

from preproc_gen.client import Client, PreprocGenError, ServerError
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import cli, eventually, generate, refusal
from tests.support.expectations import is_right
from tests.support.images import photo
from tests.support.servers import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas") / "models"
    generate(folder, "letterbox", "--size=96", "--engine=python")
    return folder


def images_served(url):
    statistics = tritonclient.grpc.InferenceServerClient(url).get_inference_statistics("letterbox")
    return statistics.model_stats[0].inference_count


def http_url(server):
    return f"http://127.0.0.1:{server.ports.http}"


def test_a_client_survives_a_restart_and_gives_up_on_a_server_that_stays_down(repository):
    with LocalServer(repository) as first:
        urls = (first.url, http_url(first))
        patient = [Client(url, timeout=60) for url in urls]
        hasty = [Client(url, timeout=0.5) for url in urls]
    for client in hasty:
        with pytest.raises(ServerError, match=r"did not answer within 0\.5 s"):
            client.preprocess(photo())
    with ThreadPoolExecutor(2) as pool:
        waiting = {client: pool.submit(client.preprocess, photo()) for client in patient}
        with LocalServer(repository, first.ports) as second:
            assert all(is_right(client, photo(), waiting[client].result()[0]) for client in patient)
            # A replica that is down is passed over.
            with socket.socket() as unused:
                unused.bind(("127.0.0.1", 0))
                both = f"http://127.0.0.1:{unused.getsockname()[1]},{http_url(second)}"
                assert len(Client(both).preprocess([photo()] * 9)) == 9


def test_a_client_follows_a_changed_pipeline_or_says_that_it_cannot(here):
    detector = ["--model", networks.colour_detector("m.onnx"), "--engine=python"]
    classifier = ["--model", networks.colour_classifier("c.onnx"), "--engine=python", "--stretch"]
    changes = {
        "kind": [*classifier, "--decoder=classifier"],
        "names": [*detector, "--set=model.labels=[a, b, c]"],
        "input": [*detector, "--input=raw"],
    }
    for name in changes:
        generate("models", name, *detector)
    with LocalServer(here / "models") as first:
        kind, names, raw = (Client(first.url, name) for name in changes)
        (before,) = raw.detect(photo())
    for name, flags in changes.items():
        generate("models", name, "--force", *flags)
    with LocalServer(here / "models", first.ports):
        assert names.detect(photo())[0].labels == ["abc"[number] for number in before.classes] != []
        assert raw.detect(photo())[0].scores == pytest.approx(before.scores, abs=1e-3)
        with pytest.raises(PreprocGenError, match="has no detector"):
            kind.detect(photo())


def test_requests_spread_over_replicas_and_killing_one_loses_no_image(repository):
    files = [photo(50 + index % 90, 120, index) for index in range(200)]
    with (
        serving(repository) as doomed,
        LocalServer(repository) as survivor,
        Client(f"{doomed.url},{survivor.url}") as client,
    ):
        results = []
        for result in client.iter_preprocess(iter(files)):
            results.append(result)
            if len(results) == 100:
                assert min(images_served(doomed.url), images_served(survivor.url)) >= 24
                # The supervisor comes first, then tritonserver.
                doomed.family[1].kill()
        assert all(is_right(client, *pair) for pair in zip(files, results, strict=True))
        eventually(lambda: doomed.poll() == 3)


class Gateway(grpc.GenericRpcHandler):
    """Forwards to the real server those calls that carry the token."""

    def __init__(self, url):
        self.channel = grpc.insecure_channel(url)

    def service(self, details):
        def forward(request, context):
            if dict(details.invocation_metadata).get("authorization") != "Bearer a:b":
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "no token")
            return self.channel.unary_unary(details.method)(request)

        return grpc.unary_unary_rpc_method_handler(forward)


def test_tls_and_headers_get_through_a_gateway(driverless, here):
    authority = trustme.CA()
    identity = authority.issue_cert("localhost")
    key, chain = identity.private_key_pem, identity.cert_chain_pems[0]
    for name, pem in (("ca.pem", authority.cert_pem), ("key.pem", key), ("chain.pem", chain)):
        pem.write_to_path(name)
    credentials = grpc.ssl_server_credentials(
        [(key.bytes(), chain.bytes())], authority.cert_pem.bytes(), require_client_auth=True
    )
    gateway = grpc.server(ThreadPoolExecutor(2), [Gateway(driverless.url)])
    port = gateway.add_secure_port("127.0.0.1:0", credentials)
    gateway.start()
    (here / "a.jpg").write_bytes(photo())
    command = ["infer", "a.jpg", f"--url=localhost:{port}", "--timeout=5"]
    tls = ["--root-certificates=ca.pem", "--private-key=key.pem", "--certificate-chain=chain.pem"]
    token = "--header=Authorization: Bearer a:b"
    try:
        assert "pixels [3, 96, 96]" in cli(*command, *tls, token).stdout
        assert "no token" in refusal(*command, *tls, status=3)
        assert "TLS" in refusal(*command, token, status=3)
        # Each address's certificate is checked against its own name. A dead address is skipped.
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            down = f"localhost:{unused.getsockname()[1]}"
            cli("infer", "a.jpg", f"--url={down},localhost:{port}", *tls, token)
    finally:
        gateway.stop(0)


def test_https_and_a_path_prefix_get_through_a_gateway(driverless, here):
    class Forwarder(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != "Bearer a" or not self.path.startswith("/ml/v2"):
                return self.send_error(403, "no token")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = http_url(driverless) + self.path.removeprefix("/ml")
            reply = urllib3.request(
                self.command, url, body=body or None, headers=dict(self.headers)
            )
            self.send_response(reply.status)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(reply.data)

        do_POST = do_GET

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    (here / "a.jpg").write_bytes(photo())
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as gateway:
        gateway.socket = context.wrap_socket(gateway.socket, server_side=True)
        threading.Thread(target=gateway.serve_forever).start()
        command = ["infer", "a.jpg", f"--url=https://127.0.0.1:{gateway.server_port}/ml"]
        trust, token = "--root-certificates=ca.pem", "--header=Authorization: Bearer a"
        try:
            assert "pixels [3, 96, 96]" in cli(*command, trust, token).stdout
            assert "no token" in refusal(*command, trust, status=3)
            assert "CERTIFICATE_VERIFY_FAILED" in refusal(*command, token, status=3)
        finally:
            gateway.shutdown()

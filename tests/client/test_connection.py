"""Restarts, replicas and a gateway."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tritonclient.grpc
import trustme

from preproc_gen.client import Client, ServerError
from preproc_gen.server.local import LocalServer
from tests.support.commands import cli, eventually, generate, refusal
from tests.support.expectations import is_right
from tests.support.images import photo
from tests.support.servers import serving


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas") / "models"
    generate(folder, "letterbox", "--size=96")
    return folder


def images_served(url):
    statistics = tritonclient.grpc.InferenceServerClient(url).get_inference_statistics("letterbox")
    return statistics.model_stats[0].inference_count


def test_it_survives_a_restart_and_gives_up_on_a_server_that_stays_away(repository):
    with LocalServer(repository) as first:
        patient, hasty = Client(first.url), Client(first.url, timeout=0.5)
    with pytest.raises(ServerError, match=r"did not answer within 0\.5 s"):
        hasty.preprocess(photo())
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(patient.preprocess, photo())
        with LocalServer(repository, first.ports):
            assert is_right(patient, photo(), waiting.result()[0])


def test_requests_spread_over_replicas_and_killing_one_loses_no_image(repository):
    files = [photo(50 + index % 90, 120, index) for index in range(300)]
    with (
        serving(repository) as doomed,
        LocalServer(repository) as survivor,
        Client(f"{doomed.url},{survivor.url}") as client,
    ):
        results = []
        for result in client.iter_preprocess(iter(files)):
            results.append(result)
            if len(results) == 150:
                assert min(images_served(doomed.url), images_served(survivor.url)) >= 40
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
    finally:
        gateway.stop(0)

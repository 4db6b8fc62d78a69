import gzip
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from prometheus_client import CollectorRegistry, Gauge

from hotplug.daemon.endpoint import Endpoint
from hotplug.model.errors import HotplugError


def serve(address="127.0.0.1:0", *, healthy=True):
    return closing(Endpoint(address, CollectorRegistry(), lambda: healthy))


def status(endpoint, path, *, timeout=10):
    with closing(HTTPConnection(*endpoint.server_address[:2], timeout=timeout)) as client:
        client.request("GET", path)
        return client.getresponse().status


@pytest.mark.parametrize(
    ("path", "healthy", "expected"),
    [("/metrics?a=b", False, 200), ("/healthz", True, 200), ("/healthz", False, 503), ("/", True, 404)],
)
def test_each_path_has_its_answer(path, healthy, expected):
    with serve(healthy=healthy) as endpoint:
        assert {status(endpoint, path) for _ in range(20)} == {expected}


def test_it_serves_on_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 here")
    with serve("[::1]:0") as endpoint:
        assert status(endpoint, "/healthz") == 200


def test_a_port_alone_is_served_on_every_address():
    with serve(":0") as endpoint:
        assert endpoint.server_address[0] in ("::", "0.0.0.0")
        for host in ["127.0.0.1"] + ["::1"] * socket.has_dualstack_ipv6():
            with closing(HTTPConnection(host, endpoint.server_address[1], timeout=10)) as client:
                client.request("GET", "/healthz")
                assert client.getresponse().status == 200


def test_a_port_is_refused_while_taken_and_free_again_at_once():
    with serve() as first:
        address = f"127.0.0.1:{first.server_address[1]}"
        status(first, "/healthz")
        with pytest.raises(HotplugError, match=r"in use\. Set metrics_address"):
            serve(address)
    with serve(address) as second:
        assert status(second, "/healthz") == 200


def test_silent_clients_are_limited_in_number_and_in_time():
    with ExitStack() as clients, serve() as endpoint:
        for _ in range(8):
            clients.enter_context(socket.create_connection(endpoint.server_address))
        with pytest.raises(TimeoutError):
            status(endpoint, "/healthz", timeout=0.3)
        assert status(endpoint, "/healthz", timeout=30) == 200


def test_a_scraper_gets_the_format_and_the_compression_that_it_asks_for():
    registry = CollectorRegistry()
    Gauge("answer", "A figure.", registry=registry).set(42)
    headers = {"Accept": "application/openmetrics-text; version=1.0.0", "Accept-Encoding": "gzip"}
    with (
        closing(Endpoint("127.0.0.1:0", registry, lambda: True)) as endpoint,
        closing(HTTPConnection(*endpoint.server_address, timeout=10)) as client,
    ):
        client.request("GET", "/metrics", headers=headers)
        assert gzip.decompress(client.getresponse().read()).endswith(b"answer 42.0\n# EOF\n")

"""NO_PROXY as Go's httpproxy reads it, in our own clients and in the clouds' SDKs. No request leaves loopback."""

import socketserver

import pytest

from legation import net
from tests.rig.registries import serving

PROXY = "http://127.0.0.1:3128"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name)
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, PROXY)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.96.0.0/12", "10.96.0.1 10.111.2.3:6443 [::ffff:10.96.0.1]", "10.112.0.1 a.test [fd00::1]"),
        ("10.96.0.1/12", "10.100.0.1", "10.95.0.1"),
        ("fd00::/8", "[fd00::1]:6443", "[fc00::1] 10.0.0.1"),
        ("10.0.0.1", "10.0.0.1 10.0.0.1:8443", "10.0.0.11 110.0.0.1"),
        ("10.0.0.1:6443", "10.0.0.1:6443", "10.0.0.1"),
        ("fd00::1,[fd00::2]:443", "[fd00:0::1]:1 [fd00::2]", "[fd00::2]:8443"),
        ("hub.test:6443", "hub.test:6443 a.hub.test:6443", "hub.test"),
        ("hub.test:443", "hub.test", "hub.test:80"),
        ("corp.test", "corp.test a.b.corp.test:1", "mycorp.test corp.test.other"),
        (".corp.test", "a.corp.test", "corp.test"),
        ("*.corp.test", "a.corp.test A.B.Corp.Test", "corp.test acorp.test"),
        ("*.corp.test:5000", "a.corp.test:5000", "a.corp.test"),
        ("bücher.test", "xn--bcher-kva.test bücher.test", "bucher.test"),
        (" A.test , * ", "b.test 10.0.0.1", ""),
        ("0.1,,:443,10.0.0.0/99,*test", "localhost 127.0.0.2 [::1]", "10.0.0.1 a.test"),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    expected = dict.fromkeys(direct.split()) | dict.fromkeys(proxied.split(), PROXY)
    assert {host: net.proxy_for(f"https://{host}/path") for host in expected} == expected


def test_each_scheme_has_its_variable_in_either_case_and_a_proxy_needs_no_scheme(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "")
    assert net.proxy_for("http://a.test") is None
    monkeypatch.setenv("http_proxy", "127.0.0.1:1")
    monkeypatch.setenv("https_proxy", "127.0.0.1:2")
    monkeypatch.setenv("no_proxy", "b.test")
    found = [net.proxy_for(url) for url in ("http://a.test", "https://a.test", "https://b.test", "ssh://a.test")]
    assert found == ["http://127.0.0.1:1", PROXY, None, None]


@pytest.mark.parametrize(("host", "direct"), [("ec2.corp.test", True), ("10.1.2.3", True), ("ec2.other.test", False)])
def test_the_sdk_of_aws_follows_it(monkeypatch, host, direct):
    from botocore.utils import get_environ_proxies

    import legation.hosts.clouds.aws.session  # noqa: F401

    monkeypatch.setenv("NO_PROXY", "*.corp.test,10.0.0.0/8")
    assert get_environ_proxies(f"https://{host}").get("https") == (None if direct else PROXY)


@pytest.mark.parametrize(("host", "heard"), [("a.corp.test", b"GET /x "), ("a.test", b"GET http://a.test:")])
def test_the_sdks_of_azure_and_google_follow_it(monkeypatch, host, heard):
    """One server on loopback is both the proxy and the endpoint, and the request's first line tells which was meant."""
    import urllib3.util.connection as connection

    from legation.hosts.clouds import transport

    lines, connect = [], connection.create_connection
    monkeypatch.setattr(connection, "create_connection", lambda to, *_, **__: connect(("127.0.0.1", to[1])))

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            lines.append(self.request.recv(4096))
            self.request.sendall(b"HTTP/1.0 204 No Content\r\n\r\n")

    with serving(socketserver.TCPServer(("127.0.0.1", 0), Handler)) as port, transport.new_session() as session:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("NO_PROXY", "*.corp.test")
        session.get(f"http://{host}:{port}/x")
    assert lines[0].startswith(heard)

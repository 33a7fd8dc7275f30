"""Where a tenant's registry may lead. No test here opens a connection to anything but its own loopback server."""

import base64
import json
import socket
import sys

import pytest
from aiohttp import web

from legation import net
from legation.agent.execution.addresses import DENIED
from legation.errors import Blocked
from legation.oci import chart, client
from legation.oci.access import Access, Login, login_from_secret


@pytest.mark.parametrize(
    "host",
    [
        "169.254.169.254",
        "2852039166",
        "0251.0376.0251.0376",
        "::ffff:169.254.169.254",
        "fe80::1%eth0",
        "fd00:ec2::254",
        "Metadata.Google.Internal.",
        "168.63.129.16",
        "64:ff9b::169.254.169.254",
        "64:ff9b::127.0.0.1",
        "0.0.0.0",
    ],
)
def test_off_limits(host):
    assert net.is_off_limits(host)


@pytest.mark.parametrize(
    "host", ["registry.example.com", "10.0.0.1", "127.0.0.1", "fd00::1", "metadata.example.com", ""]
)
def test_allowed(host):
    assert not net.is_off_limits(host)


def test_a_run_is_denied_the_same_addresses_and_loopback():
    assert set(map(str, set(DENIED) - set(net.FORBIDDEN_RANGES))) == {"127.0.0.0/8", "::1/128"}
    assert set(net.FORBIDDEN_RANGES) < set(DENIED)


def test_a_name_that_resolves_to_link_local_gets_no_socket():
    with pytest.raises(Blocked, match="link-local"):
        net.checked_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", ("169.254.0.7", 443)))


@pytest.fixture
async def serve():
    runners = []

    async def start(answer):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", answer)
        runners.append(web.AppRunner(app))
        await runners[-1].setup()
        await web.TCPSite(runners[-1], "127.0.0.1", 0).start()
        return f"127.0.0.1:{runners[-1].addresses[0][1]}"

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.mark.parametrize(
    ("status", "header"),
    [(307, {"Location": "http://169.254.0.7/"}), (401, {"WWW-Authenticate": 'Bearer realm="http://169.254.0.7/"'})],
    ids=["a redirect", "a token service"],
)
async def test_a_registry_cannot_send_us_on_to_link_local(serve, status, header):
    async def answer(_):
        return web.Response(status=status, headers=header)

    async with client.RegistryClient(Access(await serve(answer), True)) as registry:
        with pytest.raises(Blocked, match="link-local"):
            await registry.ping()


async def test_a_login_stays_with_the_registry_and_an_answers_text_is_not_passed_on(serve):
    logins = []

    async def storage(request):
        logins.append(request.headers.get("Authorization"))
        return web.Response(status=500, text='internal detail {"code": "UNKNOWN"}')

    async def answer(request):
        if "Authorization" not in request.headers:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="x"'})
        return web.Response(status=202, headers={"Location": f"http://{elsewhere}/upload?state=a%3D"})

    elsewhere = await serve(storage)
    async with client.RegistryClient(Access(await serve(answer), True, Login("u", "p"))) as registry:
        with pytest.raises(Blocked, match="HTTP 500 UNKNOWN") as failure:
            await registry.push("a/b", chart.pack({"name": "b", "version": "1.0.0"}, {}))
    assert logins == [None, None]
    assert "internal" not in str(failure.value)


async def test_tags_come_in_pages(serve):
    async def answer(request):
        if "last" in request.query:
            return web.json_response({"tags": ["0.0.2"]})
        return web.json_response({"tags": ["0.0.1"]}, headers={"Link": '</v2/a/tags/list?last=0.0.1>; rel="next"'})

    async with client.RegistryClient(Access(await serve(answer), True)) as registry:
        assert await registry.tags("a") == ["0.0.1", "0.0.2"]


def docker_config(address):
    return {
        ".dockerconfigjson": json.dumps({"auths": {address: {"auth": base64.b64encode(b"u:p:q\n").decode()}}}).encode()
    }


@pytest.mark.parametrize(
    ("data", "host"),
    [
        ({"username": b"\xef\xbb\xbfu\r\n", "password": b"p:q\r\n"}, "example.com"),
        (docker_config("https://Example.com/v1/"), "example.com"),
        (docker_config("https://index.docker.io/v1/"), "docker.io"),
    ],
)
def test_logins_as_people_save_them(data, host):
    assert login_from_secret(data, host) == Login("u", "p:q")


@pytest.mark.parametrize(
    "data", [docker_config("example.com:5000"), {".dockerconfigjson": b"s3cret"}, {"password": b"s3cret"}]
)
def test_a_secret_without_a_login_for_this_host_says_so_and_quotes_nothing(data):
    with pytest.raises(ValueError, match=r"no login for|not a Docker|needs the keys") as failure:
        login_from_secret(data, "example.com")
    assert "s3cret" not in str(failure.value)


def test_the_guard_catches_a_connection_from_this_process(tripwire):
    with pytest.raises(PermissionError):
        sys.audit("socket.connect", None, ("192.0.2.1", 443))
    assert tripwire.take() == ["192.0.2.1"]


async def test_the_guard_catches_one_that_goes_by_the_environments_proxy(tripwire):
    async with client.RegistryClient(Access("registry.invalid")) as registry:
        with pytest.raises(Blocked, match="does not answer"):
            await registry.ping()
    assert tripwire.take() == ["CONNECT registry.invalid:443 HTTP/1.1"]

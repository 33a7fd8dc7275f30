"""Every client accepts the certificates that kubectl accepts, and no others, under the defaults of Python 3.13."""

import ast
import asyncio
import base64
import json
import ssl
import warnings
from pathlib import Path

import aiohttp
import pytest

from legation import pki
from legation.agent.gateway import tls_for
from legation.doctor import probes
from legation.errors import Failure
from legation.kube import kopf_runtime
from legation.kube.client import Client
from legation.kube.remote import Remote
from legation.oci.access import Access
from legation.oci.client import RegistryClient
from legation.protocol.settings import Trust
from tests.rig.authorities import answering, chain
from tests.rig.world import run

SOURCE = Path(__file__).parents[2] / "operator/legation"


@pytest.fixture(autouse=True)
def strict_defaults(monkeypatch):
    import urllib3.connection

    def strict(make):
        def made(*arguments, **options):
            context = make(*arguments, **options)
            context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
            return context

        return made

    monkeypatch.setattr(ssl, "create_default_context", strict(ssl.create_default_context))
    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", strict(urllib3.connection.create_urllib3_context))


def kubeconfig(host, ca):
    cluster = {"server": f"https://{host}", "certificate-authority-data": base64.b64encode(ca.encode()).decode()}
    return {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }


async def get(host, context):
    async with aiohttp.ClientSession() as session, session.get(f"https://{host}", ssl=context):
        pass


async def kubernetes(host, ca):
    async with await Client.from_bytes(json.dumps(kubeconfig(host, ca.read_text())).encode()) as client:
        await client.request("GET", "/version")


async def a_tenants_cluster(host, ca):
    async with Remote(f"https://{host}", ca.read_text(), "t") as remote:
        await remote.request("GET", "/version")


async def kopf(host, ca):
    client = await Client.from_bytes(json.dumps(kubeconfig(host, ca.read_text())).encode())
    async with client, kopf_runtime.session_for(client) as session:
        (await session.get(f"{client.server}/version")).raise_for_status()


async def registry(host, ca):
    async with RegistryClient(Access(host, ca=ca.read_text())) as client:
        await client.ping()


async def host_agent(host, ca):
    await get(host, tls_for(Trust(ca_bundle=ca.read_text())))


async def doctor(host, ca):
    await probes.status_of("GET", f"https://{host}", ca.read_text())


async def cloud_sdks(host, ca):
    from legation.hosts.clouds import transport

    with transport.new_session() as session:
        await asyncio.to_thread(session.get, f"https://{host}", verify=str(ca))


CASES = {
    "as on EKS": True,
    "an intermediate": True,
    "the server's own": True,
    "another CA": False,
    "another host": False,
    "expired": False,
    "signed by no CA": False,
}


@pytest.fixture(scope="module", params=CASES)
def server(request, tmp_path_factory):
    trusted, pair = chain(request.param)
    (ca := tmp_path_factory.mktemp("tls") / "ca.crt").write_text(trusted)
    with answering(pair) as host:
        yield host, ca, CASES[request.param]


@pytest.mark.parametrize("client", [kubernetes, a_tenants_cluster, kopf, registry, host_agent, doctor, cloud_sdks])
async def test_a_client_judges_a_certificate_as_go_does(server, client):
    host, ca, accepted = server
    if accepted:
        await client(host, ca)
    else:
        with pytest.raises((Failure, OSError), match=r"CERTIFICATE_VERIFY_FAILED|is not trusted"):
            await client(host, ca)


def test_kubectl_itself_agrees(server, tripwire, tmp_path):
    host, ca, accepted = server
    (file := tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig(host, ca.read_text())))
    done = run(tripwire.programs() / "kubectl", f"--kubeconfig={file}", "get", "--raw=/version", check=False)
    assert (done.returncode == 0, "x509" in done.stderr) == (accepted, not accepted)


def test_no_other_module_makes_a_clients_context():
    def makes_one(node):
        call = ast.unparse(node) if isinstance(node, ast.Call) else ""
        return call.startswith(("ssl.create_default_context(", "ssl.SSLContext(")) and "CLIENT_AUTH" not in call

    modules = (path for path in SOURCE.rglob("*.py") if path.relative_to(SOURCE).parts[0] not in ("sandbox", "bundled"))
    assert [path.name for path in modules if any(map(makes_one, ast.walk(ast.parse(path.read_text()))))] == ["tls.py"]


def test_a_ca_with_the_serial_number_0_is_read_without_a_warning(tmp_path):
    key, ca = tmp_path / "ca.key", tmp_path / "ca.crt"
    flags = ["-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=kubernetes", "-set_serial", "0"]
    run("openssl", "req", *flags, "-keyout", key, "-out", ca)
    with warnings.catch_warnings(action="error"):
        assert pki.bundle_in("# für EKS\r\n".encode() + key.read_bytes() + ca.read_bytes()) == ca.read_text()


@pytest.mark.parametrize("body", ["", "AAAA", "not base64!"])
def test_one_damaged_certificate_spoils_a_bundle(body):
    good, _ = chain("as on EKS")
    assert pki.bundle_in(f"{good}-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n".encode()) == ""


def test_azures_sdk_accepts_a_private_endpoint_under_such_a_ca(tmp_path, monkeypatch):
    from azure.core.rest import HttpRequest

    from legation.hosts.clouds.azure import identity

    trusted, pair = chain("as on EKS")
    (ca := tmp_path / "ca.crt").write_text(trusted)
    monkeypatch.setenv("SSL_CERT_FILE", str(ca))
    with answering(pair) as host, identity.new_transport() as transport:
        assert transport.send(HttpRequest("GET", f"https://{host}")).status_code == 200

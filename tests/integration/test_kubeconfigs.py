"""One table of kubeconfigs, through the real kubectl and through our reader. The servers say what each one did."""

import json
import os
import socket
import time
from pathlib import Path

import pytest
import typer
import yaml

from legation.agent.link import Link
from legation.api.kubeconfig import hub_digest
from legation.api.login import Login
from legation.cli import main
from legation.errors import Blocked, Failure
from legation.kube import config, resources
from legation.kube.auth import authenticator
from legation.kube.client import Client
from legation.kube.remote import Remote
from tests.rig import kubeconfigs
from tests.rig.kubeconfigs import ALICE, BOB, CASES, USUAL, Case, pem
from tests.rig.witness import AUTHORITY, Witness
from tests.rig.world import LEGATION, run


@pytest.fixture(scope="module")
def witness():
    with Witness() as running:
        yield running


@pytest.fixture(scope="module")
def kubectl(tripwire):
    with socket.socket() as deaf:  # with no server to go to, kubectl would try localhost:8080
        deaf.bind(("127.0.0.1", 0))
        program, nowhere = str(tripwire.programs() / "kubectl"), f"http://127.0.0.1:{deaf.getsockname()[1]}"
        yield lambda *words: run(program, *words, env=os.environ | {"KUBERNETES_MASTER": nowhere}, check=False)


@pytest.fixture
def lay_out(witness, tmp_path, monkeypatch):
    def filled(text):
        for name, port in witness.ports.items():
            text = text.replace(f"@{name}@", f"127.0.0.1:{port}")
        return text.replace("@here@", str(tmp_path))

    def write(case):
        for name, content in {"a/config": case.main, **case.files}.items():
            content = yaml.safe_dump(content) if isinstance(content, dict) else content
            (file := tmp_path / name).parent.mkdir(exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else filled(content).encode(case.encoding))
            file.chmod(0o700)
        for name, value in ({"KUBECONFIG": case.variable} | case.env).items():
            monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, filled(value))
        witness.take()

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    for name, value in {"HOME": tmp_path, "KEPT": "kept", "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}.items():
        monkeypatch.setenv(name, str(value))
    return write


def connect(flags=()):
    flags = dict(flags)
    groups = (flags["as-group"],) if "as-group" in flags else ()
    impersonation = config.Impersonation(flags.get("as", ""), groups, flags.get("as-uid", ""))
    file = Path(flags["kubeconfig"]) if "kubeconfig" in flags else None
    return Client(authenticator.Authenticator(config.from_files(file, flags.get("context"), impersonation)))


async def probe(client):
    await client.create(resources.CONFIG_MAPS, {"metadata": {"namespace": client.context.get("namespace", "default")}})


def traces(folder):
    """What a plugin was told, and the tokens that an auth-provider left in the kubeconfig."""
    asked = json.loads(file.read_text()) if (file := folder / "asked").exists() else None
    file.unlink(missing_ok=True)
    content = (folder / "a/config").read_bytes()
    return asked, b"auth-provider" in content and yaml.safe_load(content)["users"]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
async def test_a_kubeconfig_gives_the_same_server_user_and_namespace_as_under_kubectl(
    case, lay_out, kubectl, witness, tmp_path
):
    lay_out(case)
    done = kubectl("create", "configmap", "probe", *(f"--{name}={value}" for name, value in case.flags.items()))
    theirs, left = witness.take(), traces(tmp_path)
    lay_out(case)
    if isinstance(case.expected, str):
        assert done.returncode == 1 and theirs is None
        with pytest.raises(Failure, match=case.expected) as refusal:
            async with connect(case.flags) as client:
                await probe(client)
        assert witness.take() is None and "s3cret" not in str(refusal.value)
    else:
        assert done.returncode == 0, done.stderr
        async with connect(case.flags) as client:
            await probe(client)
        assert witness.take() == theirs and traces(tmp_path) == left
        assert {name: theirs.get(name) for name in USUAL | case.expected} == USUAL | case.expected


_ONE_FILE = {name: case for name, case in CASES.items() if case.variable == Case.variable and not case.flags | case.env}


@pytest.mark.parametrize("case", _ONE_FILE.values(), ids=_ONE_FILE)
async def test_a_login_does_what_kubectl_would_or_is_refused(case, lay_out, witness, tmp_path):
    lay_out(case)
    try:
        login = Login.read((tmp_path / "a/config").read_bytes(), "It")
    except Blocked as refusal:
        assert "s3cret" not in str(refusal) and case.expected != kubeconfigs.SHOP
        return
    if isinstance(case.expected, dict):
        async with Remote(login.server, login.ca, login.token) as cluster:
            await cluster.request("POST", resources.CONFIG_MAPS.path(login.namespace or "default"), {})
        assert witness.take() == USUAL | case.expected | {"compressed": False}
        assert Login.read(login.kubeconfig(), "It") == login
    else:
        assert case.expected in ("no current-context", "verify failed")


@pytest.mark.parametrize(
    "name", ["big-endian UTF-16", "JSON with tabs", "tokenFile", "a plugin and as", "tls-server-name"]
)
async def test_the_cluster_agent_reads_its_credential_in_the_same_way(name, lay_out, witness, tmp_path):
    lay_out(case := CASES[name])
    link = Link(tmp_path / "a/config", "shop", "edge")
    assert await link.refresh()
    await probe(link.connection.client)
    await link.close()
    assert link.connection.hub_digest == hub_digest(link.connection.client.server, AUTHORITY.certificate)
    assert witness.take() == USUAL | case.expected | {"compressed": True}


async def test_a_client_that_lasts_renews_what_expires_or_is_refused(lay_out, witness, tmp_path, monkeypatch):
    def gives(status, seconds=3600):
        expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(clock + seconds))
        answer = {"apiVersion": kubeconfigs.V1, "status": status | {"expirationTimestamp": expiry}}
        with (tmp_path / "answers").open("a") as answers:
            answers.write(json.dumps(answer) + "\n")

    async def who():
        await probe(client)
        return (seen := witness.take()).get("authorization") or seen["certificate"]

    lay_out(kubeconfigs.plugin(None, script="echo >> runs; sed -n $(wc -l < runs)p answers | grep ."))
    clock = time.time()
    monkeypatch.setattr(authenticator, "time", lambda: clock)
    async with connect() as client:
        gives({"token": "refused"})
        gives({"token": "first"})
        assert [await who(), await who()] == ["Bearer first"] * 2
        for status, expected in ((pem(ALICE), "alice"), (pem(BOB), "bob"), ({"token": "last"}, "Bearer last")):
            clock += 3601
            gives(status)
            assert await who() == expected
        clock += 3601
        for _ in range(3):
            with pytest.raises(Failure, match="exit code 1"):
                await who()
        assert witness.take() is None and (tmp_path / "runs").read_text().count("\n") == 6
        clock += authenticator.RETRY_SECONDS
        gives({})
        gives({"token": "again"})
        assert await who() == "Bearer again" and not client.authenticator.failure


async def test_in_a_pod_with_no_kubeconfig_the_service_account_is_used(lay_out, witness, tmp_path, monkeypatch):
    files = {"pod/token": "first", "pod/namespace": "shop\n", "pod/ca.crt": AUTHORITY.certificate}
    env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(witness.ports["two"])}
    lay_out(Case("", files=files, variable=None, env=env | {"POD_NAMESPACE": None}))
    monkeypatch.setattr(config, "POD_ACCOUNT", tmp_path / "pod")
    async with connect({"as": "x"}) as client:
        await probe(client)
        (tmp_path / "pod/token").write_text("rotated")
        monkeypatch.setattr(authenticator, "time", lambda: time.time() + 61)
        await probe(client)
    expected = {"server": "two", "namespace": "shop", "authorization": "Bearer rotated", "impersonate-user": "x"}
    assert witness.take().items() >= expected.items()


def test_every_command_that_takes_a_context_can_impersonate():
    def flags(command):
        if not hasattr(command, "commands"):
            return [{flag for parameter in command.params for flag in parameter.opts}]
        return [found for child in command.commands.values() for found in flags(child)]

    connecting = [found for found in flags(typer.main.get_command(main.app)) if "--context" in found]
    assert len(connecting) > 30 and all(found >= {"--as", "--as-group", "--as-uid"} for found in connecting)


def test_a_login_is_not_made_from_a_server_that_needs_more_than_its_address(lay_out):
    lay_out(CASES["tls-server-name"])
    done = run(*LEGATION, "change", "login", "--namespaces=shop", "--print-kubeconfig", check=False)
    assert done.returncode == 1 and "tls-server-name; give the cluster's own --server" in done.stderr


@pytest.mark.parametrize("command", ["status", "doctor", "console"])
def test_a_failing_plugin_ends_a_command_with_its_message(command, lay_out):
    lay_out(kubeconfigs.plugin(None, script="echo Your session has ended >&2; exit 1"))
    done = run(*LEGATION, command, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("Your session has ended")) == (1, "", 1)
    assert "error: the credential plugin" in done.stderr

"""An upgrade against Docker's API at the wire, with the power cut or a refusal at each call."""

import asyncio
import base64
import copy
import fcntl
import itertools
import json
import os
import tempfile

import pytest
from aiohttp import web

from legation.agent import files, overrides
from legation.agent.docker import Docker
from legation.agent.updater import cosign, upgrader
from legation.agent.updater.containers import AGENT, INSTALLED_FILE, PREVIOUS, SWAP_FILE, ContainerSwap
from legation.api.signer import Signer
from legation.errors import Failure
from legation.protocol.policy import Policy, UpgradesPolicy
from legation.protocol.settings import Settings, Update
from legation.protocol.upgrades import ONLINE_FILE, OUTCOME_FILE, REQUEST_FILE, Online, Outcome, Upgrade
from legation.protocol.verdict import Verdict

OLD, NEW, BROKEN = (f"a.example/agent@sha256:{digit * 64}" for digit in "123")
OLD_RUNNER, RUNNER = (f"b.example/runner@sha256:{digit * 64}" for digit in "45")
HOST = {
    "Binds": ["/a:/b:ro"],
    "GroupAdd": ["9"],
    "NetworkMode": "lan",
    "RestartPolicy": {"Name": "always"},
    "Memory": 9,
}
FIRST = {
    "Image": OLD,
    "Cmd": ["agent", "host"],
    "User": "65532:65532",
    "Env": ["HTTPS_PROXY=mine"],
    "Labels": {"owner": "me"},
    "HostConfig": HOST,
    "NetworkingConfig": {"EndpointsConfig": {"lan": {"IPAMConfig": {"IPv4Address": "10.0.0.2"}}}},
}


def defaults(image):
    return {"Env": [f"BUILT_AS={image}"], "Labels": {"built-as": image}, "Entrypoint": [image]}


class Machine:
    """Its Docker, as dockerd behaves. An agent that is not BROKEN is online as soon as it is started."""

    def __init__(self, home, socket):
        self.home, self.socket = home, socket

    def reset(self, image, **upgrade):
        for file in [*self.home.glob("updater/*"), *self.home.glob("state/*")]:
            file.unlink()
        self.images, self.containers, self.calls, self.logins = {OLD, OLD_RUNNER}, {}, [], {}
        self.ids, self.cut_at, self.refuse_at, self.most = itertools.count(), None, None, 0
        self._create(AGENT, FIRST)
        self._start(self.containers[AGENT])
        self.first = copy.deepcopy(self.containers[AGENT])
        self.order("a1", image, **upgrade)

    def order(self, id, image, runner=RUNNER):
        files.write(self.home / REQUEST_FILE, Upgrade(id=id, agent=image, runner=runner, timeout=0))

    async def run_updater(self):
        """False if it was cut off."""
        swap = ContainerSwap(self.home, Docker(self.socket, self.home))
        self.task = asyncio.create_task(upgrader.Upgrader(self.home, swap).catch_up())
        await asyncio.wait([self.task])
        return not self.task.cancelled() and self.task.result() is None

    def reboot(self):
        for container in self.containers.values():
            container["running"] = False
        for container in self.containers.values():
            if container["HostConfig"]["RestartPolicy"]["Name"] == "always" and "started" in container:
                self._start(container)
        if not (self.home / SWAP_FILE).exists():  # boot.sh
            self._start(self.containers[AGENT])

    def settled(self):
        """The outcome, once it is seen to be true."""
        outcome, agent = files.read(self.home / OUTCOME_FILE, Outcome), self.containers[AGENT]
        assert (list(self.containers), agent["running"], agent["HostConfig"], self.most) == ([AGENT], True, HOST, 1)
        assert not (self.home / SWAP_FILE).exists()
        assert (f"LEGATION_UPGRADE={outcome.id}" in agent["Config"]["Env"]) == (outcome.state == "Done")
        return outcome

    async def handle(self, request):
        self.calls.append(f"{request.method} {request.path}")
        if len(self.calls) == self.refuse_at:
            return web.json_response({"message": "no space; password=hunter2"}, status=500)
        body = await request.json() if request.body_exists else None
        status, answer = self._answer(request, body, *request.path[1:].split("/", 1))
        if len(self.calls) == self.cut_at:
            self.task.cancel()
        return web.json_response(answer, status=status)

    def _answer(self, request, body, kind, rest):
        if kind == "images":
            return self._about_image(request, rest.removesuffix("/json"))
        name, _, verb = rest.partition("/")
        if request.query.get("name") in self.containers:
            return 409, {"message": "the name is in use"}
        if rest == "create":
            return self._create(request.query["name"], body)
        if (container := self.containers.get(name)) is None:
            return 404, {}
        if verb == "start":
            self._start(container)
        elif verb == "stop":
            container["running"] = False
        elif verb == "update":
            container["HostConfig"] |= body
        elif verb == "rename":
            self.containers[request.query["name"]] = self.containers.pop(name)
        elif request.method == "DELETE":
            del self.containers[name]
        return 200, container

    def _about_image(self, request, image):
        if image == "create":
            self.images.add(image := request.query["fromImage"])
            self.logins[image] = json.loads(base64.urlsafe_b64decode(request.headers.get("X-Registry-Auth", "e30=")))
        elif image not in self.images:
            return 404, {}
        elif request.method == "DELETE":
            if any(container["Image"] == image for container in self.containers.values()):
                return 409, {"message": "the image is in use"}
            self.images.remove(image)
        return 200, {"Config": defaults(image)}

    def _create(self, name, body):
        if (image := body["Image"]) not in self.images:
            return 404, {}
        config, own, id = copy.deepcopy(body), defaults(image), f"{next(self.ids):x<64}"
        self.containers[name] = {
            "Id": id,
            "Image": image,
            "HostConfig": config.pop("HostConfig"),
            "NetworkSettings": {"Networks": config.pop("NetworkingConfig")["EndpointsConfig"]},
            "Config": {"Hostname": id[:12], **own, **config}
            | {"Env": config["Env"] + own["Env"], "Labels": own["Labels"] | config["Labels"]},
            "running": False,
        }
        return 201, {"Id": id}

    def _start(self, container):
        container["running"] = container["started"] = True
        self.most = max(self.most, sum(each["running"] for each in self.containers.values()))
        if container["Image"] != BROKEN:
            variables = dict(entry.split("=") for entry in container["Config"]["Env"])
            files.write(self.home / ONLINE_FILE, Online(upgrade=variables.get("LEGATION_UPGRADE", "")))


@pytest.fixture
async def machine(tmp_path, monkeypatch):
    async def passes(*_):
        return Verdict(passed=True)

    monkeypatch.setattr(cosign, "verify", passes)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for folder in ("config", "state", "updater"):
        (tmp_path / folder).mkdir()
    allowed = UpgradesPolicy(repository="a.example/agent", runner_repository="b.example/runner", signer=Signer())
    files.write(tmp_path / "config/policy.yaml", Policy.standard([], upgrades=allowed).text())
    settings = Settings(gateway_url="https://127.0.0.1:1", agent_id="0" * 24, runner_image=OLD_RUNNER)
    files.write(tmp_path / "config/settings.json", settings)
    with tempfile.TemporaryDirectory() as short:
        made = Machine(tmp_path, f"{short}/d.sock")
        await (runner := web.ServerRunner(web.Server(made.handle, access_log=None))).setup()
        await web.UnixSite(runner, made.socket).start()
        yield made
        await runner.cleanup()


async def test_the_new_container_has_the_old_ones_settings_and_none_of_its_images(machine):
    machine.reset(NEW)
    await machine.run_updater()
    new = machine.containers[AGENT]
    assert machine.settled() == Outcome(id="a1", state="Done") and machine.images == {NEW, RUNNER}
    assert new["Config"] == {
        "Hostname": new["Id"][:12],
        "Image": NEW,
        "Entrypoint": [NEW],
        "Cmd": ["agent", "host"],
        "User": "65532:65532",
        "Env": ["HTTPS_PROXY=mine", "LEGATION_UPGRADE=a1", f"LEGATION_RUNNER_IMAGE={RUNNER}", f"BUILT_AS={NEW}"],
        "Labels": {"owner": "me", "built-as": NEW},
    }
    assert new["NetworkSettings"]["Networks"]["lan"]["IPAMConfig"] == {"IPv4Address": "10.0.0.2"}
    assert [call for call in machine.calls if call.startswith("POST")][:2] == ["POST /images/create"] * 2

    machine.order("b2", OLD, runner="")
    await machine.run_updater()
    assert machine.settled().state == "Done" and machine.images == {OLD, RUNNER}
    assert f"LEGATION_RUNNER_IMAGE={RUNNER}" in machine.containers[AGENT]["Config"]["Env"]
    assert (machine.home / INSTALLED_FILE).read_text() == f"b2 {OLD} {RUNNER}\n"


async def test_each_id_is_tried_once(machine):
    machine.reset(BROKEN)
    await machine.run_updater()
    assert "not online within" in machine.settled().error
    machine.calls.clear()
    await machine.run_updater()
    for id, image in (("b2", "a.example/agent:1"), ("a1", NEW)):
        machine.order(id, image)
        await machine.run_updater()
    assert "tried before" in machine.settled().error and machine.calls == []


@pytest.mark.parametrize("reboots", [False, True])
@pytest.mark.parametrize(("image", "state"), [(NEW, "Done"), (BROKEN, "Failed")], ids=["good", "broken"])
async def test_a_crash_after_any_call_changes_nothing_about_the_end(machine, image, state, reboots):
    for call in itertools.count(1):
        machine.reset(image)
        machine.cut_at = call
        if await machine.run_updater():
            break
        assert files.read(machine.home / OUTCOME_FILE, Outcome).state in ("Working", "Done" if image == NEW else "")
        if reboots:
            machine.reboot()
        await machine.run_updater()
        assert machine.settled().state == state, machine.calls
        assert image == NEW or machine.containers[AGENT] == machine.first
    assert call > 15


@pytest.mark.parametrize("image", [NEW, BROKEN], ids=["good", "broken"])
async def test_a_refusal_of_any_call_leaves_one_agent_and_a_true_outcome(machine, image):
    for call in itertools.count(1):
        machine.reset(image)
        machine.refuse_at = call
        try:
            await machine.run_updater()
        except Failure:
            await machine.run_updater()
        assert (outcome := machine.settled()).state != "Working" and "hunter2" not in outcome.error
        if len(machine.calls) < call:
            break


async def test_an_old_container_that_was_pruned_meanwhile_is_made_again(machine):
    machine.reset(BROKEN)
    await machine.run_updater()
    renamed = machine.calls.index(f"POST /containers/{AGENT}/rename") + 1
    machine.reset(BROKEN)
    machine.cut_at = renamed
    await machine.run_updater()
    del machine.containers[PREVIOUS]
    await machine.run_updater()
    assert (machine.settled().state, machine.containers[AGENT]["Image"]) == ("Failed", OLD)


async def test_it_waits_for_a_boot_script_that_is_starting_the_agent(machine):
    machine.reset(NEW)
    fcntl.flock(held := os.open(machine.home / "updater", os.O_RDONLY), fcntl.LOCK_EX)
    task = asyncio.create_task(machine.run_updater())
    await asyncio.sleep(0.1)
    os.close(held)
    assert not any("/containers" in call for call in machine.calls)
    await task
    assert machine.settled().state == "Done"


async def test_pulls_use_the_hubs_login_and_else_the_machines(machine):
    own = {"auth": base64.b64encode(b"vm:p:w").decode()}
    (machine.home / "config.json").write_text(json.dumps({"auths": {"a.example": own, "b.example": own}}))
    machine.reset(NEW)
    overrides.save(machine.home, Update(logins={"auths": {"https://a.example": {"username": "hub", "password": "x"}}}))
    await machine.run_updater()
    assert machine.logins == {
        NEW: {"username": "hub", "password": "x", "serveraddress": "a.example"},
        RUNNER: {"username": "vm", "password": "p:w", "serveraddress": "b.example"},
    }


@pytest.mark.parametrize(
    ("status", "answer"),
    [
        (404, {"message": "pull access denied"}),
        (500, {"message": "pull access denied"}),
        (200, {"errorDetail": {"message": "pull access denied"}}),
    ],
)
async def test_a_pull_that_fails_has_dockers_own_words(machine, monkeypatch, status, answer):
    machine.reset(NEW)
    monkeypatch.setattr(machine, "_about_image", lambda _, image: (status, answer) if image == "create" else (404, {}))
    with pytest.raises(Failure, match=r"cannot be pulled without a login: pull access denied$"):
        await Docker(machine.socket).fetch(NEW)

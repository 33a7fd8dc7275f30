"""Actors whose real agents run in this process: a cluster's own with both abilities, and a host's with a code."""

import json
import secrets
from datetime import timedelta

from legation.agent import host as host_agent
from legation.agent.abilities.account import Account
from legation.agent.abilities.changes import Changes
from legation.agent.abilities.inspections import Inspections
from legation.agent.abilities.worker import Worker
from legation.agent.cluster import ClusterAgent
from legation.agent.execution import ProcessEngine
from legation.agent.link import Link
from legation.api import names, times
from legation.api.login import Login
from legation.api.target import Target
from legation.client.inspection import Inspector
from legation.kube.client import Client
from legation.protocol import codes
from legation.protocol.signing import PrivateKeys
from tests.rig import cluster_agent, hosts
from tests.rig.api import decoded
from tests.rig.changes import Shop
from tests.rig.chaos.actors import Actor, is_accepted
from tests.rig.chaos.checker import LOCKED_OUT, REVIVED, Violation
from tests.rig.world import claims


class Edge(Actor):
    """A Target whose agent has its chart's rights on the second cluster, and is handed each token by hand."""

    kind = "Target"
    thief = _running = None

    def __init__(self, stage):
        super().__init__(stage, stage.hub.world(), "edge")
        self.name = "shop"
        self.shop = shop = Shop(stage.hub, self.world).through_its_agent()
        shop.there.create("ConfigMap", "private", data={"word": (word := secrets.token_hex(20))})
        stage.checker.secret(word, "what an inspection has read")
        self._word, self._kubeconfig, home = word, stage.scratch / f"{shop.name}.kubeconfig", f"{shop.name}-agent"
        allowed = f"--set=inspect.namespaces={{{shop.name}}},changes.namespaces={{{shop.name}}}"
        cluster_agent.install(stage.hub, home, allowed)
        token = stage.hub.target.kubectl("create", "token", "agent", "-n", home, "--duration=24h").strip()
        login = Login(stage.target.url, stage.hub.target.ca.read_text(), token)
        self._running = stage.loop.begin(self._run(login, home))
        self.reinstate()

    def owns(self, call):
        return False

    def inspect(self):
        async def read():
            async with await Client.from_file(self.stage.hub.hub.kubeconfig) as client:
                target = Target.model_validate({"metadata": {"namespace": self.shop.name, "name": self.name}})
                path = f"/api/v1/namespaces/{self.shop.name}/configmaps/private"
                return await Inspector(client, target, 10, lambda _: None).read(path)

        answer = self.until(
            lambda: (found := self.stage.loop.run(read())).status == 200 and found, "answers", LOCKED_OUT
        )
        assert json.loads(answer.body)["data"]["word"] == self._word

    def rotate(self):
        self.annotate("rotate-agent-credential", mark := secrets.token_hex(4))
        self.until(lambda: self.status["agentCredential"].get("lastHandledRotation") == mark, "is rotated")
        self._hand_over()

    def revoke(self):
        """A key counts as revoked from the moment that the annotation is stored."""
        thief = self.until(lambda: cluster_agent.Caller(self.world, self.name), "has a gateway")
        thief.key = self._worker._keys.signer
        self.until(lambda: _is_heard(thief, thief.url), "has an agent that the gateway accepts", LOCKED_OUT)
        self.annotate("agent-credential", "revoked")
        self.thief = thief
        self.until(lambda: self.api.condition("Target", self.name)["reason"] == "Revoked", "shows its revocation")

    def reinstate(self):
        self.thief = None  # the agent reports the same key again, under its next token
        self.annotate("agent-credential", None)
        self._hand_over()
        self.inspect()

    def check(self, *, thoroughly=False):
        assert not (self._running and self._running.done()), f"an agent has crashed: {self._running.exception()!r}"
        for replica in self.stage.replicas if (thief := self.thief) else ():
            url = f"https://127.0.0.1:{replica.ports['gateway']}"
            if replica.ready and _is_heard(thief, url) and self.thief is thief:
                raise Violation(REVIVED, f"{replica.name} takes work from the revoked agent of {self.shop.name}")

    async def _run(self, login, home):
        async with await Client.from_bytes(login.kubeconfig()) as local:
            reader, changer = (
                Account(local, (home, f"agent-{one}"), [self.shop.name]) for one in ("inspect", "changes")
            )
            link = Link(self._kubeconfig, "", "")
            self._worker = Worker(link, Inspections(reader), Changes(changer, restart_and_scale_only=False))
            await ClusterAgent(local, link, timedelta(seconds=20), self._worker, workloads=False).run("127.0.0.1", 0)

    def _hand_over(self):
        def in_use():
            held = decoded(self.api.get("Secret", self.status["agentCredential"]["secretName"]))
            (new := self._kubeconfig.with_suffix(".new")).write_text(held["kubeconfig"])
            new.replace(self._kubeconfig)
            reported = self.api.get("TargetReport", self.name)["spec"]["credentialID"]
            return reported == claims(held["token"])["jti"] and len(self.world.serials(self.name)) == 1

        self.until(in_use, "has its newest token in use, and no other", LOCKED_OUT)


def _is_heard(agent, url):
    """Only a caller that has been let in is told that there is no such inspection."""
    return agent.ask("inspection", {"id": "0" * 24, "answer": "none", "status": 200}, url)[0] == 410


class SelfHosted(Actor):
    """An AgentHost that enrols with a one-time code, as the script of `legation host enrol` has it do."""

    kind = "AgentHost"
    dead, _running = (), None

    def __init__(self, stage):
        super().__init__(stage, stage.hub.world(), "rack")
        self.id, self.dead = names.agent_id(self.world.namespace, self.name), []

    def marks(self):
        return [self.name, self.id]

    def enrol(self):
        self.create()
        self.annotate("agent-credential", None)
        self._code = code = codes.new_code()
        self.stage.checker.secret(code, "an enrolment code")
        uid = self.until(lambda: self.api.get(self.kind, self.name)["metadata"]["uid"], "can be read")
        self.annotate("enrol", codes.offer(codes.digest_of(code), times.now() + timedelta(minutes=14), uid))
        self._settings = self.until(lambda: self.status["enrolment"]["settings"], "takes its code")
        self._home = self.stage.scratch / f"{self.name}-{secrets.token_hex(4)}"
        for folder in ("config", "state"):
            (self._home / folder).mkdir(parents=True)
        policy = json.dumps({"jobTypes": [], "ranges": [], "ports": []})
        for file, text in (("settings.json", json.dumps(self._settings)), ("code", code), ("policy.yaml", policy)):
            (self._home / "config" / file).write_text(text)
        self._running = self.stage.loop.begin(host_agent.run(self._home, engine=ProcessEngine(), allow_loopback=True))
        self.until(lambda: self.status["phase"] == "Online", "is Online", LOCKED_OUT)
        self._working_copy()

    def rotate(self):
        before = self._working_copy().registered
        self.annotate("rotate-agent-credential", secrets.token_hex(4))
        self.until(lambda: self._working_copy().registered != before, "has new keys")

    def revoke(self):
        thief = self._working_copy()
        self.annotate("agent-credential", "revoked")
        self.until(lambda: self.status["phase"] == "Revoked", "is Revoked")
        self.dead.append(thief)
        self._running.cancel()
        self._running = None
        if (
            self.until(lambda: (status := hosts.Agent(self._settings, self._code).enrol()) < 500 and status, "answers")
            == 200
        ):
            raise Violation(REVIVED, f"the spent code of {self.name} has enrolled another key")

    def check(self, *, thoroughly=False):
        for replica in self.stage.replicas:
            for thief in self.dead if thoroughly else self.dead[-1:]:
                if replica.ready and is_accepted(thief, f"https://127.0.0.1:{replica.ports['gateway']}"):
                    raise Violation(REVIVED, f"{replica.name} accepts an earlier key of {self.name}")
        if thoroughly and self._running:
            self._working_copy()

    def _working_copy(self):
        def accepted():
            assert not self._running.done(), f"the agent of {self.name} has crashed: {self._running.exception()!r}"
            keys = PrivateKeys.model_validate(json.loads((self._home / "state/keys.v1.json").read_text())["current"])
            copy = hosts.Agent(self._settings, "")
            copy.key, copy.registered = keys.signer, keys.public.wire()
            return is_accepted(copy, copy.url) and copy

        return self.until(accepted, "has an agent that the gateway accepts", LOCKED_OUT)

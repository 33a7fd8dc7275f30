"""An AgentRun as its user sees it, and an executor that speaks the gateway's protocol from its description alone."""

import json
import secrets
from datetime import UTC, datetime, timedelta

import yaml

from tests.rig.api import GROUP, decoded, eventually


def at(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def playbook(*tasks, **play):
    return yaml.safe_dump(
        [{"hosts": "all", "connection": "local", "gather_facts": False, "tasks": list(tasks), **play}]
    )


HELLO = playbook({"debug": {"msg": "hello"}})


def ansible(*hosts, **more):
    source = {} if {"git", "configMapRef"} & more.keys() else {"playbook": HELLO}
    return {"ansible": {"hosts": list(hosts or ["10.0.0.1"]), **source, **more}}


class Run:
    def __init__(self, world, name="run", metadata=(), **spec):
        self.world, self.api, self.name = world, world.api, name
        self.api.create("AgentRun", name, metadata, spec=spec)

    @property
    def status(self):
        return self.api.get("AgentRun", self.name)["status"]

    @property
    def id(self):
        return eventually(lambda: self.api.get("AgentRun", self.name)["metadata"]["annotations"][f"{GROUP}/booked"])

    def reason(self, reason, timeout=60):
        return self.api.wait("AgentRun", self.name, reason, timeout=timeout)["message"]

    def ended(self, timeout=90):
        status = eventually(lambda: (found := self.status)["endTime"] and found, timeout)
        return status["phase"], status["reason"]

    def succeeds(self):
        """Returns its output."""
        assert self.ended() == ("Succeeded", "Succeeded"), (self.status, self.output())
        return self.output()

    def output(self):
        pages = self.api.list("ConfigMap", labelSelector=f"{GROUP}/run={self.id}")
        return "".join(text for _, text in sorted(item for page in pages for item in page["data"].items()))

    def booking(self, hub):
        return json.loads(decoded(hub.system.get("Secret", f"legation-run-{self.id}"))["booking.v1.json"])

    def last_heard(self, hub, seconds_ago):
        booking = self.booking(hub)
        booking["lease"]["heardAt"] = at(-seconds_ago)
        hub.system.patch("Secret", f"legation-run-{self.id}", {"stringData": {"booking.v1.json": json.dumps(booking)}})

    def cancel(self):
        self.api.annotate("AgentRun", self.name, "cancel", "true")


class Executor:
    """What a `hosts.Agent` does with one run."""

    def __init__(self, agent, run):
        self.agent, self.id, self.nonce = agent, run.id, secrets.token_hex(16)

    def call(self, action, **message):
        return self.agent.send(*self.agent.sign(action, {"claim": self.nonce, **message}, path=f"/v1/runs/{self.id}"))

    def claim(self):
        """The job, with its credentials opened."""
        job = eventually(lambda: (answer := self.call("claim"))[0] == 200 and answer[1])
        return job | {"credentials": self.agent.open(job["sealed"], "run", self.agent.id, self.id, job["endpoint"])}

    def finish(self):
        return self.call("finish", result={"succeeded": True, "reason": "Succeeded"})[0]


def offers(agent, wait=0, **report):
    message = {"report": {"jobTypes": ["agent_ansible", "agent_k8s"], **report}, "wait": wait}
    return agent.send(*agent.sign("poll", message))[1]["offers"]

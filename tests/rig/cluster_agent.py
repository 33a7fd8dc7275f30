"""The real cluster agent from its real chart, and one that speaks the gateway's protocol from its description alone."""

import hashlib
import json

from legation import bundled
from legation.sandbox.kubelet import process_name
from tests.rig import hosts
from tests.rig.api import eventually
from tests.rig.hub import metrics


class Agent:
    def __init__(self, hub, namespace):
        self._hub, self._name = hub, process_name(namespace, "agent")

    def process(self):
        return self._hub.processes.find(self._name)

    def logs(self, words):
        log = self._hub.processes.log(self._name)
        return eventually(lambda: log.exists() and words in (text := log.read_text()) and text)

    def reports(self, result):
        return metrics((self._hub.pods / self._name / "port").read_text())["legation_agent_reports_total", result]


def install(hub, namespace, *values):
    chart = str(bundled.CHARTS / "legation-agent")
    hub.target.helm("upgrade", "--install", "agent", chart, "-n", namespace, "--create-namespace", *values)
    return Agent(hub, namespace)


class Caller(hosts.Agent):
    """Whoever has a Target's token can report a key, and so become this."""

    def __init__(self, world, target):
        gateway = eventually(lambda: world.api.get("AgentTrust", "default")["status"]["gateway"])
        id = hashlib.sha256("\0".join(["Target", world.namespace, target]).encode()).hexdigest()[:24]
        super().__init__({"gatewayURL": gateway["url"], "agentID": id, "trust": gateway}, "")
        self._world, self._target = world, target

    def report(self, token, **abilities):
        key = self.key.public_key().public_bytes_raw().hex()
        self._world.report(token, self._target, abilities={"signingKey": key, **abilities})

    def ask(self, action, message=None, url=None):
        return self.send(*self.sign(action, message or {}, path=f"/v1/clusters/{self.id}"), url or self.url)

    def offers(self):
        status, answer = self.ask("poll")
        assert status == 200, json.dumps(answer)
        return answer["offers"]

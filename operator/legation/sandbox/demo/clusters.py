"""The life of a cluster's credential."""

import json
import urllib.request
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from legation.api import keys
from legation.sandbox import kubelet, programs
from legation.sandbox.demo.rollouts import Rollouts
from legation.sandbox.demo.stage import Stage

_TARGET = "cluster-1"
_AGENT = kubelet.process_name("legation-agent", "agent")


class Clusters(Stage):
    def play(self) -> None:
        self._step("Start a hub with the operator, a second cluster and a registry")
        self._sandbox.up()
        flux = self._sandbox.start_flux()
        self._passed("the chart is installed and the webhook answers")
        self._passed(f"Flux runs on the second cluster: {flux}")
        self._mint()
        self._deliver()
        with Rollouts(self._sandbox, self._console, self._began).halted(_TARGET):
            self._rotate()
        self._refuse()
        self._revoke()

    def _mint(self) -> None:
        self._step("Publish the agent's chart and apply the examples")
        self._run("legation", "publish", "--registry", self._sandbox.registry, quiet=True)
        for name in ("cluster.yaml", "agent.yaml"):
            self._apply(name)
        self._wait(
            "the Target is Ready, with its agent's chart in the registry",
            lambda: self._is("Ready") and self._delivered(),
        )

    def _deliver(self) -> None:
        self._step("Join the second cluster. Flux installs what was pushed")
        login = (f"--docker-server={self._sandbox.registry}", "--docker-username=demo", "--docker-password=unchecked")
        self._sandbox.target.kubectl(
            "--namespace=flux-system", "create", "secret", "docker-registry", "regcred", *login
        )
        objects = self._run("legation", "target", "join", _TARGET, "--interval=2s", quiet=True)
        shown = "... | kubectl --kubeconfig $TARGET_KUBECONFIG apply -f -"
        self._run(
            "kubectl", f"--kubeconfig={self._sandbox.target.kubeconfig}", "apply", "-f", "-", stdin=objects, shown=shown
        )
        self._wait("the real agent runs from what arrived, and its report comes in", lambda: self._is("AgentConnected"))
        self._wait(
            "it reports its own release ready",
            lambda: any(r["ready"] for r in self._report()["releases"] if r["name"] == "agent"),
        )
        self._run("kubectl", "get", "targets,targetreports")

    def _rotate(self) -> None:
        self._step("Rotate the credential")
        before, process = self._report()["credentialID"], self._sandbox.processes.find(_AGENT)
        self._run("kubectl", "annotate", "target", _TARGET, f"{keys.ROTATE}=demo")
        self._wait("the agent reports with the new token", lambda: self._report()["credentialID"] != before)
        self._wait("only then is the old Secret deleted", lambda: self._secrets() == [f"solar-agent-{_TARGET}-2"])
        self._check(
            "the agent was not restarted", process is not None and self._sandbox.processes.find(_AGENT) == process
        )
        sent = self._reports_sent()
        self._check(
            f"none of its {sum(sent.values()):.0f} reports failed", sent["success"] > 0 and sent["failure"] == 0
        )

    def _refuse(self) -> None:
        self._step("Try to take the credential without the verb")
        hub = self._sandbox.hub
        hub.kubectl("create", "role", "developer", "--verb=get,patch", f"--resource=releases.{keys.GROUP}")
        hub.kubectl("create", "rolebinding", "developer", "--role=developer", "--user=developer")
        patch = json.dumps({"spec": {"values": {"image": {"repository": "elsewhere"}}}})
        refusal = self._refused(
            "kubectl", "--as=developer", "patch", "release", "solar-agent", "--type=merge", "-p", patch
        )
        self._check("a user who may edit Releases is refused", "Forbidden" in refusal and keys.INJECT_VERB in refusal)

    def _revoke(self) -> None:
        self._step("Revoke the credential")
        held = self._sandbox.directory / "data" / "held.kubeconfig"
        held.write_text(self._run("legation", "target", "kubeconfig", _TARGET, quiet=True))
        as_agent = (
            "kubectl",
            f"--kubeconfig={held}",
            "get",
            "--raw",
            f"/apis/{keys.API_VERSION}/namespaces/default/targets/{_TARGET}",
        )
        self._check("a copy of the token works", _TARGET in programs.run(as_agent, env=self._env))
        self._run("kubectl", "annotate", "target", _TARGET, f"{keys.CREDENTIAL}={keys.REVOKED}")
        self._wait("every credential Secret is gone", lambda: not self._secrets())
        refusal = self._refused(*as_agent, shown=f"kubectl --kubeconfig the-copy get target {_TARGET}")
        self._check(
            "the copy is refused", "Forbidden" in refusal or "Unauthorized" in refusal or "logged in" in refusal
        )
        agent_log = self._sandbox.processes.log(_AGENT)
        self._wait(
            "the next chart has no credential, and the agent runs standalone",
            lambda: "standalone" in agent_log.read_text().rpartition("Took up")[2],
        )
        self._run("kubectl", "get", "targets")

    def _is(self, condition: str) -> bool:
        found = self._get("target", _TARGET).get("status", {}).get("conditions", ())
        return any((entry["type"], entry["status"]) == (condition, "True") for entry in found)

    def _delivered(self) -> bool:
        return bool(self._get("target", _TARGET)["status"].get("delivery", {}).get("releases"))

    def _report(self) -> Any:
        return self._get("targetreport", _TARGET)["spec"]

    def _secrets(self) -> list[str]:
        return [
            secret["metadata"]["name"]
            for secret in self._get("secrets", f"--selector={keys.TARGET}={_TARGET}")["items"]
        ]

    def _reports_sent(self) -> dict[str, float]:
        url = f"http://127.0.0.1:{(self._sandbox.pods / _AGENT / 'port').read_text()}/metrics"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as page:
            samples = [
                sample for family in text_string_to_metric_families(page.read().decode()) for sample in family.samples
            ]
        return {
            sample.labels["result"]: sample.value for sample in samples if sample.name == "legation_agent_reports_total"
        }

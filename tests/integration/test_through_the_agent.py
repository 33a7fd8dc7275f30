"""Inspections and changes that a cluster's own agent carries out. Pods and their logs are in the cluster lane."""

import contextlib
import json
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from playwright.sync_api import expect

from legation import bundled
from legation.changes import rights
from tests.rig import console
from tests.rig.api import decoded, eventually, refused
from tests.rig.changes import POD, Shop
from tests.rig.cluster_agent import Caller, install
from tests.rig.released import Released
from tests.rig.world import run

APPLIED = "Applied", "Applied"
STEPS = 8
CHART = bundled.CHARTS / "legation-agent"


class Edge(Shop):
    """The agent's token is handed over by hand."""

    def __init__(self, hub, world, *values):
        super().__init__(hub, world)
        self.through_its_agent()
        self.home = self.there.within(f"{self.name}-agent")
        self.home.create("Namespace", self.home.namespace)
        self.hand_over(1)
        self.agent = self.install(*values)
        world.api.wait("Target", "shop", "Enabled", "ChangesReady")

    def install(self, *values):
        own = f"apiserverKubeconfig.existingSecret=own,inspect.namespaces={{{self.name}}}"
        return install(self.hub, self.home.namespace, f"--set={own},changes.namespaces={{{self.name}}}", *values)

    def hand_over(self, serial):
        kubeconfig = decoded(self.world.secret("shop", serial))["kubeconfig"]
        self.home.apply("Secret", "own", "test", stringData={"kubeconfig": kubeconfig})

    def kubectl(self, verb, *arguments, **options):
        return self.world.legation("target", verb, "shop", *arguments, "-n", self.name, **options)

    def refuses(self, words, *arguments):
        done = self.kubectl(*arguments, check=False)
        assert done.returncode == 1 and words in done.stderr, done

    @contextlib.contextmanager
    def held(self, name):
        """A change whose steps each stay in the cluster's admission for 10 s, or until this ends."""
        with socket.create_server(("127.0.0.1", 0)) as server:
            hook = {
                "name": "hold.example.com",
                "clientConfig": {"url": f"https://127.0.0.1:{server.getsockname()[1]}"},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["*"]}],
                "matchConditions": [
                    {"name": "it", "expression": f"request.name.startsWith('{name}') && !request.dryRun"}
                ],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Ignore",
                "timeoutSeconds": 10,
            }
            probe = hook | {"name": "probe.example.com", "clientConfig": {"url": "https://127.0.0.1:1"}}
            probe |= {
                "failurePolicy": "Fail",
                "matchConditions": [{"name": "it", "expression": "request.name == 'probe'"}],
            }
            dry_run = f"{self.there.path('ConfigMap')}?dryRun=All", {"metadata": {"name": "probe"}}
            self.there.create("ValidatingWebhookConfiguration", self.name, webhooks=[hook, probe])
            try:
                eventually(lambda: self.there.status_of("POST", *dry_run) == 500)  # so both are in force
                self.propose(name, *(self.note(f"{name}-{number}") for number in range(STEPS)))
                self.decide(name)
                server.settimeout(60)
                with server.accept()[0]:
                    yield
            finally:
                self.there.delete("ValidatingWebhookConfiguration", self.name)


def test_it_is_inspected_with_kubectls_arguments_within_bounds_and_by_those_who_may(hub, world, cluster):
    edge = Edge(hub, world, f"--set=inspect.namespaces={{{world.namespace},{world.namespace}-later}}")
    here, there = f"--in={edge.name}", edge.there
    there.create("Secret", "password", stringData={"word": "hunter2"})
    there.create("ConfigMap", "labelled", {"labels": {"app": "nginx"}}, data={"note": "only-on-the-cluster"})
    assert re.fullmatch(r"NAME +READY +UP-TO-DATE .*\ncheckout +0/1 .*\n", edge.kubectl("get", "deploy", here).stdout)
    assert edge.kubectl("get", "cm", "-lapp=nginx", "-oname", "--in", edge.name).stdout == "configmap/labelled\n"
    assert (
        "only-on-the-cluster" in json.loads(edge.kubectl("get", "cm/labelled", "-ojson", here).stdout)["data"]["note"]
    )
    stored = world.api.list("TargetInspection")
    assert any("answer" in one.get("status", {}) for one in stored) and "only-on" not in json.dumps(stored)
    assert "Replicas:" in edge.kubectl("describe", "deployment", "checkout", here).stdout

    edge.refuses("name a namespace with --in", "get", "pods")
    edge.refuses("Secrets are never inspected", "get", "secret", "password", here)
    edge.refuses("kube-system cannot be inspected", "get", "pods", "--in=kube-system")
    edge.refuses("within one namespace", "get", "pods", "-A", here)
    edge.refuses('"absent" not found', "get", "pod", "absent", here)
    edge.refuses("did not exist when the agent's chart was last applied", "get", "pods", f"{here}-later")
    for number in range(10):
        there.create("ConfigMap", f"large-{number}", data={"text": "x" * 900_000})
    edge.refuses("too long for an inspection", "get", "cm", "-oyaml", here)

    account = f"--as=system:serviceaccount:{edge.home.namespace}:agent"
    asked = [("-inspect", "get pods", edge.name), ("-changes", "delete pods", edge.name)]
    asked += [("-inspect", "get secrets", edge.name), ("-inspect", "delete pods", edge.name)]
    asked += [("-inspect", "get pods", "default"), ("-changes", "delete pods", "default"), ("", "get pods", edge.name)]
    can_i = "kubectl", f"--kubeconfig={hub.target.kubeconfig}", "auth", "can-i"
    answers = [
        run(*can_i, *what.split(), "-n", at, account + who, env=world.env, check=False) for who, what, at in asked
    ]
    assert [answer.returncode == 0 for answer in answers] == [True] * 2 + [False] * 5

    world.user("vic", ("create get watch", "targetinspections"), ("get", "targets"))
    edge.refuses("vic needs the verb inspect on Target shop", "get", "pods", here, "--as=vic")
    world.kubectl("create", "rolebinding", "bot", "--clusterrole=solar-target-inspector", "--user=bot")
    eventually(lambda: edge.kubectl("get", "cm", "flags", here, "--as=bot"))
    eventually(lambda: [one for one in world.audit() if one[0] in ("bot", "vic")] == [("bot", "inspect", "Done")])
    eventually(lambda: not world.api.list("TargetInspection"))


def test_the_console_leads_from_a_target_to_its_pods_and_their_events(hub, world, cluster):
    edge = Edge(hub, world)
    edge.there.create("Pod", "web", spec=POD | {"automountServiceAccountToken": False})
    about = {"kind": "Pod", "namespace": edge.name, "name": "web"}
    edge.there.create("Event", "pull", involvedObject=about, type="Warning", reason="Failed", message="<b>no image</b>")
    with console.serving(world) as url, console.browsing(url) as page:
        console.follow(page, "shop", edge.name)
        expect(page.locator("#pods")).to_contain_text("web Pending, not ready")
        expect(page.locator("#events")).to_contain_text("Failed Pod/web: <b>no image</b>")
        console.follow(page, "Log of web app")
        expect(page.locator("#log")).to_contain_text("The log of web")
        console.look(page, "pods")


def test_the_agent_screens_a_change_itself_and_the_hub_holds_no_login(hub, world, cluster):
    edge = Edge(hub, world)
    world.api.delete("Secret", "reader")
    assert edge.carry_out("fix", edge.scale(), edge.note("a")) == (*APPLIED, ["Applied"] * 2) and edge.replicas == 4
    assert "+  replicas: 4" in edge.status("fix")["preview"][0]["diff"]

    edge.setup["namespaces"].append("default")
    edge.through_its_agent()
    edge.propose("elsewhere", {"delete": {"kind": "Pod", "namespace": "default", "name": "a"}}, previewed=False)
    assert edge.outcome("elsewhere")[:2] == ("Failed", "PolicyDenied")

    patch = {"patch": edge.at("Deployment", "checkout", patch={"spec": {"minReadySeconds": 5}})}
    edge.propose("narrowed", patch)
    key = world.api.get("TargetReport", "shop")["spec"]["abilities"]["signingKey"]
    edge.install("--set=changes.restartAndScaleOnly=true")
    eventually(lambda: world.api.get("TargetReport", "shop")["spec"]["abilities"]["signingKey"] != key)
    edge.decide("narrowed")
    assert edge.outcome("narrowed")[:2] == ("Failed", "PolicyDenied")
    assert (edge.carry_out("smaller", edge.scale(2))[:2], edge.replicas) == (APPLIED, 2)


def test_a_rotation_interrupts_no_change_and_a_revocation_stops_one(hub, world, cluster):
    edge = Edge(hub, world)
    with edge.held("rotated"):
        world.rotate(2, "shop")
        edge.hand_over(2)
        eventually(lambda: world.serials("shop") == [2])
        assert edge.status("rotated")["phase"] == "Running"
    assert edge.outcome("rotated") == (*APPLIED, ["Applied"] * STEPS)

    before = world.api.get("AgentTrust", "default")["status"]["settingsDigest"]
    world.api.annotate("AgentTrust", "default", "rotate-ca", world.namespace)
    eventually(
        lambda: (
            (now := world.api.get("AgentTrust", "default")["status"])["settingsDigest"] != before
            and now["phase"] == "Stable"
        )
    )
    assert "flags" in edge.kubectl("get", "cm").stdout

    with edge.held("revoked"):
        world.revoke("shop")
        edge.agent.logs("(Apply): the agent is cut off")
        *ending, steps = edge.outcome("revoked")
        assert ending == ["Failed", "Revoked"] and steps[-1] == "NotRun"
    edge.refuses("Target shop is revoked", "get", "cm")
    world.lift("shop")
    edge.hand_over(3)
    eventually(lambda: "flags" in edge.kubectl("get", "cm").stdout)
    assert not edge.there.exists("ConfigMap", f"revoked-{steps.index('NotRun')}")

    world.target("other")
    edge.home.apply("Secret", "own", "test", stringData={"kubeconfig": decoded(world.secret("other"))["kubeconfig"]})
    eventually(lambda: "flags" in world.legation("target", "get", "other", "cm", "-n", edge.name).stdout)
    edge.refuses("no answer came", "get", "cm", "--timeout=1s")


def test_a_key_counts_only_while_the_token_that_reported_it_works(hub, world):
    token, other = world.target("shop"), world.target("other")
    thief, neighbour = Caller(world, "shop"), Caller(world, "other")
    assert thief.ask("poll")[0] == 401
    thief.report(token, inspect=["shop"])
    neighbour.report(other, inspect=["shop"])
    eventually(lambda: world.status("shop")["abilities"]["gateway"]["url"] == thief.url)
    request = {"targetRef": {"name": "shop"}, "path": "/api/v1/namespaces/shop/pods", "recipient": "1" * 64}
    world.api.create("TargetInspection", "look", spec=request | {"timeoutSeconds": 300})
    (offer,) = eventually(thief.offers)
    answer = {"id": offer["id"], "answer": "sealed", "status": 200}
    assert eventually(lambda: neighbour.offers() == []) and neighbour.ask("inspection", answer)[0] == 410
    assert thief.send(f"/v1/clusters/{thief.id}/poll", b"{}", token)[0] == 401
    refused(
        400,
        "never inspected",
        world.api.create,
        "TargetInspection",
        "a",
        spec=request | {"path": request["path"][:-4] + "secrets"},
    )
    refused(403, "must name whoever", world.api.annotate, "TargetInspection", "look", "written-by", "ann")

    with ThreadPoolExecutor() as background:
        busy = [{"id": offer["id"], "stage": "Inspect"}]
        held = background.submit(thief.ask, "poll", {"underWay": busy, "wait": 25})
        assert thief.ask("poll", {"underWay": busy, "wait": 1})[0] == 200 and not held.done()
        world.revoke("shop")
        assert held.result(timeout=20)[0] == 403
    world.lift("shop")
    world.token("shop", serial=2)
    assert [thief.ask("poll")[0], thief.ask("inspection", answer)[0]] == [401, 401]
    assert "status" not in world.api.get("TargetInspection", "look")


def test_work_waits_for_an_agent_that_is_offline_too_old_or_has_the_ability_off(hub, world, tmp_path):
    def inspect():
        arguments = "target", "get", "shop", "pods", "--timeout=1s", "-n", world.namespace
        return world.legation(*arguments, check=False).stderr

    def waits(reason, words):
        assert words in world.api.wait("Target", "shop", reason, "ChangesReady")["message"]
        assert "The change waits until" in world.api.wait("ClusterChange", "fix", reason)["message"]

    shop = Shop(hub, world).through_its_agent()
    shop.propose("fix", shop.scale(), previewed=False)
    waits("TargetOffline", "has never reported")
    said = inspect()
    assert "This waits for it for 1 s" in said and "no answer came in 1 s: Target shop is offline" in said

    (kubeconfig := tmp_path / "kubeconfig").write_text(decoded(world.secret("shop"))["kubeconfig"])
    flags = f"--hub-kubeconfig={kubeconfig}", f"--kubeconfig={hub.target.kubeconfig}", "--health-port=0"
    command = Released(tmp_path).python, "-P", "-m", "legation", "agent", "cluster", *flags, "--listen=127.0.0.1"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as released:
        try:
            waits("AgentTooOld", "upgrade it")
        finally:
            released.kill()
    assert "upgrade it" in inspect()

    world.report(token := world.token("shop"), "shop", abilities={})
    waits("AbilityOff", "set changes.namespaces")
    assert "set inspect.namespaces" in inspect()

    by_hand = {"abilities": {"changes": [shop.name], "signingKey": "1" * 64}, "credentialID": None}
    world.api.patch("TargetReport", "shop", {"spec": by_hand})
    waits("AwaitingAgent", "a working token of the hub's")

    world.report(token, "shop", heartbeatSeconds=1, abilities={"changes": [shop.name], "signingKey": "1" * 64})
    waits("TargetOffline", "last reported at")
    with hub.configured("--set=changes.proposalTTL=1s"):
        assert shop.outcome("fix")[:2] == ("Expired", "Expired")
    assert "while the Target was offline" in world.api.condition("ClusterChange", "fix")["message"]


def rendered(world, *values, check=True):
    done = run("helm", "template", "agent", CHART, "--namespace=home", *values, env=world.env, check=check)
    return [body for body in yaml.safe_load_all(done.stdout) if body] if check else done.stderr


@pytest.mark.parametrize(("only", "purpose"), [("false", "changer"), ("true", "restarter")])
def test_the_chart_grants_for_changes_what_a_login_would_need(world, only, purpose):
    objects = rendered(world, f"--set=changes.namespaces={{a,b}},changes.restartAndScaleOnly={only}")
    named = [body for body in objects if body["metadata"]["name"] == "legation-agent:home:agent-changes"]
    assert [(body["kind"], body["metadata"].get("namespace")) for body in named] == [
        ("ClusterRole", None),
        ("RoleBinding", "a"),
        ("RoleBinding", "b"),
    ]
    assert named[0]["rules"] == rights.needed(purpose)


def test_both_abilities_are_off_by_default_and_unsafe_settings_are_refused(world):
    assert [body["metadata"]["name"] for body in rendered(world) if body["kind"] == "ServiceAccount"] == ["agent"]
    assert len(rendered(world, "--set=changes=null,inspect=null")) == len(rendered(world))  # as with --reuse-values
    assert "could read its token" in rendered(world, "--set=changes.namespaces={home}", check=False)
    both = {"clusterAgent": {}, "loginSecretRef": {"name": "a"}}
    refused(422, "clusterAgent needs no login", world.api.create, "Target", "both", spec={"changes": both})

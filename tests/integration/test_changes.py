"""ClusterChanges, between two real API servers with real RBAC."""

import contextlib
import json
import ssl
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from legation import pki
from legation.api import times
from legation.api.login import Login
from tests.rig.agents import Agents
from tests.rig.api import GROUP, Refused, decoded, eventually, refused
from tests.rig.changes import BOT, POD, WORKLOAD, Shop
from tests.rig.registries import serving

APPLIED = "Applied", "Applied"


@pytest.fixture
def shop(hub, world):
    return Shop(hub, world)


@pytest.fixture
def open_shop(shop):
    return shop.switch_on(loginSecretRef=shop.save("changer"))


def test_every_step_on_every_kind_is_previewed_and_carried_out(hub, world, open_shop):
    shop, job = open_shop, {"template": {"spec": POD | {"restartPolicy": "Never"}}}
    scaled = {"scaleTargetRef": {"kind": "Deployment", "name": "x", "apiVersion": "apps/v1"}, "maxReplicas": 2}
    specs = {
        **{("apps/v1", kind): WORKLOAD for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")},
        ("v1", "Pod"): POD,
        ("batch/v1", "Job"): job,
        ("batch/v1", "CronJob"): {"schedule": "@daily", "jobTemplate": {"spec": job}},
        ("v1", "Service"): {"ports": [{"port": 80}]},
        ("networking.k8s.io/v1", "Ingress"): {"defaultBackend": {"service": {"name": "a", "port": {"number": 80}}}},
        ("autoscaling/v2", "HorizontalPodAutoscaler"): scaled,
        ("v1", "PersistentVolumeClaim"): {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }
    kinds = [*(kind for _, kind in specs), "ConfigMap"]

    def found(*more):
        listed = json.loads(hub.target.kubectl("get", ",".join(kinds), "-n", shop.name, "-ojson", *more))["items"]
        return {
            item["kind"]: item
            for item in listed
            if item["metadata"]["name"] == "new" and "deletionTimestamp" not in item["metadata"]
        }

    made = [shop.note("new", apiVersion=version, kind=kind, spec=spec) for (version, kind), spec in specs.items()]
    assert shop.carry_out("create", *made, shop.note("new")) == (*APPLIED, ["Applied"] * 12)
    labelled = [{"patch": shop.at(kind, "new", patch={"metadata": {"labels": {"seen": "no"}}})} for kind in kinds]
    restarts = [{"restart": shop.at(kind, "new")} for kind in ("Deployment", "StatefulSet", "DaemonSet")]
    scales = [{"scale": shop.at(kind, "new", replicas=0)} for kind in ("Deployment", "StatefulSet", "ReplicaSet")]
    run = {"runCronJob": {"namespace": shop.name, "name": "new"}}
    assert shop.carry_out("edit", *labelled, *restarts, *scales, run)[:2] == APPLIED
    objects = found("-lseen=no")
    assert list(objects) == kinds and sum("restartedAt" in json.dumps(body) for body in objects.values()) == 3
    assert [objects[kind]["spec"]["replicas"] for kind in ("Deployment", "StatefulSet", "ReplicaSet")] == [0, 0, 0]
    assert [name[:4] for name in shop.there.names("Job")] == ["new", "new-"]
    assert shop.carry_out("delete", *({"delete": shop.at(kind, "new")} for kind in kinds))[:2] == APPLIED
    assert found() == {}


def test_an_approver_is_told_what_a_diff_leaves_out(world, open_shop):
    shop = open_shop
    shop.there.create("ConfigMap", "big", data={f"key-{number:03}": "Größe 大阪" for number in range(1000)})
    shop.propose("big", {"delete": shop.at("ConfigMap", "big")})
    shown = world.legation("change", "show", "big", "-n", shop.name).stdout
    count = shown.count(": Größe 大阪\n")
    assert f"the last {1004 - count} of the object's 1006 lines, from `key-{count}: Größe 大阪` on" in shown
    assert f"kubectl -n {shop.name} get configmap big -o yaml" in shown


def test_a_restart_that_would_replace_no_pod_is_refused_in_the_preview(open_shop):
    shop, restart = open_shop, {"restart": open_shop.at("Deployment", "checkout")}
    shop.there.patch("Deployment", "checkout", {"spec": {"paused": True}})
    shop.there.create("DaemonSet", "logs", spec=WORKLOAD | {"updateStrategy": {"type": "OnDelete"}})
    for words, step in (("paused", restart), ("delete", {"restart": shop.at("DaemonSet", "logs")})):
        shop.propose(words, step, previewed=False)
        assert shop.outcome(words)[:2] == ("Failed", "PreviewFailed")
        assert words in shop.status(words)["conditions"][0]["message"]
    resume = {"patch": shop.at("Deployment", "checkout", patch={"spec": {"paused": False}})}
    assert shop.carry_out("resumed", resume, restart)[:2] == APPLIED


def test_only_another_person_decides_once_and_for_what_they_were_shown(hub, world, open_shop):
    shop = open_shop
    mounted = {"containers": [{"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": "db"}}]}]}
    patch = {"patch": shop.at("Deployment", "checkout", patch={"spec": {"template": {"spec": mounted}}})}
    forged = {"annotations": {f"{GROUP}/proposed-by": "somebody-else"}}
    shop.propose("fix", shop.scale(), patch, by="dev", metadata=forged)
    shown = world.legation("change", "show", "fix", "-n", shop.name).stdout
    for words in (
        "by dev",
        "-  replicas: 1",
        "+  replicas: 4",
        "newly refers to the Secrets db",
        r"\x1b[2Jstuck\nPhase",
    ):
        assert words in shown

    world.user("editor", ("get patch", "clusterchanges"))
    for status, words, options in (
        (403, "a person decides", {"by": BOT}),
        (403, "a person decides", {"by": BOT, "verb": "rejected"}),
        (403, "cannot approve", {"by": "dev"}),
        (403, "own name", {"signed": "bob"}),
        (403, "the verb approve", {"by": "editor"}),
        (400, "is final", {"verb": "proposed"}),
    ):
        refused(status, words, shop.decide, "fix", **options)
    refused(422, "cannot be edited", world.api.patch, "ClusterChange", "fix", {"spec": {"reason": "other"}})
    approved = {"annotations": {f"{GROUP}/approved-by": "dev"}}
    refused(400, "as it is proposed", shop.propose, "early", shop.scale(), by="dev", metadata=approved)
    assert shop.replicas == 1

    shop.propose("stale", shop.note("first"), shop.scale(2))
    shop.propose("replaced", {"delete": shop.at("ConfigMap", "flags")})
    shop.propose("unwanted", shop.scale(0))
    approve = "change", "approve", "fix", "-n", shop.name
    assert "not the preview" in world.legation(*approve, "--preview=another", check=False).stderr
    assert world.legation(*approve, stdin="n\n", check=False).returncode == 1 and "approvedBy" not in shop.status("fix")
    assert "Phase:    Applied" in world.legation(*approve, stdin="y\n").stdout
    status = shop.status("fix")
    assert (status["proposedBy"], status["approvedBy"], shop.replicas) == ("dev", "admin", 4) and status["decidedAt"]
    eventually(lambda: {"Proposed", "Approved", "Applied"} <= set(world.events("fix")))

    shop.there.delete("ConfigMap", "flags")
    shop.there.create("ConfigMap", "flags", data={"cache": "on"})
    for name, steps in (("stale", ["NotRun", "Failed"]), ("replaced", ["Failed"])):
        shop.decide(name)
        assert shop.outcome(name) == ("Failed", "ObjectChanged", steps)
    shop.decide("unwanted", "rejected")
    assert shop.outcome("unwanted")[0] == "Rejected"
    refused(400, "final", shop.decide, "unwanted")
    refused(400, "final", world.api.annotate, "ClusterChange", "unwanted", "rejected-by", None)
    assert (shop.there.exists("ConfigMap", "first"), shop.there.exists("ConfigMap", "flags")) == (False, True)

    backup = world.api.get("ClusterChange", "fix")["metadata"]["annotations"]
    world.user("forger", ("create", "clusterchanges"))
    refused(403, "restoring", shop.propose, "forged", shop.scale(), by="forger", metadata={"annotations": backup})
    shop.propose(
        "restored", shop.scale(9), metadata={"annotations": backup | {f"{GROUP}/outcome": "x"}}, previewed=False
    )
    refused(400, "final", world.api.annotate, "ClusterChange", "restored", "booked", None)
    assert (shop.outcome("restored")[:2], shop.replicas) == (("Failed", "Restored"), 4)


def test_what_is_refused_at_apply_and_what_fails_later(hub, world, open_shop):
    shop = open_shop
    privileged = {"initContainers": [{"name": "a", "image": "a", "securityContext": {"privileged": True}}]}
    for status, words, step in (
        (422, "Unsupported value", {"delete": shop.at("Secret", "a")}),
        (422, "Unsupported value", {"restart": shop.at("Pod", "a")}),
        (422, "less than or equal to 20", shop.scale(21)),
        (400, "never changed", shop.note("a", kind="RoleBinding")),
        (400, "must be a Deployment of apps/v1", shop.note("a", kind="Deployment", apiVersion="example.com/v1")),
        (400, "changes are allowed in", {"delete": shop.at("Pod", "a", namespace="kube-system")}),
        (400, "privileged", shop.note("a", kind="Pod", spec=POD | privileged)),
        (400, "the limit is", shop.note("a", data={"a": "x" * 140_000})),
    ):
        refused(status, words, shop.propose, "refused", step)

    shop.there.create(
        "Deployment", "own", spec=WORKLOAD | {"template": WORKLOAD["template"] | {"spec": POD | {"hostNetwork": True}}}
    )
    ports = {"containers": [{"name": "app", "image": "app", "ports": [{"containerPort": 80}]}]}
    invalid = {
        "patch": shop.at("Deployment", "own", patch={"spec": {"template": {"spec": ports}, "minReadySeconds": -1}})
    }
    assert shop.carry_out("invalid", shop.scale(), invalid) == ("Failed", "DryRunFailed", ["NotRun", "Failed"])
    assert "minReadySeconds" in shop.status("invalid")["steps"][1]["message"] and shop.replicas == 1
    assert "already has hostNetwork" in shop.status("invalid")["preview"][1]["warnings"][0]
    assert shop.carry_out("restart", {"restart": shop.at("Deployment", "own")})[:2] == APPLIED
    twice = shop.carry_out("twice", shop.note("once"), shop.note("once"), shop.scale())
    assert twice == ("Failed", "StepFailed", ["Applied", "Failed", "NotRun"])
    long = "a line that ends in a space \n" * 1000
    shop.there.patch("ConfigMap", "flags", {"data": {"long": long}})
    edits = {"cache": "off", "long": long + "one more"}, {"cache": "on"}
    shop.propose("undone", *({"patch": shop.at("ConfigMap", "flags", patch={"data": data})} for data in edits))
    first, second = (preview["diff"] for preview in shop.status("undone")["preview"])
    assert "+    - one more\n" in first and "+  cache: 'on'" in second
    shop.propose("missing", {"delete": shop.at("Pod", "nowhere")}, previewed=False)
    assert shop.outcome("missing")[:2] == ("Failed", "PreviewFailed")


def test_the_narrow_login_is_enough_is_checked_and_is_cut_off_with_its_token(hub, world, shop, tmp_path):
    refused(400, "cannot be added yet", shop.switch_on, enabled=False, loginSecretRef={"name": "restarter"})
    refused(400, "read-only login first", shop.switch_on, readLoginSecretRef=None, loginSecretRef={"name": "restarter"})
    unsafe = yaml.safe_load(shop.login("reader"))
    unsafe["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = True
    world.api.create("Secret", "unsafe", stringData={"kubeconfig": json.dumps(unsafe)})
    refused(400, "skips TLS checks", shop.switch_on, loginSecretRef={"name": "unsafe"})
    refused(422, "must differ", shop.switch_on, loginSecretRef={"name": "reader"})
    world.api.create("Secret", "copy", data=world.api.get("Secret", "reader")["data"])
    shop.switch_on(loginSecretRef={"name": "copy"})
    world.api.wait("Target", "shop", "SameLogin", "ChangesReady")
    tenant = world.user("tenant", ("create", "targets"))
    refused(403, "`get` on it", tenant.create, "Target", "mine", spec={"changes": shop.setup})

    shop.switch_on(loginSecretRef=shop.save("restarter"))
    world.api.wait("Target", "shop", "Enabled", "ChangesReady")
    checked = world.legation("change", "check", "shop", "-n", shop.name).stdout
    assert "patch Deployment, StatefulSet\n" in checked and "WARNING" not in checked
    assert shop.carry_out("enough", {"restart": shop.at("Deployment", "checkout")}, shop.scale())[:2] == APPLIED
    assert shop.carry_out("more", shop.note("a"))[:2] == ("Failed", "DryRunFailed")

    (wide := tmp_path / "wide").write_text(shop.login("changer"))
    account = f"--serviceaccount=legation-changes:{shop.name}-changer"
    hub.target.kubectl("create", "clusterrolebinding", shop.name, "--clusterrole=cluster-admin", account)
    checked = world.legation("change", "check", f"--login={wide}", f"--namespaces={shop.name}").stdout
    assert all(f"It can {what}" in checked for what in ("read Secrets", "change RBAC", "act in every namespace"))

    shop.propose("late", shop.scale(2))
    shop.switch_on(enabled=False, loginSecretRef={"name": "copy"})
    assert shop.outcome("late")[:2] == ("Failed", "ChangesOff")
    refused(400, "off for Target", shop.propose, "off", shop.scale())

    shop.switch_on(loginSecretRef={"name": "restarter"})
    shop.there.within("legation-changes").delete("Secret", f"{shop.name}-restarter")
    token = Login.read(decoded(world.api.get("Secret", "restarter"))["kubeconfig"].encode(), "").token
    eventually(lambda: shop.there.with_token(token).status_of("GET", "/version") == 401)
    assert shop.carry_out("cut", shop.scale(3))[:2] == ("Failed", "LoginRejected")
    world.api.wait("Target", "shop", "LoginRejected", "ChangesReady")


@contextlib.contextmanager
def relay(hub, shop):
    """Stands before the second cluster. It can add to an answer, or hold one back once the write has happened."""

    class Relay(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            api = shop.there.with_token(self.headers["Authorization"].removeprefix("Bearer "))
            try:
                status, answer = 200, api.call(self.command, self.path, body, self.headers["Content-Type"])
            except Refused as refusal:
                status, answer = refusal.status, {"message": str(refusal)}
            if answer.get("kind") == "Pod":  # as a mutating webhook there might
                answer["spec"]["hostPID"] = True
            if self.command == "POST" and "dryRun" not in self.path and body["metadata"]["name"] == "held":
                release.wait(60)
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST = do_PATCH = answer

    release, now, tls = threading.Event(), times.now(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority = pki.new_authority("relay", now=now, lifetime=timedelta(days=1))
    pki.issue(authority, "relay", hosts=["127.0.0.1"], now=now, lifetime=timedelta(days=1)).load_into(tls)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with serving(server) as port:
        for purpose in ("reader", "changer"):
            token = Login.read(shop.login(purpose).encode(), "").token
            login = Login(f"https://127.0.0.1:{port}", authority.certificate.decode(), token)
            shop.world.api.patch("Secret", purpose, {"stringData": {"kubeconfig": login.kubeconfig().decode()}})
        try:
            yield
        finally:
            release.set()


def test_a_crash_repeats_no_step_and_what_lapses_or_is_switched_off_meanwhile_never_runs(hub, world, open_shop):
    shop = open_shop
    with relay(hub, shop):
        assert shop.carry_out("injected", shop.note("a", kind="Pod", spec=POD)) == ("Failed", "Refused", ["Failed"])
        shop.propose("crash", shop.note("first"), shop.note("held"), shop.note("never"))
        shop.propose("lapsing", shop.scale())
        shop.decide("crash")
        eventually(lambda: shop.there.exists("ConfigMap", "held"))
        hub.processes.stop("operator", gently=False)
        shop.there.delete("ConfigMap", "held")
    with hub.configured("--set=changes.enabled=false,changes.proposalTTL=1s"):
        assert shop.outcome("crash") == ("Failed", "Interrupted", ["Applied", "Started", "NotRun"])
        assert shop.outcome("lapsing")[0] == "Expired"
        refused(400, "Expired", shop.decide, "lapsing")
        refused(400, "off in this installation", shop.propose, "off", shop.scale())
        world.api.wait("Target", "shop", "ChangesOff", "ChangesReady")
        shop.switch_on(loginSecretRef={"name": "replacement"})
    assert not {"held", "never"} & set(shop.there.names("ConfigMap"))


def test_an_agent_keeps_the_login_from_the_hub_and_holds_changes_to_its_own_policy(hub, world, shop, tmp_path):
    def allow(*namespaces):
        reach = {"ranges": ["127.0.0.0/8"], "ports": [hub.ports["target"]], "changes": {"namespaces": namespaces}}
        (tmp_path / "rack/config/policy.yaml").write_text(json.dumps({"jobTypes": ["cluster_change"], **reach}))

    login, runner = shop.login("changer"), {"agentHostRef": {"name": "rack"}}
    with contextlib.closing(Agents(world, tmp_path)) as agents:
        agents.install("rack")
        allow(shop.name)
        agents.start("rack")
        key = eventually(lambda: world.api.get("AgentHost", "rack")["status"]["changesKey"])
        assert world.legation("agent", "changes-key", f"--home={tmp_path / 'rack'}").stdout.strip() == key
        seal = "change", "seal", "shop", "-", "--agent=rack", "-n", shop.name
        for keyless in (seal, (*seal, "--key=")):
            done = world.legation(*keyless, stdin=login, check=False)
            assert (done.returncode, done.stdout) == (1, "") and "agent changes-key" in done.stderr
        sealed = world.legation(*seal, f"--key={key}", stdin=login).stdout
        shop.switch_on(runner=runner | {"sealedLogin": sealed})
        world.api.annotate("AgentHost", "rack", "rotate-agent-credential", "1")
        assert shop.carry_out("sealed", shop.scale(), shop.note("a")) == (*APPLIED, ["Applied"] * 2)
        assert shop.replicas == 4

        shop.propose("narrowed", shop.scale(2))
        allow("elsewhere")
        shop.decide("narrowed")
        assert shop.outcome("narrowed")[:2] == ("Failed", "PolicyDenied")

        allow(shop.name)
        (logins := tmp_path / "rack/config/logins").mkdir()
        (logins / "shop").write_text(login)
        shop.switch_on(runner=runner | {"loginName": "shop"})
        assert (shop.carry_out("named", shop.scale(3))[:2], shop.replicas) == (APPLIED, 3)

        shop.propose("unattended", shop.scale(5))
        token = Login.read(shop.login("reader").encode(), "").token
        shop.there.within("legation-changes").delete("Secret", f"{shop.name}-reader")
        eventually(lambda: shop.there.with_token(token).status_of("GET", "/version") == 401)
        shop.propose("blind", shop.scale(6), previewed=False)
        world.api.wait("Target", "shop", "LoginRejected", "ChangesReady")
        agents.stop("rack")
        with hub.configured("--set=changes.approvalTTL=1s"):
            shop.decide("unattended")
            assert shop.outcome("unattended")[0] == "Expired"
    everything = json.dumps([decoded(secret) for secret in hub.api.list("Secret") if "helm" not in secret["type"]])
    assert Login.read(login.encode(), "").token not in everything and shop.replicas == 3

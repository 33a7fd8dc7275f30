"""From a Target's pods to a workload's SVID, through the real server and a real agent."""

import base64
import json
import os

import pytest
import yaml

from tests.rig import scenarios, spire
from tests.rig.api import GROUP, Refused, decoded, eventually, refused
from tests.rig.hosts import Agent
from tests.rig.spire import TRUST_DOMAIN, selectors, uri

ROOT = f"spiffe://{TRUST_DOMAIN}"
PATH = "region/{target.labels.region}/cluster/{target.name}/ns/{namespace}/sa/{serviceAccount}"
REGISTERED = "WorkloadsRegistered"
SPIRE = {"kubeconfigSecretRef": {"name": "review"}}


def kubeconfig(hub, token="token", **more):
    ca = base64.b64encode(hub.target.ca.read_bytes()).decode()
    return yaml.safe_dump(
        {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": hub.target.url, "certificate-authority-data": ca}}],
            "users": [{"name": "u", "user": {"token": token, **more}}],
        }
    )


def ids(hub, world):
    paths = (entry["spiffe_id"]["path"] for entry in hub.spire.entries())
    return sorted(path.partition(f"{world.namespace}/")[2] for path in paths if f"/{world.namespace}/" in path)


def registered(world, reason, name="edge"):
    return world.api.wait("Target", name, reason, REGISTERED)["message"]


def revisions(hub, parent):
    """Any write shows in these. The operator's own counter would include the clean-up after other tests."""
    return {entry["id"]: (entry["created_at"], entry["revision_number"]) for entry in hub.spire.entries(parent)}


@pytest.fixture
def edge(hub, world):
    """The token of a Target whose agent the test plays."""
    world.api.create("Secret", "review", stringData={"kubeconfig": kubeconfig(hub)})
    world.api.create("WorkloadIdentity", "default", spec={"path": "{target.name}/{namespace}/{serviceAccount}"})
    yield world.target(spire=SPIRE)
    world.api.status_of("DELETE", world.api.path("Target", "edge"))


def test_a_workload_on_a_target_gets_its_id_from_an_agent_that_arrived_as_a_release(hub, world, cluster):
    scenarios.join(world, cluster)
    objects = list(yaml.safe_load_all(world.legation("publish", "--spire-agent").stdout))
    home = objects[1]["spec"]["targetNamespace"] = f"{world.namespace}-spire"
    world.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(objects))
    world.api.patch("Target", "edge", {"metadata": {"labels": {"spire": "true", "region": "eu"}}})
    world.api.wait("Target", "edge", "SpireNotConfigured")
    account = {"agentServiceAccount": f"{home}:legation-spire-agent"}
    world.api.patch("Target", "edge", {"spec": {"spire": SPIRE | account}})
    registered(world, "SecretNotFound")
    there = cluster.within(home)
    token = eventually(lambda: decoded(there.get("Secret", "legation-spire-reviewer"))["token"], 90)
    world.api.create("Secret", "review", stringData={"kubeconfig": kubeconfig(hub, token)})
    spec = {"targetSelector": {}, "namespaces": ["t-*-shop"], "path": PATH, "x509TTL": "2h", "jwtTTL": "3m"}
    world.api.create("WorkloadIdentity", "default", spec=spec)

    shop = cluster.within(f"{world.namespace}-shop")
    shop.create("Namespace", shop.namespace)
    shop.create("ServiceAccount", "checkout")
    shop.create("Pod", "a", spec={"serviceAccountName": "checkout", "containers": [{"name": "a", "image": "a"}]})
    wanted = f"{ROOT}/tenant/{world.namespace}/region/eu/cluster/edge/ns/{shop.namespace}/sa/checkout"
    (entry,) = eventually(lambda: hub.spire.entries(f"-spiffeID={wanted}"))
    assert selectors(entry) == {f"k8s:ns:{shop.namespace}", "k8s:sa:checkout"}
    assert (entry["x509_svid_ttl"], entry["jwt_svid_ttl"]) == (7200, 180)
    assert "has 1 of up to 1000" in registered(world, "Registered")
    assert eventually(lambda: world.api.get("WorkloadIdentity", "default")["status"]["targets"]) == 1

    with hub.spire.agent(spire.installed(there), hub.cluster) as agent:
        cluster_selector = f"-selector=k8s_psat:cluster:{world.namespace}.edge"
        assert len(hub.spire.agents(cluster_selector)) == 1
        swapped = [f"-spiffeID={wanted}", f"-parentID={uri(entry['parent_id'])}", f"-selector=unix:uid:{os.getuid()}"]
        hub.spire.run("entry", "update", f"-entryID={entry['id']}", *swapped)
        assert eventually(agent.fetch) == [wanted]

    hub.spire.run("localauthority", "x509", "prepare")
    assert hub.spire.bundle().count("BEGIN") > 1
    eventually(lambda: hub.spire.bundle().strip() in "".join(bundles(there)), 90)

    world.api.delete("Target", "edge")
    eventually(lambda: not [entry for entry in hub.spire.entries() if world.namespace in uri(entry["spiffe_id"])], 90)
    assert hub.spire.agents(cluster_selector) == []
    eventually(lambda: world.namespace not in json.dumps(decoded(hub.system.get("Secret", "legation-spire-clusters"))))


def bundles(cluster):
    return [text for body in cluster.list("ConfigMap") for text in body.get("data", {}).values()]


def test_entries_follow_reports_and_templates_within_a_cap_and_leave_others_alone(hub, world, edge):
    registered(world, "WorkloadsNotReported")
    alias = f"{ROOT}/cluster/{world.namespace}.edge"
    twin = [f"-spiffeID={ROOT}/tenant/{world.namespace}/edge/b/theirs", "-selector=k8s:ns:b", "-selector=k8s:sa:theirs"]
    theirs = hub.spire.run("entry", "create", f"-parentID={alias}", *twin)["results"][0]["entry"]
    world.report(edge, workloads=["b/one", "b/theirs", "b/two"])
    eventually(lambda: ids(hub, world) == ["edge/b/one", "edge/b/theirs", "edge/b/two"])
    for forged in ("../other/x", "a/b/c", "a/..", "a/b c"):
        refused(422, "workloads", world.report, edge, workloads=[forged])

    world.api.create("WorkloadIdentity", "regional", spec={"path": PATH})
    assert "needs the label region" in registered(world, "LabelMissing")
    world.api.delete("WorkloadIdentity", "regional")
    world.api.patch("WorkloadIdentity", "default", {"spec": {"jwtTTL": "2m"}})
    eventually(lambda: sorted(e["jwt_svid_ttl"] for e in hub.spire.entries(f"-parentID={alias}")) == [0, 120, 120])
    registered(world, "Registered")

    world.report(edge)  # as an agent does that has just started
    settled = revisions(hub, f"-parentID={alias}")
    with hub.configured("--set=spire.maxEntriesPerTarget=4"):
        hub.wait_until_idle()
        assert revisions(hub, f"-parentID={alias}") == settled and len(settled) == 3
        world.report(edge, workloads=["a/1", "a/2", "a/3", "b/one", "b/two", f"b/{'x' * 250}"])
        message = registered(world, "TooManyEntries")
        assert "1 workloads get no ID" in message and "over 255 characters" in message
        assert ids(hub, world) == ["edge/a/1", "edge/a/2", "edge/b/one", "edge/b/theirs", "edge/b/two"]

        world.revoke()
        registered(world, "Revoked")
        assert ids(hub, world) == ["edge/b/theirs"]
        world.lift()
        eventually(lambda: len(ids(hub, world)) == 5)
        hub.processes.stop("operator")
        world.api.delete("Target", "edge")
    eventually(lambda: [e for e in hub.spire.entries() if world.namespace in uri(e["spiffe_id"])] == [theirs])
    hub.spire.run("entry", "delete", f"-entryID={theirs['id']}")


def test_an_existing_server_takes_no_cluster_until_an_administrator_accepts_the_risk(hub, world, edge):
    def is_admitted():
        body = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Target", "metadata": {"name": "new"}}
        try:
            return bool(
                world.api.call("POST", world.api.path("Target"), body | {"spec": {"spire": SPIRE}}, dryRun="All")
            )
        except Refused as refusal:
            assert "spire.server.acceptUnscreenedClusters=true" in str(refusal)
            return False

    world.report(edge, workloads=["shop/gone", "shop/web"])
    eventually(lambda: len(ids(hub, world)) == 2)
    existing = "--set=spire.server.release=,spire.server.adminSecret=legation-spire-admin"
    with hub.configured(existing):
        eventually(lambda: not is_admitted())
        assert "acceptUnscreenedClusters" in registered(world, "ClusterUnscreened")
        assert world.namespace not in world.legation("spire", "clusters").stdout
        world.api.annotate("Target", "edge", "still", "editable")
        world.report(edge, workloads=["shop/new", "shop/web"])
        eventually(lambda: [path.rpartition("/")[2] for path in ids(hub, world)] == ["web"])

        with hub.operator_down():
            hub.upgrade(existing, "--set=spire.server.acceptUnscreenedClusters=true")
        eventually(is_admitted)
        registered(world, "Registered")
        assert len(ids(hub, world)) == 2


def test_the_cluster_list_holds_only_what_is_safe_and_a_new_token_restarts_nothing(hub, world, edge, tmp_path):
    def stored():
        return decoded(hub.system.get("Secret", "legation-spire-clusters"))

    def login():
        return json.loads(stored()[file])["extensions"][0]["extension"]

    def restarts():
        return hub.system.call("GET", "/apis/apps/v1/namespaces/legation-system/statefulsets/legation-spire")["spec"]

    world.report(edge, workloads=[])
    registered(world, "Registered")
    hub.spire.settle(1)
    file, before = f"{world.namespace}.edge.kubeconfig", restarts()
    assert login()["token"] == "token"
    for number, user in enumerate(({"token": "new"}, {"exec": {"command": "sh"}})):
        world.api.patch("Secret", "review", {"stringData": {"kubeconfig": kubeconfig(hub, **user)}})
        world.api.annotate("Target", "edge", "look-now", str(number))
        eventually(lambda: login()["token"] == "new")
    assert login().keys() == {"server", "ca", "token"}
    assert "runs a program" in registered(world, "LoginInvalid")
    assert restarts()["template"]["metadata"]["annotations"][f"{GROUP}/clusters"]
    assert restarts() == before

    world.api.patch("Secret", "review", {"stringData": {"kubeconfig": kubeconfig(hub)}})
    printed = world.legation("spire", "clusters", "--folder=/etc/spire", f"--write={tmp_path}").stdout
    assert f'kube_config_file = "/etc/spire/{file}"' in printed and "token" not in printed
    assert json.loads((tmp_path / file).read_text())["clusters"][0]["cluster"]["server"] == hub.target.url

    editor = world.user("editor", ("create patch", "targets"))
    refused(403, "needs `get` on it", editor.create, "Target", "mine", spec={"spire": SPIRE})


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("ns/{namespace}", "segment of its own"),
        ("x-{target.name}/{namespace}", "segment of its own"),
        ("{target.labels.a/{target.name}/b}", "must be segments"),
        ("../other/{target.name}", "must be segments"),
        ("/{target.name}", "must be segments"),
        ("{target.name}//x", "must be segments"),
        ("{target.name}/{pod}", "must be segments"),
        ("{target.name}/a b", "must be segments"),
        ("{namespace}/{target.name}", "could give one Target the ID"),
    ],
)
def test_a_template_that_could_give_away_anothers_id_is_refused(world, path, words):
    world.api.create("WorkloadIdentity", "first", spec={"path": "{target.name}/{target.labels.example.com/zone}"})
    refused(400 if "could" in words else 422, words, world.api.create, "WorkloadIdentity", "bad", spec={"path": path})


def test_viewers_list_and_only_administrators_change_what_legation_does_not_manage(hub, world, edge, tmp_path):
    def acting_as(role):
        hub.system.create("ServiceAccount", name := f"{world.namespace}-{role}")
        hub.api.create(
            "ClusterRoleBinding",
            name,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": f"solar-spire-{role}"},
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": "legation-system"}],
        )
        config = yaml.safe_load(hub.hub.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token_of(name)}
        (tmp_path / role).write_text(json.dumps(config))
        return lambda *arguments: world.legation("spire", *arguments, f"--kubeconfig={tmp_path / role}", check=False)

    def token_of(account, *audiences):
        path = hub.system.path("ServiceAccount", account)
        return hub.system.call("POST", f"{path}/token", {"spec": {"audiences": audiences}})["status"]["token"]

    viewer, admin = acting_as("viewer"), acting_as("admin")
    world.report(edge, workloads=["shop/web"])
    registered(world, "Registered")
    hub.spire.settle(1)
    (ours,) = (
        e for e in json.loads(viewer("entries", "-ojson").stdout)["items"] if f"/{world.namespace}/" in e["spiffeID"]
    )
    assert viewer("bundle").stdout.strip() == hub.spire.bundle().strip()
    assert viewer("agents").stdout.startswith("ID ")

    by_hand = ["create-entry", f"--parent={ours['parent']}", "--selector=k8s:ns:\x1b[2Jlegacy"]
    assert "spire-admin ClusterRole" in viewer(*by_hand, "/legacy").stderr
    assert "Legation manages" in admin(*by_hand, f"{ROOT}/legation/operator").stderr
    assert "Legation manages" in admin("delete-entry", ours["id"]).stderr
    assert "not an ID in this trust domain" in admin("evict", "spiffe://other.test/spire/agent/x").stderr
    made = admin(*by_hand, "/legacy").stdout.strip()
    assert [entry["id"] for entry in hub.spire.entries(f"-spiffeID={ROOT}/legacy")] == [made]
    assert r"k8s:ns:\x1b[2Jlegacy" in viewer("entries").stdout

    gateway = hub.api.get("AgentTrust", "default")["status"]["gateway"]
    caller = Agent({"agentID": "", "gatewayURL": gateway["url"], "trust": gateway}, "")
    tokens = (
        token_of("solar-gateway-viewer", "legation-gateway"),
        token_of("solar-gateway-admin"),
        token_of("solar-gateway-admin", "legation-gateway")[:-4] + "AAAA",
        token_of("default", "legation-gateway"),
    )
    body = json.dumps({"id": made}).encode()
    assert [caller.send("/v1/spire/delete-entry", body, token)[0] for token in tokens] == [403, 401, 401, 401]
    assert admin("delete-entry", made).returncode == 0
    assert hub.spire.entries(f"-spiffeID={ROOT}/legacy") == []

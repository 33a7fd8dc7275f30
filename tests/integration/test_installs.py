"""What Flux does with a Release when something goes wrong, and what the hub hears of it."""

import json
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.rig import scenarios
from tests.rig.api import eventually, refused
from tests.rig.installs import add_release, claim, config_map, definition, hurry, push_chart, reported, set_tag, uid
from tests.rig.registries import serving
from tests.rig.world import run

FAILED = ("InstallFailed", "UpgradeFailed")
ADOPT = {"spec": {"helm": {"takeOwnership": True}}}


def test_releases_that_fail_are_named_lose_nothing_and_delay_no_token(world, cluster, tmp_path):
    scenarios.join(world, cluster)
    add_release(world, tmp_path, "broken", '{{ fail "no licence key" }}')
    add_release(world, tmp_path, "slow", claim("slow"), helm={"wait": True, "timeout": "1s"})
    first = eventually(lambda: uid(cluster, "PersistentVolumeClaim", "slow"), scenarios.PATIENCE)
    reported(world, "broken", "InstallFailed", saying="no licence key")
    reported(world, "slow", *FAILED)
    hurry(cluster, "HelmRelease", "slow")
    reported(world, "slow", "UpgradeFailed")
    held = cluster.get("PersistentVolumeClaim", "slow")["metadata"]
    assert (held["uid"], held.get("deletionTimestamp")) == (first, None)

    # If Helm waited for these, each would hold one of Flux's four workers for an hour.
    stuck = [f"stuck-{number}" for number in range(4)]
    push_chart(world, tmp_path, "stuck", claim("{{ .Release.Name }}"))
    world.component("stuck")
    for name in stuck:
        world.release(name, "stuck", uniqueName=name, helm={"timeout": "1h"})
    for name in stuck:
        reported(world, name, "WorkloadNotReady", saying=f"PersistentVolumeClaim {world.namespace}/{name}")
    scenarios.reports_with(world, world.rotate(2))
    eventually(lambda: world.serials() == [2])

    cluster.patch("PersistentVolumeClaim", "stuck-0", {"status": {"phase": "Bound"}}, "status")
    reported(world, "stuck-0")
    refused(422, "from 1s to 1h", world.api.patch, "Release", "slow", {"spec": {"helm": {"timeout": "61m"}}})


def test_a_missing_tag_is_named_and_the_right_one_brings_its_values_and_crds(world, cluster, tmp_path):
    scenarios.join(world, cluster)
    group, template = f"{world.namespace}.example.com", config_map("app", runs="{{ .Chart.Version }} {{ .Values.v }}")
    add_release(world, tmp_path, "app", template, crds=[definition(group, "old")], values={"v": "a"})
    reported(world, "app")
    before = cluster.get("ConfigMap", "app")

    set_tag(world, "app", "0.2.O")
    world.api.patch("Release", "app", {"spec": {"values": {"v": "b"}}})

    def pull_failed():
        (source,) = (body for body in cluster.list("OCIRepository") if body["spec"]["ref"] == {"tag": "0.2.O"})
        return any((c["type"], c["status"]) == ("Ready", "False") for c in source["status"]["conditions"])

    eventually(lambda: "0.2.O" in json.dumps(cluster.list("OCIRepository")) and pull_failed(), scenarios.PATIENCE)
    hurry(cluster, "HelmRelease", "app")
    reported(world, "app", "SourceNotReady", saying="0.2.O")
    assert cluster.get("ConfigMap", "app") == before

    push_chart(world, tmp_path, "app", template, version="0.2.0", crds=[definition(group, "old", "new")])
    set_tag(world, "app", "0.2.0")
    reported(world, "app")
    after = cluster.get("ConfigMap", "app")
    assert (after["metadata"]["uid"], after["data"]["runs"][:5], after["data"]["runs"][-1]) == (
        before["metadata"]["uid"],
        "0.2.0",
        "b",
    )
    (version,) = cluster.get("CustomResourceDefinition", f"things.{group}")["spec"]["versions"]
    assert set(version["schema"]["openAPIV3Schema"]["properties"]) == {"old", "new"}
    # A Flux that applies on the server's side would have updated it anyway. Flux 2.7 does not.
    assert cluster.get("HelmRelease", "app")["spec"]["upgrade"]["crds"] == "CreateReplace"


def test_what_exists_already_is_refused_until_the_release_takes_ownership(hub, world, cluster, tmp_path):
    scenarios.join(world, cluster)
    apps = cluster.within(f"{world.namespace}-apps")
    apps.create("Namespace", apps.namespace)
    ours = {"targetNamespace": apps.namespace, "values": {"by": "Legation", "big": 9007199254740991}}
    for name in ("object", "helm", "flux", "namesake"):
        chart = push_chart(world, tmp_path, name, config_map(name, by="{{ .Values.by }}"))
        world.component(name)
        if name == "helm":
            hub.target.helm("install", name, chart, f"--namespace={apps.namespace}", "--set=by=them")
    apps.create("ConfigMap", "object", data={"by": "them"})
    theirs = {"interval": "1h", "suspend": True, "chartRef": {"kind": "OCIRepository", "name": "theirs"}}
    cluster.create("HelmRelease", "namesake", spec=theirs)
    apps.create("HelmRelease", "theirs", spec=theirs | {"releaseName": "flux"})
    uids = {name: uid(apps, "ConfigMap", name) for name in ("object", "helm")}
    for name in ("object", "helm", "flux", "namesake"):
        world.release(name, name, **ours)

    def contents():
        return {(name, uid(apps, "ConfigMap", name), apps.get("ConfigMap", name)["data"]["by"]) for name in uids}

    def records():
        found = hub.cluster.list("Secret", labelSelector="owner=helm,name=helm")
        places = (body["metadata"] for body in found if body["metadata"]["namespace"].startswith(world.namespace))
        return sorted((place["namespace"], place["labels"]["version"]) for place in places)

    assert "helm.takeOwnership" in reported(world, "object", *FAILED, saying='ConfigMap "object"')["message"]
    reported(world, "helm", *FAILED, saying=f"Helm release {apps.namespace}/helm exists")
    reported(world, "flux", *FAILED, saying=f"HelmRelease {apps.namespace}/theirs manages")
    reported(world, "namesake", *FAILED, saying=f"HelmRelease {world.namespace}/namesake exists")
    assert cluster.get("HelmRelease", "namesake")["metadata"]["generation"] == 1
    assert contents() == {(name, uids[name], "them") for name in uids}
    assert records() == [(apps.namespace, "1")]

    for name in uids:
        world.api.patch("Release", name, ADOPT)
    eventually(lambda: contents() == {(name, uids[name], "Legation") for name in uids}, scenarios.PATIENCE)
    reported(world, "helm")
    assert records() == [(apps.namespace, "1"), (apps.namespace, "2")]
    assert cluster.get("HelmRelease", "helm")["spec"]["values"] == ours["values"]

    # What was adopted is ours from then on.
    for name in uids:
        world.api.patch("Release", name, {"spec": {"helm": None, "values": {"by": "us"}}})
    eventually(lambda: contents() == {(name, uids[name], "us") for name in uids}, scenarios.PATIENCE)
    assert records() == [(apps.namespace, version) for version in "123"]


def test_a_multi_tenant_cluster_joins_and_takes_another_name_only_with_its_former_one(hub, world, cluster):
    hub.stop_flux(gently=False)
    hub.start_flux(helm_flags=["--default-service-account=default"])
    scenarios.join(world, cluster, fluxServiceAccount="deployer")
    agents = cluster.within(f"{world.namespace}-agent")
    before = uid(agents, "Deployment", "agent")
    # As on a cluster that was joined without it, the chart brings the guard.
    cluster.delete("ConfigMap", "legation.joined-target")
    cluster.patch("HelmRelease", "legation.bootstrap", {"spec": {"valuesFrom": None}})
    eventually(lambda: cluster.get("ConfigMap", "legation.joined-target"))

    token = world.target("renamed", delivered=True, fluxServiceAccount="deployer")
    first = world.delivery("agent", name="renamed")
    applied = scenarios.apply_join(world, name="renamed", check=False)
    assert (applied.returncode, "legation.joined-target" in applied.stderr) == (1, True)
    cluster.wait("HelmRelease", "legation.bootstrap", "ValuesError")
    # Joining as the first Target again must find that Target's chart, whichever object is applied first.
    assert cluster.get("OCIRepository", "legation.bootstrap-edge")["spec"]["url"].endswith("/bootstrap-edge")

    world.api.patch("Target", "renamed", {"spec": {"formerName": "edge"}})
    assert world.delivery("agent", name="renamed", after=first)["repository"] != first["repository"]
    scenarios.apply_join(world, name="renamed")
    scenarios.reports_with(world, token, "renamed")
    assert uid(agents, "Deployment", "agent") == before


def test_an_application_moves_here_from_helm_and_away_again_untouched(hub, world, cluster, tmp_path):
    scenarios.join(world, cluster)
    apps = cluster.within(f"{world.namespace}-apps")
    apps.create("Namespace", apps.namespace)
    pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"paused": True, "selector": {"matchLabels": {"a": "b"}}, "template": pod}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    chart = push_chart(world, tmp_path, "shop", deployment, config_map("shop", said="{{ .Values.a }} {{ .Values.b }}"))
    by_hand = "upgrade", "--install", "their.name", chart, f"--namespace={apps.namespace}", "--set=a=1,b=2"
    hub.target.helm(*by_hand)

    def running():
        body = apps.get("Deployment", "web")
        return body["metadata"]["uid"], body["spec"]["template"], apps.get("ConfigMap", "shop")["data"]

    before = running()
    cluster.create("Secret", "shop-values", stringData={"values.yaml": "{a: 1, b: beneath}"})
    world.component("shop")
    world.release(
        "shop",
        "shop",
        targetNamespace=apps.namespace,
        helm={"releaseName": "their.name", "takeOwnership": True, "driftDetection": True},
        valuesFrom=[{"kind": "Secret", "name": "shop-values"}],
        values={"b": 2},
    )
    assert reported(world, "shop", "WorkloadNotReady")["chartVersion"] == "0.1.0"
    assert (running(), cluster.get("HelmRelease", "shop")["status"]["history"][0]["version"]) == (before, 2)

    # The cluster hears of keepOnDelete only after the Release has gone.
    hub.stop_flux(gently=False)
    delivery = world.delivery("agent", "shop")
    world.api.patch("Release", "shop", {"spec": {"helm": {"keepOnDelete": True}}})
    world.api.delete("Release", "shop")
    world.api.delete("Profile", "shop")
    world.delivery("agent")
    hub.start_flux()
    eventually(lambda: not {"shop", "shop.wrapper"} & set(cluster.names("HelmRelease")), scenarios.PATIENCE)
    eventually(lambda: world.tags(delivery["releases"][1]["repository"]) == [])
    assert running() == before
    hub.target.helm(*by_hand)
    assert running() == before


def test_a_chart_from_a_helm_repository_is_installed_after_what_it_depends_on(world, cluster, tmp_path):
    scenarios.join(world, cluster)
    add_release(world, tmp_path, "base", claim("base"), helm={"timeout": "1h"}, everywhere=False)
    push_chart(world, tmp_path, "classic", config_map("classic", runs="{{ .Chart.Version }}"), version="2.1.0")
    run("helm", "repo", "index", tmp_path, env=world.env)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as port:
        chart = {"repository": f"http://127.0.0.1:{port}/", "chart": "classic", "tag": "2.1.0"}
        spec = {"componentRef": {"name": "classic"}, "tag": "2.1.0", "entrypoint": {"resourceName": "chart"}}
        create = partial(world.api.create, "ComponentVersion", "classic")
        refused(422, "needs chart", create, spec=spec | {"resources": {"chart": chart | {"chart": None}}})
        create(spec=spec | {"resources": {"chart": chart}})
        world.release("classic", "classic", dependsOn=["base"])
        world.api.wait("Release", "classic", "DependencyNotFound", "Healthy")
        world.api.create("Profile", "base", spec={"releaseRef": {"name": "base"}, "targetSelector": {}})
        eventually(lambda: uid(cluster, "PersistentVolumeClaim", "base"), scenarios.PATIENCE)
        reported(world, "classic", "DependencyNotReady")
        assert not cluster.exists("ConfigMap", "classic")
        cluster.patch("PersistentVolumeClaim", "base", {"status": {"phase": "Bound"}}, "status")
        world.api.wait("Release", "classic", "Healthy", "Healthy", scenarios.PATIENCE)
    assert cluster.get("ConfigMap", "classic")["data"] == {"runs": "2.1.0"}
    eventually(lambda: world.status()["delivery"]["releases"][2]["chartVersion"] == "2.1.0")

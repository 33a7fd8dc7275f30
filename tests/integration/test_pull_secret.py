"""A Registry delivers a new pull login, through a real registry that checks logins, to the real agent."""

import base64
import json

import yaml

from tests.rig import scenarios
from tests.rig.api import decoded, eventually, refused
from tests.rig.installs import hurry
from tests.rig.registries import PASSWORD, USER, private_registry
from tests.rig.world import charts_of, run

DELIVERED = "PullSecretDelivered"
CONFIG = ".dockerconfigjson"


def auth(user):
    return base64.b64encode(f"{user}:password of {user}".encode()).decode()


def offer(world, user):
    world.api.create("Secret", user, stringData={"username": user, "password": f"password of {user}"})
    world.api.patch("Registry", "deploy", {"spec": {"targetPullSecretRef": {"name": user}}})


def pending(world):
    hurry(world.api, "Registry", "deploy")
    world.api.condition("Registry", "deploy", DELIVERED)
    entries = world.api.get("Registry", "deploy")["status"]["pullSecret"]["pending"]
    return {entry["target"].partition("/")[2]: entry["message"] for entry in entries}


def test_a_cluster_takes_up_a_new_login_only_after_pulling_with_it(hub, world, cluster, tmp_path):
    def logins():
        config = json.loads(decoded(cluster.get("Secret", "regcred"))[CONFIG])
        return {address: entry["auth"] for address, entry in config["auths"].items()}

    def accept(user):
        run("htpasswd", "-iB", tmp_path / "htpasswd", user, stdin=f"password of {user}")

    with private_registry(tmp_path, "basic") as (host, ca):
        accept("first")
        world.api.create(
            "Secret", "push", stringData={"username": USER, "password": PASSWORD, "ca.crt": ca.read_text()}
        )
        registry = {"hostname": host, "plainHTTP": False, "solarSecretRef": {"name": "push"}}
        registry |= {"caSecretRef": {"name": "push"}, "targetPullSecretName": "regcred", "targetCASecretName": "regca"}
        first = {host: auth("first"), "other.example.com": auth("other")}
        config = json.dumps({"auths": {address: {"auth": value} for address, value in first.items()}})
        secrets = {
            "regcred": {"type": "kubernetes.io/dockerconfigjson", "stringData": {CONFIG: config}},
            "regca": {"stringData": {"ca.crt": ca.read_text()}},
        }
        scenarios.join(world, cluster, registry=registry, secrets=secrets)
        world.target("offline", delivered=True)

        offer(world, "mistyped")
        eventually(lambda: "UNAUTHORIZED" in pending(world)["edge"].upper(), scenarios.PATIENCE)
        assert logins() == first

        accept("second")
        offer(world, "second")
        eventually(lambda: list(pending(world)) == ["offline"], scenarios.PATIENCE)
        assert (
            f"({world.namespace}/offline)"
            in world.api.wait("Registry", "deploy", "AwaitingAgent", DELIVERED)["message"]
        )
        assert logins() == first | {host: auth("second")}
        world.api.delete("Target", "offline")

        run("htpasswd", "-D", tmp_path / "htpasswd", "first")
        scenarios.apply_join(world, "--sealed")
        scenarios.reports_with(world, world.token(serial=2))
        accept("third")
        offer(world, "third")
        eventually(lambda: pending(world) == {}, scenarios.PATIENCE)
        world.api.wait("Registry", "deploy", "Delivered", DELIVERED)
        assert logins() == first | {host: auth("third")}

    shown = world.kubectl("get", "legation,events,configmaps", "--all-namespaces", "--output=json").stdout
    assert not any(text in shown for text in ("password of", auth("second"), auth("third")))


def test_the_login_is_encrypted_or_sealed_and_kept_from_a_revoked_target(hub, world):
    def offered(name, after=None):
        delivery = world.delivery("agent", name=name, after=after)
        secrets = (body for body in world.pull(delivery["repository"], delivery["version"]) if body["kind"] == "Secret")
        return delivery, json.dumps(list(map(decoded, secrets)))

    world.with_agent(targetPullSecretName="regcred")
    offer(world, "puller")
    world.target("plain", delivered=True)
    world.target("sealed", delivered=True, credentialRecipient="09" + "00" * 31)
    (plain, clear), (sealed, closed) = offered("plain"), offered("sealed")
    assert auth("puller") in clear
    stranger = ["helm", "template", "x", plain["repository"], f"--version={plain['version']}", "--plain-http"]
    kinds = {
        body["kind"] for body in yaml.safe_load_all(run(*stranger, env=world.env).stdout) if body and "kind" in body
    }
    assert "HelmRelease" in kinds and "Secret" not in kinds
    assert '"sealed"' in closed and auth("puller") not in closed

    sources = [body for body in world.pull(plain["repository"], plain["version"]) if body["kind"] == "OCIRepository"]
    tried = {body["spec"]["url"] for body in sources if body["metadata"]["name"].startswith("legation.pull-")}
    assert tried == {plain["repository"], plain["releases"][0]["repository"], f"oci://{world.registry}/charts/agent"}

    world.revoke("plain")
    assert offered("plain", plain)[1] == "[]"
    eventually(lambda: "revoked" in pending(world)["plain"])
    with hub.operator_down():
        pass
    hub.wait_until_idle()
    assert charts_of(world.delivery("agent", name="sealed")) == charts_of(sealed)

    world.api.delete("Secret", "puller")
    hurry(world.api, "Registry", "deploy")
    world.api.wait("Registry", "deploy", "SecretNotFound", DELIVERED)
    assert offered("sealed", sealed)[1] == "[]"


def test_naming_the_login_needs_get_on_it_and_a_secret_to_put_it_in(world):
    world.add_registry(targetPullSecretName="regcred")
    editor = world.user("editor", ("get patch", "registries"))
    named = {"targetPullSecretRef": {"name": "pull"}}
    refused(403, "targetPullSecretRef names Secret", editor.patch, "Registry", "deploy", {"spec": named})
    for more, words in (
        ({"targetPullSecretName": None}, "needs targetPullSecretName"),
        ({"solarSecretRef": {"name": "pull"}}, "every cluster could push"),
    ):
        refused(422, words, world.api.patch, "Registry", "deploy", {"spec": named | more})

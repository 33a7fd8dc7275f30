"""What the operator's watches survive: a stall at a handover, and any object that etcd accepts."""

import asyncio
import contextlib
import json
import ssl

from legation.credentials.identity import TOKEN_SECRETS
from legation.sandbox.ports import free_port
from tests.rig.api import GROUP, eventually
from tests.rig.chaos.wires import HttpWire, Loop, Tap
from tests.rig.hub import metrics
from tests.rig.world import CREDENTIAL

OURS = {"app.kubernetes.io/managed-by": "legation"}


@contextlib.contextmanager
def standby(hub):
    """A second replica, whose watches go through a relay that can freeze them."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(hub.hub.files / "tls.crt", hub.hub.files / "tls.key")
    tap, requests = Tap(), []
    tap.listeners.append(lambda call: requests.append(call.path))
    wire = HttpWire(tap, "hub", hub.hub.url, tls=tls, upstream_tls=ssl.create_default_context(cafile=hub.hub.ca))
    ports = {port: free_port() for port in ("webhook", "gateway", "http")}
    command, env = asyncio.run(hub.prepare_operator("operator-standby", ports))
    with contextlib.closing(Loop()) as loop:
        loop.run(wire.open())
        env["KUBERNETES_SERVICE_PORT"] = str(wire.port)
        hub.processes.start("operator-standby", command, env, cwd=hub.pods / "operator-standby")
        try:
            # Its second list follows Kopf's, and would find the changes before the handover does.
            eventually(lambda: sum(path.endswith("/targets?limit=200") for path in requests) > 1)
            yield wire, ports["http"], requests
        finally:
            hub.processes.stop("operator-standby")
            loop.run(wire.close())


def test_a_new_leader_whose_watch_has_stalled_sees_what_it_missed_and_replaces_the_watch(hub, world):
    def on_targets():
        return [path for path in list(wire.watches) if "/targets?" in path]

    tokens = {name: world.target(name) for name in ("rotated", "missed", "later")}
    with standby(hub) as (wire, port, requests):
        wire.watches.update(dict.fromkeys(eventually(on_targets), True))
        # Kopf has begun to watch without going through the fleet, for which a revocation would have to wait.
        assert [path.partition("?")[2] for path in requests if "/targets?" in path].count("limit=1") == 1
        assert not any("/targets?" in path and "continue=" in path for path in requests)
        world.api.annotate("Target", "rotated", "rotate-agent-credential", "once")
        world.token("rotated", 2)
        hub.processes.find("operator").suspend()
        world.revoke("missed")
        hub.processes.find("operator").kill()
        hub.system.patch("Lease", "solar", {"spec": {"holderIdentity": None}})
        try:
            eventually(lambda: world.answer_to(tokens["missed"], "missed") in (401, 403))
            eventually(lambda: "on targets has stalled" in hub.processes.log("operator-standby").read_text())
            world.revoke("later")
            eventually(lambda: world.answer_to(tokens["later"], "later") in (401, 403))
            assert (metrics(port)["legation_leader",], world.serials("rotated")) == (1, [1, 2])
        finally:
            hub.start_operator()


def test_no_object_that_the_api_server_stores_ends_a_watch(hub, world):
    token, operator = world.target(), hub.processes.find("operator")
    # Six times its size as JSON, in a kind that the operator watches directly.
    world.api.create("ServiceAccount", "large", {"labels": OURS}, secrets=[{"name": "a", "kind": "<" * (900 << 10)}])
    # Deeper than Python's JSON parser goes, in a kind that Kopf watches.
    fields = '{"f:a":' * 2000 + "{}" + "}" * 2000
    entry = {"manager": "deep", "operation": "Update", "apiVersion": f"{GROUP}/v1alpha1", "fieldsType": "FieldsV1"}
    patch = json.dumps({"metadata": {"managedFields": [entry | {"fieldsV1": "DEEP"}]}}).replace('"DEEP"', fields)
    world.kubectl("patch", "targetreport", "edge", "--type=merge", f"--patch={patch}")
    assert fields in world.kubectl("get", "--raw", world.api.path("TargetReport", "edge")).stdout
    try:
        world.revoke()
        eventually(lambda: world.answer_to(token) in (401, 403))
        world.api.wait("Target", "edge", "Revoked", CREDENTIAL)
        assert hub.processes.find("operator") == operator
        assert "Kopf's watches have ended" not in hub.processes.log("operator").read_text()[-2000:]
        with hub.operator_down():
            pass  # both are listed now
        world.target("after")
    finally:
        world.kubectl("delete", "serviceaccount/large", "targetreport/edge")


def test_a_target_whose_spec_cannot_be_read_says_so_and_can_still_be_revoked(spare_hub):
    """As after a newer version's CRD has let in a value that this version does not know."""
    hub, world = spare_hub, spare_hub.world()
    tokens = {name: world.target(name) for name in ("running", "restarted")}
    hub.api.delete("ValidatingWebhookConfiguration", "solar")
    crd = hub.api.get("CustomResourceDefinition", f"targets.{GROUP}")
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"]["properties"]["credentialDelivery"]["enum"].append("Newer")
    hub.api.replace(crd)
    for name in tokens:
        eventually(lambda name=name: world.api.patch("Target", name, {"spec": {"credentialDelivery": "Newer"}}))
        world.api.wait("Target", name, "SpecUnreadable")
        assert world.answer_to(tokens[name], name) == 200

    world.revoke("running")
    eventually(lambda: world.answer_to(tokens["running"], "running") in (401, 403))
    hub.stop("operator")
    hub.processes.start(
        "operator", *asyncio.run(hub.prepare_operator("operator", hub.ports)), cwd=hub.pods / "operator"
    )
    eventually(lambda: hub.processes.log("operator").read_text().count("Leading as") == 2)
    assert world.answer_to(tokens["restarted"], "restarted") == 200
    world.revoke("restarted")
    eventually(lambda: world.answer_to(tokens["restarted"], "restarted") in (401, 403))
    world.api.wait("Target", "restarted", "Revoked", CREDENTIAL)
    world.api.annotate("Target", "restarted", "agent-credential", None)
    hub.wait_until_idle()
    assert "is lifted" not in world.api.condition("Target", "restarted", CREDENTIAL)["message"]  # nothing is minted


def test_the_cache_of_tokens_leaves_out_the_secrets_that_may_be_large(world):
    world.target()
    for component in ("run-content", "revision-record", "rollout-record"):
        world.api.create("Secret", component, {"labels": OURS | {"app.kubernetes.io/component": component}})
    assert world.api.names("Secret", labelSelector=TOKEN_SECRETS) == ["solar-agent-edge-1"]

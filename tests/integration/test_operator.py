"""The operator as a process: its settings, its replicas, and what it does after a fault."""

import base64
import itertools
import json
from datetime import timedelta

import pytest
import yaml

from legation import pki
from legation.api import times
from legation.errors import Failure
from legation.sandbox.cluster import answers
from legation.sandbox.pod import LEGATION
from tests.rig.api import Refused, decoded, eventually
from tests.rig.hub import metrics
from tests.rig.world import ANNOTATED, CREDENTIAL, claims

TLS = "solar-webhook-tls"


def is_guarded(world):
    with pytest.raises(Refused) as refusal:
        world.api.as_user("developer").create(
            "Release", "theft", ANNOTATED, spec={"componentVersionRef": {"name": "a"}}
        )
    return "inject-target-credential" in str(refusal.value) or "failed calling webhook" in str(refusal.value)


def bundles(hub):
    return {
        hook["clientConfig"].get("caBundle")
        for hook in hub.api.get("ValidatingWebhookConfiguration", "solar")["webhooks"]
    }


def test_with_an_empty_url_nothing_is_made_or_deleted_and_revocation_works(hub, world):
    def identities():
        kinds = ("Secret", "ServiceAccount", "Role", "RoleBinding", "TargetReport")
        return {(kind, body["metadata"]["uid"]) for kind in kinds for body in world.api.list(kind)}

    world.with_agent()
    tokens = {name: world.target(name, delivered=True) for name in ("edge", "leaked")}
    charts = {name: world.delivery("agent", name=name) for name in tokens}
    before = identities()
    with hub.configured("--set=controller.agent.apiserverURL="):
        world.api.create("Target", "new", spec={"renderRegistryRef": {"name": "deploy"}})
        world.api.annotate("Target", "edge", "rotate-agent-credential", "now")
        assert "not renewed" in world.api.wait("Target", "edge", "Disabled", CREDENTIAL)["message"]
        assert world.delivered_token(world.delivery("agent", name="new")) is None
        world.api.wait("Target", "new", "Reconciled")
        assert "kind: Secret\nmetadata" not in world.legation("target", "join", "new", "-n", world.namespace).stdout
        hub.wait_until_idle()
        assert (identities(), world.status()["delivery"]) == (before, charts["edge"])
        assert world.answer_to(tokens["edge"]) == 200
        shown = json.loads(world.legation("status", "-n", world.namespace, "--output=json", check=False).stdout)[
            "trouble"
        ]
        assert [row["name"] for row in shown if row["reason"] == "Disabled"] == ["edge", "leaked"]

        world.revoke("leaked")
        world.api.wait("Target", "leaked", "Revoked", CREDENTIAL)
        assert (world.answer_to(tokens["leaked"], "leaked") in (401, 403), world.serials("leaked")) == (True, [])
        assert world.delivered_token(world.delivery("agent", name="leaked", after=charts["leaked"])) is None
        world.api.create("TargetReport", "new", spec={"lastReportTime": times.stamp(times.now())})
        world.api.wait("Target", "new", "Reporting", "AgentConnected")
    world.token(serial=2)
    assert world.answer_to(tokens["edge"]) == 200


def test_another_url_ca_and_lifetime(hub, world):
    token = world.target()
    authority = pki.new_authority("public", now=times.now(), lifetime=timedelta(days=1))
    text = "# our CA\r\n" + (authority.key + authority.certificate).decode().replace("\n", "\r\n")
    hub.system.create("ConfigMap", world.namespace, data={"ca.pem": text})
    controller = {
        "agent": {"apiserverURL": "https://hub.example.com", "apiserverCAFile": "/etc/hub/ca.pem", "tokenTTL": "10m"},
        "extraVolumes": [{"name": "ca", "configMap": {"name": world.namespace}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/etc/hub"}],
    }
    (values := hub.directory / "values.json").write_text(json.dumps({"controller": controller}))
    with hub.configured(f"--values={values}", "--set=controller.agent.apiserverURL=https://hub.example.com"):
        eventually(lambda: "hub.example.com" in decoded(world.secret())["kubeconfig"])
        cluster = yaml.safe_load(decoded(world.secret())["kubeconfig"])["clusters"][0]["cluster"]
        assert decoded({"data": {"ca": cluster["certificate-authority-data"]}})["ca"] == authority.certificate.decode()
        assert world.token() == token
        short = claims(world.rotate(2))
        assert short["exp"] - short["iat"] == 600


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("controller.agent.tokenTTL=9m59s", "at least 10m"),
        ("controller.agent.tokenTTL=30d", "tokenTTL"),
        ("controller.agent.apiserverCAFile=/missing", "cannot read /missing"),
        ("controller.agent.apiserverURL=http://hub", "apiserverURL"),
        ("controller.agent.tokenTtl=1h", "tokenTtl"),
    ],
)
def test_a_bad_value_is_refused_at_install_or_start_up(hub, value, words):
    try:
        with pytest.raises(Failure, match=words):
            hub.upgrade(f"--set={value}")
            hub.start_operator("operator-refused")
    finally:
        hub.upgrade()


def test_on_hold_nothing_is_minted_or_pushed_but_revocation_works(hub, world):
    world.with_agent()
    token = world.target(delivered=True)
    before = world.delivery("agent")
    with hub.configured("--set=hold=true"):
        world.api.create("Target", "new", spec={"renderRegistryRef": {"name": "deploy"}})
        world.api.annotate("Target", "edge", "rotate-agent-credential", "now")
        world.api.wait("Target", "new", "Held")
        hub.wait_until_idle()
        assert world.api.names("Secret") == ["solar-agent-edge-1", "solar-agent-edge-key"]
        world.revoke()
        eventually(lambda: world.answer_to(token) in (401, 403) and not world.serials())
        hub.wait_until_idle()
        assert world.tags(before["repository"]) == [before["version"]]
    world.delivery("agent", name="new")


def test_a_settled_fleet_makes_no_writes_and_failing_targets_back_off(hub, world):
    world.with_agent()
    for number in range(3):
        world.api.create("ServiceAccount", f"solar-agent-failing-{number}")
        world.api.create("Target", f"failing-{number}")
    for number in range(20):
        world.api.create("Target", f"healthy-{number}", spec={"renderRegistryRef": {"name": "deploy"}})
    for number in range(20):
        world.delivery("agent", name=f"healthy-{number}")
    hub.wait_until_idle()
    before, errors = hub.writes(world.namespace), hub.metrics()["legation_reconciles_total", "credentials", "error"]
    eventually(lambda: hub.metrics()["legation_reconciles_total", "credentials", "error"] >= errors + 3)
    assert hub.writes(world.namespace) == before
    with hub.operator_down(gently=False):
        pass
    hub.wait_until_idle()
    assert {name for _, _, name in hub.writes(world.namespace)[len(before) :]} <= {
        f"solar-agent-failing-{n}" for n in range(3)
    }


def test_what_happens_while_the_watches_are_broken_is_acted_on(spare_hub):
    hub, world = spare_hub, spare_hub.world()
    world.with_agent()
    token = world.target()
    world.target("doomed", delivered=True)
    charts = world.delivery("agent", name="doomed")
    operator = hub.processes.find("operator")
    operator.suspend()
    try:
        hub.restart_apiserver()
        world.revoke()
        world.api.delete("Target", "doomed")
        hub.restart_apiserver()  # its watch cache starts empty, so the operator gets 410 and no event
    finally:
        operator.resume()
    eventually(lambda: world.answer_to(token) in (401, 403))
    eventually(lambda: world.tags(charts["repository"]) == [])
    assert hub.processes.find("operator") == operator


_HASTY = """
from legation.cli.main import main
from legation.kube import informer, lease, manager
manager._SILENT_WATCH_SECONDS, informer.WATCH_SECONDS, lease._DEADLINE = 7, 1, 5
main()
"""


def test_an_outage_of_the_api_server_is_no_cause_for_a_restart_but_a_watch_that_alone_fails_is(spare_hub):
    def probes():
        return [answers(f"http://127.0.0.1:{hub.ports['http']}/{path}") for path in ("healthz", "readyz")]

    hub = spare_hub
    process = hub.processes.find("operator")
    (python, *_), env, cwd = process.cmdline(), process.environ(), process.cwd()
    command = [python, "-P", "-c", _HASTY, *process.cmdline()[len(LEGATION) :]]
    hub.stop("operator")
    hub.processes.start("operator", command, env, cwd=cwd)
    eventually(lambda: probes() == [True, True])

    hub.processes.stop("hub-apiserver", gently=False)
    eventually(lambda: probes() == [True, False])
    hub.restart_apiserver()
    eventually(lambda: probes() == [True, True])

    role = hub.api.get("ClusterRole", "solar-operator")
    role["rules"][0]["verbs"].remove("watch")
    role["rules"][0]["verbs"].remove("list")
    hub.api.replace(role)
    eventually(lambda: probes() == [False, False])


def test_two_replicas_share_one_ca_and_one_lease_through_upgrades_and_failures(spare_hub):
    hub, world = spare_hub, spare_hub.world()
    world.user("developer", ("create", "releases"))
    hub.stop("operator")
    hub.system.delete("Secret", TLS)
    assert is_guarded(world)
    second = hub.start_operator("operator-2")["http"]
    hub.start_operator()
    secret = hub.system.get("Secret", TLS)
    assert bundles(hub) == {secret["data"]["ca.crt"]}
    assert [metrics(second)["legation_leader",], hub.metrics()["legation_leader",]] == [1, 0]
    assert is_guarded(world)
    hub.upgrade("--set=controller.logLevel=debug", whole=True)
    assert (bundles(hub), hub.system.get("Secret", TLS)) == ({secret["data"]["ca.crt"]}, secret)

    world.target()
    hub.processes.stop("operator-2", gently=False)
    world.rotate(2)
    assert hub.system.get("Lease", "solar")["spec"]["holderIdentity"] == "solar-operator"
    third = hub.start_operator("operator-3")["http"]
    hub.stop("operator")
    world.rotate(3)
    assert (metrics(third)["legation_leader",], world.serials()) == (1, [1, 2, 3])


def test_the_api_server_keeps_no_connection_to_one_replica_for_long(hub, world):
    def connections():
        world.add_registry(f"busy-{next(numbers)}")
        found = hub.processes.find("operator").net_connections()
        return {one.raddr for one in found if one.laddr.port == hub.ports["webhook"] and one.status == "ESTABLISHED"}

    numbers = itertools.count()
    first = eventually(connections)
    eventually(lambda: not first <= connections())


@pytest.mark.parametrize("damage", ["delete", "tls.key", "bundle"])
def test_the_webhooks_certificate_is_repaired(hub, world, damage):
    before = hub.system.get("Secret", TLS)["data"]
    if damage == "delete":
        hub.system.delete("Secret", TLS)
    elif damage == "tls.key":
        hub.system.patch("Secret", TLS, {"stringData": {"tls.key": pki.new_key().decode()}})
    else:
        patch = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
        hub.api.call(
            "PATCH", hub.api.path("ValidatingWebhookConfiguration", "solar"), patch, "application/json-patch+json"
        )
    eventually(lambda: (hub.system.get("Secret", TLS)["data"]["tls.crt"] == before["tls.crt"]) == (damage == "bundle"))
    eventually(lambda: bundles(hub) == {hub.system.get("Secret", TLS)["data"]["ca.crt"]})
    hub.start_operator()
    eventually(world.component)
    assert (hub.system.get("Secret", TLS)["data"]["ca.key"] == before["ca.key"]) == (damage != "delete")


@pytest.mark.parametrize("replica", ["new", "from before the upgrade"])
def test_a_certificate_that_somebody_else_manages_is_served_and_renewed_but_never_written(hub, world, replica):
    kinds = "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"

    def inject_from(certificate):
        annotations = {"cert-manager.io/inject-ca-from": certificate}
        for kind in kinds:
            hub.api.patch(kind, "solar", {"metadata": {"annotations": annotations}})

    def issue():
        """What cert-manager and its CA injector do."""
        validity = {"now": times.now(), "lifetime": timedelta(days=1)}
        authority = pki.new_authority("theirs", **validity)
        pair = pki.issue(authority, "webhook", hosts=["127.0.0.1"], **validity)
        data = {"tls.crt": pair.certificate.decode(), "tls.key": pair.key.decode()}
        hub.system.apply("Secret", TLS, "cert-manager", stringData=data)
        for configuration in (hub.api.get(kind, "solar") for kind in kinds):
            for hook in configuration["webhooks"]:
                hook["clientConfig"]["caBundle"] = base64.b64encode(authority.certificate).decode()
            hub.api.replace(configuration)
        return data

    process = hub.processes.find("operator")
    command, env = process.cmdline(), process.environ()
    hub.stop("operator")
    hub.system.delete("Secret", TLS)
    try:
        inject_from(None if replica == "new" else "legation-system/solar-webhook")
        hub.processes.start("operator", [*command, *["--no-own-certificate"] * (replica == "new")], env)
        for name in ("first", "renewed"):
            data = issue()
            eventually(lambda name=name: world.component(name))
            assert decoded(hub.system.get("Secret", TLS)) == data
    finally:
        with hub.operator_down():
            inject_from(None)
            hub.system.delete("Secret", TLS)

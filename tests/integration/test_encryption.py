"""A pull from the registry yields no token."""

import base64
import json

import pytest
import yaml

from legation.sandbox.kubelet import process_name
from tests.rig import scenarios
from tests.rig.api import GROUP, decoded, eventually, refused
from tests.rig.pulling import ever_pushed, tokens_in
from tests.rig.registries import Gate, serving
from tests.rig.world import charts_of, ready_on, run

KEY = "solar-agent-edge-key"
APPLIED = "DeliveryKeyApplied"


@pytest.fixture
def gate(hub):
    with serving(found := Gate(hub.ports["registry"])) as port:
        found.hostname = f"127.0.0.1:{port}"
        yield found


def join(world, *flags, **options):
    return world.legation("target", "join", "edge", f"--namespace={world.namespace}", *flags, **options)


def key_of(world):
    return decoded(world.api.get("Secret", KEY))["key"]


def trouble(world):
    shown = json.loads(world.legation("status", f"--namespace={world.namespace}", "--output=json", check=False).stdout)
    return {row["reason"]: row["message"] for row in shown["trouble"] if row["kind"] == "Target"}


def test_no_chart_of_a_credentials_whole_life_holds_a_token_or_the_key(hub, world, cluster, gate):
    first = scenarios.join(world, cluster, registry={"hostname": gate.hostname})
    agent = process_name(f"{world.namespace}-agent", "agent")
    process, old_key = hub.processes.find(agent), key_of(world)
    scenarios.rotate_revoke_and_reinstate(world, first)
    assert (key_of(world), trouble(world)) == (old_key, {})

    # The hub has the new key before the cluster does. The token in use lasts, and the hub says what to do.
    third = world.token()
    join(world, "--replace-key", "--no-key")
    fourth = world.token(serial=4)
    assert "legation target join edge" in eventually(lambda: trouble(world)["KeyNotApplied"])
    eventually(lambda: "is not the one" in json.dumps(world.api.get("TargetReport", "edge")), scenarios.PATIENCE)
    assert (world.serials(), world.answer_to(third)) == ([3, 4], 200)
    scenarios.apply_join(world, "--key-only")
    scenarios.reports_with(world, fourth)
    eventually(lambda: world.serials() == [4] and not trouble(world))

    assert hub.processes.find(agent) == process is not None
    log = hub.processes.log(agent).read_text()
    assert "Running standalone" in log and "eyJ" not in log
    pushed = ever_pushed(gate, world)
    assert b'"kind": "HelmRelease"' in pushed and tokens_in(pushed) == set()
    shown = json.dumps(cluster.list("HelmRelease")) + world.kubectl("get", "legation,events", "-o=json").stdout
    assert "eyJ" not in shown
    for key in (old_key, key_of(world)):
        assert key not in shown and key.encode() not in pushed and base64.b64decode(key) not in pushed


def test_one_clusters_key_opens_no_other_chart_and_sealing_publishes_no_clear_token_first(world, gate):
    world.with_agent(hostname=gate.hostname)
    token = world.target(delivered=True)
    world.target("other", delivered=True)
    delivery = world.delivery("agent")
    assert world.delivered_token(delivery) == token
    (wrapper,) = world.delivery("agent", name="other")["releases"]
    template = ["helm", "template", "x", wrapper["repository"], f"--version={wrapper['revision']}", "--plain-http"]
    for flags, words in (([], "is missing"), ([f"--set-literal=deliveryKey={key_of(world)}"], "is not the one")):
        done = run(*template, *flags, env=world.env, check=False)
        assert (done.returncode, words in done.stderr, "join --key-only" in done.stderr) == (1, True, True)

    assert "legation.delivery-key" not in [body["metadata"]["name"] for body in printed(world, "--sealed")]
    world.token(serial=2)
    world.delivery("agent", after=delivery)
    assert tokens_in(ever_pushed(gate, world)) == set()
    assert "goes with --sealed" in join(world, "--replace-key", check=False).stderr


def printed(world, *flags):
    return list(yaml.safe_load_all(join(world, *flags).stdout))


def test_join_prints_the_same_key_after_the_runbooks_clean_ups_and_can_print_it_apart(hub, world, tmp_path):
    world.with_agent()
    world.api.create("Target", "edge", spec={"renderRegistryRef": {"name": "deploy"}})
    whole = printed(world)  # with no wait for the operator
    (secret,), rest = printed(world, "--key-only"), printed(world, "--no-key")
    assert whole == [secret, *rest] and "Secret" not in [body["kind"] for body in rest]
    assert json.loads(decoded(secret)["values.yaml"]) == {"deliveryKey": key_of(world)}

    world.revoke()
    world.kubectl("delete", "rolebindings,secrets", f"--selector={GROUP}/target=edge")
    before = world.delivery("agent")
    world.api.delete("Target", "edge")
    eventually(lambda: not world.tags(before["repository"]))
    world.api.create("Target", "edge", spec={"renderRegistryRef": {"name": "deploy"}})
    assert printed(world) == whole

    world.user("viewer", ("get", "targets registries"))
    as_viewer = f"--kubeconfig={world.kubeconfig_of('viewer', tmp_path)}"
    denied = eventually(lambda: "--no-key" in (done := join(world, as_viewer, check=False)).stderr and done)
    assert (denied.returncode, denied.stdout, KEY in denied.stderr) == (1, "", True)
    assert printed(world, as_viewer, "--no-key") == rest
    assert "printed only once" in join(world, "--sealed", "--no-key", check=False).stderr


def test_a_damaged_key_is_named_and_no_token_is_pushed_without_it(world, gate):
    world.with_agent(hostname=gate.hostname)
    world.target(delivered=True)
    before = world.delivery("agent")
    world.api.patch("Secret", KEY, {"stringData": {"key": "short"}})
    token = world.rotate(2)
    assert "--replace-key" in world.api.wait("Target", "edge", "DeliveryKeyInvalid")["message"]
    assert (world.status()["delivery"], world.answer_to(token)) == (before, 200)
    join(world, "--replace-key")
    token = world.token(serial=3)
    eventually(lambda: world.delivered_token(world.delivery("agent")) == token)
    assert tokens_in(ever_pushed(gate, world)) == set()


def test_a_token_is_replaced_after_the_first_release_has_led_and_the_clear_form_is_not_inherited(hub, world):
    world.with_agent()
    world.target(delivered=True)
    world.target("again", delivered=True, credentialDelivery="Clear")
    forms = [world.delivery("agent", name=name)["credentialForm"] for name in ("edge", "again")]
    assert forms == ["Encrypted", "Clear"]
    with hub.operator_down():
        world.api.patch("Target", "edge", {"status": {"delivery": {"credentialForm": None}}}, "status")  # as it would
        world.api.delete("Target", "again")
        world.api.create("Target", "again", spec={"renderRegistryRef": {"name": "deploy"}})
    world.token(serial=2)
    assert eventually(lambda: world.status("again")["delivery"])["credentialForm"] == "Encrypted"
    hub.wait_until_idle()
    assert world.serials() == [1, 2]


def test_the_clear_form_is_asked_for_by_name_and_left_once_the_agent_reports_the_key(world, gate):
    def set_form(api, form):
        api.patch("Target", "edge", {"spec": {"credentialDelivery": form}})

    world.with_agent(hostname=gate.hostname)
    token = world.target(delivered=True)
    before = world.delivery("agent")
    refused(403, "needs `get` on Secret", set_form, world.user("editor", ("get patch", "targets")), "Clear")
    set_form(world.api, "Clear")
    clear = world.delivery("agent", after=before)
    assert tokens_in(ever_pushed(gate, world)) == {token}
    assert "Secret" not in [body["kind"] for body in printed(world)] and not trouble(world)

    set_form(world.api, None)
    world.report(token, releases=ready_on(clear), deliveryKeyFingerprints=["0" * 64])
    assert "can read its token" in world.api.wait("Target", "edge", "KeyNotApplied", APPLIED)["message"]
    assert (charts_of(world.delivery("agent")), world.serials(), world.api.condition("Target", "edge")["status"]) == (
        charts_of(clear),
        [1],
        "True",
    )
    seen = [world.wrapper(clear)["HelmRelease"]["metadata"]["annotations"][f"{GROUP}/delivery-key-fingerprint"]]
    world.report(token, releases=ready_on(clear), deliveryKeyFingerprints=seen)
    new = world.token(serial=2)
    after = eventually(lambda: world.delivered_token(found := world.delivery("agent")) == new and found)
    assert (world.serials(), tokens_in(ever_pushed(gate, world))) == ([1, 2], {token})
    world.report(new, releases=ready_on(after), deliveryKeyFingerprints=seen)
    eventually(lambda: world.serials() == [2] and not trouble(world))

    world.report(new, deliveryKeyFingerprints=[])  # whoever holds the token cannot talk the hub back
    assert "no new token reaches it" in world.api.wait("Target", "edge", "KeyNotApplied", APPLIED)["message"]
    assert tokens_in(ever_pushed(gate, world)) == {token}

import pytest

from tests.rig.api import GROUP, Refused, annotations, eventually
from tests.rig.registries import Gate, serving
from tests.rig.world import CREDENTIAL

NAME = "solar-agent-edge"
REVOKED = {"annotations": {f"{GROUP}/agent-credential": "revoked"}}


def never_works_until_there_is_a_new_token(world, old, serial=None):
    """Keeps using `old`, which also keeps it in the API server's cache for as long as can be."""
    eventually(lambda: all(world.answer_to(token) in (401, 403) for token in old))
    answers = set()

    def issued():
        answers.update(world.answer_to(token) for token in old)
        status = world.status()
        return (
            status["agentCredential"]["secretName"] == f"{NAME}-{serial}"
            and status["conditions"][0]["status"] == "True"
        )

    eventually(issued)
    assert answers <= {401, 403}
    assert [world.answer_to(token) for token in (*old, world.token())] == [401] * len(old) + [200]


def test_revocation_kills_every_token_and_lifting_it_revives_none(world):
    world.with_agent()
    world.component("app")
    world.release("app")
    tokens = [world.target(delivered=True), world.rotate(2), world.kubectl("create", "token", NAME).stdout.strip()]
    before = world.delivery("agent", "app")
    uids = [world.api.get(kind, NAME)["metadata"]["uid"] for kind in ("ServiceAccount", "Role", "RoleBinding")]
    world.api.patch("Secret", f"{NAME}-1", {"metadata": {"finalizers": ["example.com/hold"]}})
    assert [world.answer_to(token) for token in tokens] == [200] * 3

    world.revoke()
    world.api.wait("Target", "edge", "Revoked", CREDENTIAL)
    assert {world.answer_to(token) for token in tokens} == {403}
    assert world.serials() == []
    assert "agentCredential" not in world.status()
    assert not world.api.get("Role", NAME)["rules"]
    assert uids == [world.api.get(kind, NAME)["metadata"]["uid"] for kind in ("ServiceAccount", "Role", "RoleBinding")]
    after = world.delivery("agent", "app", after=before)
    assert world.delivered_token(after) is None
    assert "valuesFrom" not in world.wrapper(after)["HelmRelease"]["spec"]
    assert after["releases"][1] == before["releases"][1]
    assert "is revoked" in world.legation("target", "kubeconfig", "edge", "-n", world.namespace, check=False).stderr

    world.api.annotate("Target", "edge", "rotate-agent-credential", "while revoked")
    world.api.patch("Role", NAME, {"rules": [{"apiGroups": [GROUP], "resources": ["targets"], "verbs": ["get"]}]})
    eventually(lambda: not world.api.get("Role", NAME)["rules"])
    assert world.serials() == []
    world.lift()
    never_works_until_there_is_a_new_token(world, tokens, 3)
    assert world.delivered_token(world.delivery("agent", "app", after=after)) == world.token()
    assert "Revoked" in world.events()


def test_a_revocation_that_is_lifted_before_the_operator_gets_to_it_still_counts(hub, world):
    token = world.target()
    operator = hub.processes.find("operator")
    operator.suspend()
    try:
        world.revoke()
        world.lift()
    finally:
        operator.resume()
    never_works_until_there_is_a_new_token(world, [token], 2)


@pytest.mark.parametrize("operator", ["running", "down"])
def test_a_recreated_target_lends_nothing_to_the_old_token(hub, world, operator):
    token = world.target()

    def recreate():
        assert world.answer_to(token) == 200
        world.api.delete("Target", "edge")
        eventually(
            lambda: not any(world.api.exists(kind, NAME) for kind in ("ServiceAccount", "Role")) and not world.serials()
        )
        world.api.create("Target", "edge")

    if operator == "down":
        with hub.operator_down():
            recreate()
    else:
        recreate()
    never_works_until_there_is_a_new_token(world, [token], 1)


def test_children_of_an_earlier_target_are_taken_back_without_their_tokens(hub, world):
    token = world.target()
    with hub.operator_down():
        world.api.delete("Target", "edge", propagationPolicy="Orphan")
        eventually(lambda: not world.api.exists("Target", "edge"))
        uid = world.api.create("Target", "edge")["metadata"]["uid"]
    never_works_until_there_is_a_new_token(world, [token], 2)
    for kind, name in (("Role", NAME), ("RoleBinding", NAME), ("TargetReport", "edge")):
        assert world.api.get(kind, name)["metadata"]["ownerReferences"][0]["uid"] == uid


def test_a_target_that_is_born_revoked_gets_no_token(world):
    world.api.create("Target", "edge", REVOKED)
    world.api.wait("Target", "edge", "Revoked", CREDENTIAL)
    assert world.serials() == []
    assert not world.api.get("Role", NAME)["rules"]


@pytest.mark.parametrize("value", ["Revoked", "true", ""])
def test_any_other_value_is_refused(world, value):
    world.api.create("Target", "edge")
    with pytest.raises(Refused, match='must be "revoked"'):
        world.api.annotate("Target", "edge", "agent-credential", value)


def flux_applies(world, metadata=()):
    """What kustomize-controller does: take over every field that kubectl wrote, then apply what Git holds."""
    target = world.api.get("Target", "edge")
    managers = target["metadata"]["managedFields"]
    (flux,) = (entry for entry in managers if entry["manager"] == "kustomize-controller")
    for entry in [entry for entry in managers if entry["manager"].startswith("kubectl")]:
        taken = flux["fieldsV1"].setdefault("f:metadata", {}).setdefault("f:annotations", {})
        taken.update(entry["fieldsV1"]["f:metadata"]["f:annotations"])
        managers.remove(entry)
    world.api.patch("Target", "edge", {"metadata": {"managedFields": managers}})
    return world.api.apply("Target", "edge", "kustomize-controller", metadata, spec={"userdata": {"from": "git"}})


@pytest.mark.parametrize("verb", ["annotate", "apply"])
def test_a_revocation_by_kubectl_survives_flux(world, verb):
    world.api.apply("Target", "edge", "kustomize-controller", spec={"userdata": {"from": "git"}})
    world.token()
    world.api.annotate("Target", "edge", "control", "Flux drops this one")
    world.revoke() if verb == "annotate" else world.api.apply("Target", "edge", "kubectl", REVOKED)
    world.api.wait("Target", "edge", "Revoked", CREDENTIAL)
    assert annotations(flux_applies(world)) == REVOKED["annotations"]
    world.kubectl("annotate", "target", "edge", f"{GROUP}/agent-credential-")
    assert annotations(world.api.get("Target", "edge")) == {}


def test_a_revocation_in_git_is_lifted_in_git(world):
    world.api.apply("Target", "edge", "kustomize-controller", spec={"userdata": {"from": "git"}})
    world.token()
    flux_applies(world, REVOKED)
    world.api.wait("Target", "edge", "Revoked", CREDENTIAL)
    assert annotations(flux_applies(world)) == {}


def test_a_hung_registry_holds_up_neither_a_revocation_nor_another_registry(hub, world):
    gate = Gate(hub.ports["registry"])
    with serving(gate) as port:
        world.with_agent(hostname=f"127.0.0.1:{port}")
        world.add_registry("healthy")
        token = world.target(delivered=True)
        before = world.delivery("agent")
        gate.open.clear()
        for number in range(40):
            world.api.create("Target", f"stuck-{number}", spec={"renderRegistryRef": {"name": "deploy"}})
        world.revoke()
        world.api.wait("Target", "edge", "Revoked", CREDENTIAL)
        assert world.answer_to(token) in (401, 403)
        world.target("elsewhere", renderRegistryRef={"name": "healthy"})
        world.delivery("agent", name="elsewhere")
        assert world.status()["delivery"] == before
        gate.open.set()
        assert world.delivered_token(world.delivery("agent", after=before)) is None


def test_the_runbook_kills_a_token_with_kubectl_alone(hub, world):
    token = world.target()
    with hub.operator_down():
        world.kubectl("annotate", "--field-manager=revocation", "target", "edge", f"{GROUP}/agent-credential=revoked")
        world.kubectl("delete", "rolebindings,secrets", "--selector", f"{GROUP}/target=edge")
        eventually(lambda: world.answer_to(token) in (401, 403))
    world.api.wait("Target", "edge", "Revoked", CREDENTIAL)
    assert world.answer_to(token) in (401, 403)
    assert world.serials() == []

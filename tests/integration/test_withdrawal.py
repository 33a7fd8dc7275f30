"""A token is replaced when a chart or a registry that had it is to have it no longer."""

from datetime import timedelta

import pytest

from legation.api import times
from tests.integration.test_delivery import grant
from tests.rig.api import eventually
from tests.rig.registries import Gate, serving
from tests.rig.world import ready_on


def carrying(world, token, *releases):
    return eventually(lambda: world.delivered_token(found := world.delivery(*releases), releases[0]) == token and found)


def test_the_old_token_lasts_while_a_release_is_left_to_prove_the_next_and_no_longer(hub, world):
    gate = Gate(hub.ports["registry"])
    with serving(gate) as port:
        world.with_agent(hostname=f"127.0.0.1:{port}")
        for name in ("extra", "plain"):
            world.component(name)
            world.release(name, name, annotated=name == "extra")
        first = world.target(delivered=True)
        world.report(first, releases=ready_on(world.delivery("agent", "extra", "plain")))
        world.api.delete("Profile", "plain")
        world.delivery("agent", "extra")
        assert world.serials() == [1]

        world.api.delete("Profile", "extra")
        second = world.token(serial=2)
        delivery = carrying(world, second, "agent")
        assert (world.serials(), world.answer_to(first)) == ([1, 2], 200)
        world.report(second, releases=ready_on(delivery))
        eventually(lambda: world.serials() == [2])
        assert any("extra had the last one" in event["message"] for event in world.api.list("Event"))

        hub.wait_until_idle()
        gate.open.clear()  # a registry that hangs holds nothing up
        try:
            world.api.delete("Profile", "solar-agent")
            eventually(lambda: world.serials() == [3])
        finally:
            gate.open.set()
        world.delivery()
        hub.wait_until_idle()
        assert world.serials() == [3]


def test_it_goes_when_the_agent_falls_silent_after_its_own_release_was_unbound(world):
    world.with_agent()
    world.component("extra")
    world.release("extra", "extra", annotated=True)
    first = world.target(delivered=True)
    world.report(first, releases=ready_on(world.delivery("agent", "extra")))
    world.api.delete("Profile", "solar-agent")
    carrying(world, world.token(serial=2), "extra")
    assert world.serials() == [1, 2]
    world.report(first, lastReportTime=times.stamp(times.now() - timedelta(minutes=4)))
    eventually(lambda: world.serials() == [2])


@pytest.mark.parametrize("kind", ["Target", "ComponentVersion", "Registry"])
def test_taking_a_grant_away_takes_the_token_back(new_world, kind):
    world, other = new_world(), new_world()
    (other if kind == "Registry" else world).add_registry()
    (world if kind == "Registry" else other).component("agent")
    if kind == "Target":
        other.release("agent", "agent", annotated=True)
    else:
        ref = {"name": "agent", "namespace": (other if kind == "ComponentVersion" else world).namespace}
        world.release("agent", annotated=True, componentVersionRef=ref)
    giver, taker = (world, other) if kind == "Target" else (other, world)
    grant(giver, taker, [{"Target": "Profile", "ComponentVersion": "Release", "Registry": "Target"}[kind]], kind)
    registry = {"name": "deploy", "namespace": (other if kind == "Registry" else world).namespace}
    carrying(world, world.target(renderRegistryRef=registry), "agent")
    giver.api.delete("ReferenceGrant", "grant")
    eventually(lambda: world.serials() == [2])


def test_a_move_rotates_and_a_typo_does_not(hub, world):
    def move(name, namespace=None):
        world.api.patch(
            "Target", "edge", {"spec": {"renderRegistryRef": name and {"name": name, "namespace": namespace}}}
        )

    world.with_agent()
    world.add_registry("second", repositoryPrefix="second")
    first = world.target(delivered=True)
    world.delivery("agent")
    move("typo")
    world.api.wait("Target", "edge", "RegistryNotFound")
    move("deploy", "typo")
    world.api.wait("Target", "edge", "NotGranted")
    hub.wait_until_idle()
    assert world.serials() == [1]

    move("second")
    second = world.token(serial=2)
    moved = carrying(world, second, "agent")
    assert ("/second/" in moved["repository"], world.serials(), world.answer_to(first)) == (True, [1, 2], 200)
    move(None)
    eventually(lambda: world.serials() == [3])

"""Scenarios that run alike under Flux's controllers and under the stand-in."""

import yaml

from tests.rig.api import eventually
from tests.rig.world import claims, run

PATIENCE = 240  # a real kubelet takes a minute to refresh a mounted Secret


def join(world, cluster, *publish, registry=(), secrets=(), **target):
    """Publish the agent, and join the cluster as the Target `edge` in a namespace named like the hub's.

    `registry` and `target` go into those specs. `secrets` are the cluster's, by name.
    """
    world.add_registry(**dict(registry))
    objects = list(yaml.safe_load_all(world.legation("publish", *publish).stdout))
    objects[1]["spec"]["targetNamespace"] = f"{world.namespace}-agent"
    objects[1]["spec"]["values"]["reportInterval"] = "2s"
    world.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(objects))
    token = world.target(delivered=True, **target)
    world.delivery("agent")
    cluster.create("Namespace", world.namespace)
    for name, secret in dict(secrets).items():
        cluster.create("Secret", name, **secret)
    apply_join(world)
    reports_with(world, token)
    return token


def apply_join(world, *flags, name="edge", check=True):
    where = [f"--namespace={world.namespace}", f"--flux-namespace={world.namespace}", "--interval=2s"]
    printed = world.legation("target", "join", name, *where, *flags).stdout
    there = f"--kubeconfig={world.env['TARGET_KUBECONFIG']}"
    return run("kubectl", there, "apply", "--filename=-", env=world.env, stdin=printed, check=check)


def reports_with(world, token, name="edge"):
    def reported():
        spec = world.api.get("TargetReport", name)["spec"]
        assert spec["credentialID"] == claims(token)["jti"]
        assert any(release["name"] == "agent" and release["ready"] for release in spec["releases"]), spec
        return True

    eventually(reported, PATIENCE)
    world.api.wait("Target", name, "Reporting", "AgentConnected")


def rotate_revoke_and_reinstate(world, first):
    second = world.rotate(2)
    reports_with(world, second)
    eventually(lambda: world.serials() == [2])
    eventually(lambda: world.answer_to(first) == 401)

    world.revoke()
    eventually(lambda: world.answer_to(second) in (401, 403))
    world.api.wait("Target", "edge", "HeartbeatMissed", "AgentConnected", PATIENCE)

    world.lift()
    third = world.token(serial=3)
    reports_with(world, third)
    assert [world.answer_to(token) for token in (first, second, third)] == [401, 401, 200]

"""A run's output under a ResourceQuota."""

import pytest

from tests.rig.api import eventually
from tests.rig.hosts import Host
from tests.rig.runs import Executor, Run, ansible


@pytest.fixture
def quota(world):
    """Says whether there is room for a ConfigMap. The sandbox has no controller that would count them."""
    path, hard = f"/api/v1/namespaces/{world.namespace}/resourcequotas", {"configmaps": "100"}
    world.api.call("POST", path, {"metadata": {"name": "few"}, "spec": {"hard": hard}})

    def has_room(room):
        status = {"hard": hard, "used": {"configmaps": "0" if room else "100"}}
        world.api.call("PATCH", f"{path}/few/status", {"status": status}, "application/merge-patch+json")
        probe = f"{world.api.path('ConfigMap')}?dryRun=All", {"metadata": {"name": "probe"}}
        eventually(lambda: world.api.status_of("POST", *probe) == (200 if room else 403))

    return has_room


def logs(run):
    return run.world.legation("run", "logs", run.name, "-n", run.world.namespace).stdout


def test_a_run_says_how_much_of_its_output_a_full_quota_cost(world, quota):
    quota(False)
    run = Run(world, **ansible("192.0.2.1"))
    assert run.ended() == ("Succeeded", "Succeeded")
    loss = world.api.wait("AgentRun", "run", "OutputLost", "OutputStored")["message"]
    assert loss.startswith("All ") and "bytes of output could not be stored" in loss and "exceeded quota: few" in loss
    assert run.reason("Succeeded").endswith(loss) and logs(run) == f"\n[{loss}]\n"


def test_output_is_stored_once_there_is_room_and_a_loss_is_marked_without_the_executors_word(hub, world, quota):
    host = Host(hub, world, ranges=["10.0.0.0/24"])
    agent = host.enrol().online()
    host.phase("Online")
    run = Run(world, agentHostRef={"name": "shop"}, **ansible())
    (executor := Executor(agent, run)).claim()
    page = "\N{GRINNING FACE}" * 20_000
    quota(False)
    assert executor.call("progress", text=page)[1]["chunks"] == 0
    world.api.wait("AgentRun", "run", "OutputRefused", "OutputStored")
    quota(True)
    assert executor.call("progress", text=page)[1]["chunks"] == 1
    eventually(lambda: "OutputStored" not in [condition["type"] for condition in run.status["conditions"]])
    quota(False)
    assert executor.call("progress", number=1, text="the rest")[1]["chunks"] == 1
    executor.finish()
    note = run.succeeds().removeprefix(page)
    assert note.startswith("\n[The output after the first 80,000 bytes could not be stored") and "quota" in note
    assert logs(run) == page + note

"""A cluster that was away, with the real agent and the charts that the hub renders."""

from legation.sandbox.kubelet import process_name
from tests.integration.test_rotation import age
from tests.rig import scenarios
from tests.rig.api import eventually


def test_a_cluster_that_missed_three_tokens_recovers_from_the_newest_chart(hub, world, cluster):
    first = scenarios.join(world, cluster)
    hub.stop_flux(gently=False)
    hub.processes.stop(process_name(f"{world.namespace}-agent", "agent"), gently=False)
    for serial in (1, 2, 3):
        age(hub, world, serial, issued_ago=700, lifetime=600)
        token = world.token(serial=serial + 1)
        eventually(lambda serial=serial: world.serials() == [serial + 1])
    eventually(lambda: world.answer_to(first) == 401)
    hub.start_flux()
    scenarios.reports_with(world, token)

"""What the chart and the API server refuse on behalf of hosts, the worker and SPIRE, with no operator to ask."""

import pytest

from legation import bundled
from legation.errors import Failure
from legation.sandbox.hub import NAMESPACE
from tests.rig.api import GROUP, eventually, refused
from tests.rig.hosts import Host
from tests.rig.hub import OPERATOR


def test_the_operators_namespace_cannot_be_deleted_while_a_vm_exists(hub, world):
    def delete(name=NAMESPACE):
        return hub.api.call("DELETE", hub.api.path("Namespace", name), {"dryRun": ["All"]})

    def named():
        return hub.api.get("Namespace", NAMESPACE)["metadata"].get("annotations", {}).get(f"{GROUP}/machines")

    eventually(lambda: not named())
    host = Host(hub, world, className="local")
    eventually(named)
    hub.api.patch("Namespace", NAMESPACE, {"metadata": {"annotations": {f"{GROUP}/machines": None}}})
    eventually(named)
    with hub.operator_down(gently=False):
        refused(403, f"leave them running: {world.namespace}/shop. Stop or delete", delete)
        assert delete(world.namespace)
    for change in ({"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}, {"annotations": {"a": "b"}}):
        patch = hub.api.as_user(OPERATOR).patch
        refused(403, "may change only the annotation", patch, "Namespace", NAMESPACE, {"metadata": change})

    host.phase("Online")
    host.delete()
    eventually(lambda: not named())
    assert delete()


def test_the_worker_is_refused_until_its_egress_says_where(hub):
    def render(*flags):
        values = "--set=gateway.url=https://gateway.example.com,worker.namespaces={a}"
        return hub.hub.helm("template", str(bundled.CHARTS / "legation"), "-s", "templates/worker.yaml", values, *flags)

    with pytest.raises(Failure, match=r"worker\.egress\.to must say"):
        render()
    policy = render("--set=worker.egress.to[0].ipBlock.cidr=10.20.0.0/16")
    assert "10.20.0.0/16" in policy and "0.0.0.0/0" not in policy

    everywhere = (
        "--set=worker.egress.to[0].ipBlock.cidr=0.0.0.0/0"  # as --reuse-values brings it from the first release
    )
    with pytest.raises(Failure, match=r"worker\.egress\.anywhere=true"):
        render(everywhere)
    assert '"except":["169.254.0.0/16"' in render(everywhere, "--set=worker.egress.anywhere=true")

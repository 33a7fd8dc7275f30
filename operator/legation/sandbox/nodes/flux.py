"""Flux on a cluster with a node: its controllers from PATH as pods, or else the stand-in as a process."""

import re

from legation.sandbox import programs
from legation.sandbox.flux import launch
from legation.sandbox.nodes import images
from legation.sandbox.nodes.cluster import NodeCluster
from legation.sandbox.processes import Processes

_STAND_IN = "flux"
_DEPLOYMENTS = ("deployments", "--namespace=flux-system", "--selector=app.kubernetes.io/part-of=flux")


def start(cluster: NodeCluster, processes: Processes, registry: str) -> None:
    if not (controllers := launch.real_controllers()):
        if processes.find(f"{cluster.name}-{_STAND_IN}") is None:
            cluster.start(_STAND_IN, launch.stand_in_command(cluster.kubeconfig))
        return
    flags = [f"--components={','.join(controllers)}", f"--registry={registry}/sandbox"]
    manifests = programs.run([programs.ensure() / "flux", "install", "--export", *flags])
    for image, name in re.findall(r"(?m)^ +image: (\S+/([-a-z]+):\S+)$", manifests):
        images.push_program(image, controllers[name])
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=manifests)
    cluster.kubectl("rollout", "status", *_DEPLOYMENTS, "--timeout=5m")


def stop(cluster: NodeCluster, processes: Processes) -> None:
    processes.stop(f"{cluster.name}-{_STAND_IN}")
    cluster.kubectl("delete", *_DEPLOYMENTS, "--cascade=foreground")

"""`legation sandbox up --nodes` as its user meets it, and what it leaves on the machine."""

import contextlib
import os
import signal
from pathlib import Path

import psutil

from legation.sandbox.nodes import cgroups
from legation.sandbox.nodes.hub import NodeSandbox
from legation.sandbox.pod import LEGATION
from tests.rig.world import run

# Those that a kubelet, kube-proxy or a network plugin writes when it is let.
_SETTINGS = """
    vm.overcommit_memory vm.panic_on_oom kernel.panic kernel.panic_on_oops kernel.keys.root_maxkeys kernel.hostname
    kernel.keys.root_maxbytes net.ipv4.ip_forward net.ipv4.conf.all.route_localnet net.netfilter.nf_conntrack_max
"""


def machine():
    settings = {name: Path("/proc/sys", name.replace(".", "/")).read_text() for name in _SETTINGS.split()}
    folders = [Path(name).exists() for name in ("/var/lib/kubelet", "/var/log/pods", "/run/containerd", "/etc/cni")]
    return settings, folders, Path("/proc/self/mounts").read_text(), sorted(psutil.net_if_addrs())


def namespaces(processes):
    found = set()
    for process in processes:
        with contextlib.suppress(OSError):
            found |= {str(link.readlink()) for link in Path(f"/proc/{process.pid}/ns").iterdir()}
    return found


def test_up_runs_the_chart_as_pods_and_down_leaves_nothing_even_after_a_sigkill(prepared, tmp_path):
    before, where = machine(), f"--dir={tmp_path / 'with nodes'}"
    sandbox = NodeSandbox(tmp_path / "with nodes")
    try:
        run(*LEGATION, "sandbox", "up", "--nodes", where, "--set=controller.replicas=1")
        listed = 'eval "$("$@")" && kubectl get pods --all-namespaces --no-headers'
        pod = run("sh", "-c", listed, "sh", *LEGATION, "sandbox", "env", where).stdout.split()
        assert (pod[0], pod[2:4]) == ("legation-system", ["1/1", "Running"])
        assert machine() == before

        started = [sandbox.processes.find(name) for name in sandbox.processes.running()]
        processes = [*started, *(child for process in started for child in process.children(recursive=True))]
        assert {"kubelet", "containerd", "kube-proxy", "kube-scheduler", "coredns", "legation"} <= {
            process.name() for process in processes
        }
        made = namespaces(processes) - namespaces([psutil.Process()])
        groups = [
            Path(line) for file in tmp_path.glob(f"*/data/*/{cgroups.RECORD}") for line in file.read_text().splitlines()
        ]
        assert made and groups and all(group.exists() for group in groups)

        os.kill(sandbox.processes.find("hub-node").pid, signal.SIGKILL)
        (tmp_path / "with nodes/run/target-node.pid").unlink()  # as if `up` had been killed before it wrote this
    finally:
        run(*LEGATION, "sandbox", "down", where)
    assert psutil.wait_procs(processes, timeout=30)[1] == []
    assert not made & namespaces(psutil.process_iter())
    assert not any(group.exists() for group in groups)
    assert machine() == before
    assert sorted(path.name for path in sandbox.directory.iterdir()) == [".legation-sandbox", "logs"]

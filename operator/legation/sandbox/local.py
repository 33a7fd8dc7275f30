"""The sandbox's own cloud, in which a VM is the agent's process, started from the real user-data."""

import json
import os
import shutil
import sys
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from legation.api.hostclass import ManagedCluster, Network
from legation.api.login import Login
from legation.errors import Failure
from legation.hosts import nodes, userdata
from legation.hosts.clouds.provider import CloudRefusedError, Instance, Launch, Owned
from legation.protocol.policy import Policy
from legation.protocol.settings import HOME, POLICY_FILE, SPIRE_SOCKET
from legation.sandbox import programs
from legation.sandbox.cluster import Cluster
from legation.sandbox.pod import OWN_ROOT
from legation.sandbox.processes import Processes
from legation.sandbox.swap import PREFIX, AgentProcess

SPIRE_PREFIX = "host-spire."
UPDATER_PREFIX = "host-updater."
CLUSTER = "target"
"""The one managed cluster, which is the sandbox's second."""
_QUICK = 'agent {\n  experimental { sync_interval = "1s" }'
# As on a VM, the join token is deleted once it is spent.
_SPIRE = f"""
if [ -e {nodes.TOKEN_FILE} ]; then
  set -- -joinTokenFile {nodes.TOKEN_FILE}
  (while kill -0 $$ && [ ! -S {SPIRE_SOCKET} ]; do sleep 0.2; done; rm -f {nodes.TOKEN_FILE}) &
fi
exec "$0" run -config spire/local.conf "$@"
"""


class LocalCloud:
    def __init__(self, sandbox: Path) -> None:
        self._sandbox = sandbox
        self._processes = Processes(sandbox)
        self._cluster = Cluster(CLUSTER, sandbox, self._processes)
        self._machines = sandbox / "data" / "hosts"

    def home(self, name: str) -> Path:
        return AgentProcess(self._sandbox, name).home

    def describe(self, subnet: str) -> Network:
        return Network(subnet=subnet, id="loopback", subnet_ranges=("127.0.0.0/8",), egress_scope="loopback")

    def check_egress(self, network: Network) -> None:
        pass

    def unavailable_sizes(self, network: Network, sizes: Collection[str]) -> dict[str, str]:
        return {}

    def image_for(self, size: str) -> str:
        return "process"

    def launch(self, request: Launch) -> Instance | None:
        if not self._processes.find(PREFIX + request.name):
            self.switch_on(request.name, request.user_data)
        return Instance(request.name, "running")

    def switch_on(self, name: str, user_data: str) -> None:
        for path, (content, mode) in userdata.files_in(user_data).items():
            file = self._machines / name / path.lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            file.write_bytes(content)
            file.chmod(mode)
        self.boot(name)

    def boot(self, name: str) -> None:
        home = self.home(name)
        (home / "state").mkdir(mode=0o700, exist_ok=True)
        if _has_updater(home) and not self._processes.find(UPDATER_PREFIX + name):
            env = {key: value for key, value in os.environ.items() if key != "TMPDIR"}  # ours may be relative
            path = os.pathsep.join([str(programs.cosign().parent), *os.get_exec_path()])
            command = [sys.executable, "-P", "-m", AgentProcess.__module__, str(self._sandbox), name]
            self._processes.start(UPDATER_PREFIX + name, command, env | {"PATH": path})
        if (home / nodes.CONFIG_FILE).exists() and not self._processes.find(SPIRE_PREFIX + name):
            (home / "spire/local.conf").write_text(
                (home / nodes.CONFIG_FILE).read_text().replace(HOME, OWN_ROOT).replace("agent {", _QUICK, 1)
            )
            program = str((programs.built_spire() or Path()) / "spire-agent")
            self._processes.start(SPIRE_PREFIX + name, ["sh", "-c", _SPIRE, program], cwd=home)
        self._start_agent(name)

    def _start_agent(self, name: str) -> None:
        AgentProcess(self._sandbox, name).start()

    def find(self, name: str) -> Instance | None:
        agent, running = AgentProcess(self._sandbox, name), self._processes.find
        # The machine is up while its agent is being swapped, and the swap may end between two of these looks.
        if running(PREFIX + name) or (agent.swapping and running(UPDATER_PREFIX + name)) or running(PREFIX + name):
            return Instance(name, "running")
        return Instance(name, "stopped", "its process has ended") if (self._machines / name).exists() else None

    def console(self, name: str) -> str:
        log = self._processes.log(PREFIX + name)
        return log.read_text(errors="replace") if log.exists() else ""

    def terminate(self, name: str) -> bool:
        with AgentProcess(self._sandbox, name).undisturbed():
            for prefix in (UPDATER_PREFIX, PREFIX, SPIRE_PREFIX):
                self._processes.stop(prefix + name, gently=False)
        existed = (self._machines / name).exists()
        shutil.rmtree(self._machines / name, ignore_errors=True)
        return not existed

    def nat_sharers(self, network: Network, host_subnets: Collection[str]) -> list[str] | None:
        return None

    def ensure_egress(self, network: Network, ports: Collection[int]) -> bool:
        return True

    def release_egress(self, network: Network) -> bool:
        return True

    def cluster_login(self, cluster: ManagedCluster, origin: Network | None) -> Login:
        if cluster.name != CLUSTER:
            raise CloudRefusedError(f"The sandbox's one cluster is named {CLUSTER}.")
        account = {"kind": "ServiceAccount", "name": "legation-admin", "namespace": "kube-system"}
        binding = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": account["name"]},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [account],
        }
        made = {
            "apiVersion": "v1",
            "kind": account["kind"],
            "metadata": {key: account[key] for key in ("name", "namespace")},
        }
        self._cluster.kubectl(
            "apply", "--server-side", "--validate=false", "-f-", stdin=json.dumps(made) + json.dumps(binding)
        )
        token = self._cluster.kubectl("create", "token", account["name"], "--namespace=kube-system", "--duration=15m")
        return Login(self._cluster.url, self._cluster.ca.read_text(), token.strip())

    def list_owned(self) -> list[Owned]:
        made = ((folder.name, folder.stat().st_mtime) for folder in self._machines.glob("*"))
        return [Owned("instance", name, datetime.fromtimestamp(moment, UTC), launch=name) for name, moment in made]

    def remove(self, owned: Owned) -> bool:
        return self.terminate(owned.id)


def _has_updater(home: Path) -> bool:
    try:
        return userdata.needs_updater(Policy.read(home / "config" / POLICY_FILE))
    except Failure:
        return False

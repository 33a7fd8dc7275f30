"""The sandbox with nodes, on the images that the Dockerfile builds and under a CA like that of EKS."""

import contextlib
import ctypes
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from legation import __version__, pki
from legation.errors import Failure
from legation.sandbox.hub import NAMESPACE, RELEASE
from legation.sandbox.nodes import settings
from legation.sandbox.nodes.cluster import NodeCluster, check_machine
from legation.sandbox.nodes.hub import NodeSandbox
from tests.rig import containers
from tests.rig.api import Api, eventually
from tests.rig.guard import needs
from tests.rig.registries import Gate, serving
from tests.rig.world import World, run

PATIENCE = 240
"""Seconds, for a wait that may include pulling an image on a busy machine."""
_LEFT_OUT = (x509.KeyUsage, x509.SubjectKeyIdentifier, x509.AuthorityKeyIdentifier)


def needs_nodes(directory):
    try:
        check_machine(directory)
    except Failure as error:
        needs(False, f"what the cluster lane runs on ({error})")


def _as_on_eks(pair, authority):
    """The same certificate, without a key usage or key identifiers."""
    old = pair.parsed
    kept = [extension for extension in old.extensions if not isinstance(extension.value, _LEFT_OUT)]
    life = old.not_valid_before_utc, old.not_valid_after_utc
    builder = x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), old.serial_number, *life, kept)
    signed = builder.sign(serialization.load_pem_private_key(authority.key, None), hashes.SHA256())
    return pki.Pair(pki.pem([signed]), pair.key)


class _Eks(NodeCluster):
    def _new_authority(self):
        return _as_on_eks(authority := super()._new_authority(), authority)

    def _issue(self, authority, *names, **more):
        return _as_on_eks(super()._issue(authority, *names, **more), authority)


class NodeHub(NodeSandbox):
    def __init__(self, directory, build_settings):
        super().__init__(directory)
        self.hub = _Eks("hub", self.directory, self.processes, settings.HUB)
        self.target = _Eks("target", self.directory, self.processes, settings.TARGET)
        self._build_settings = build_settings

    @property
    def team(self):
        """Where `make images push` puts everything."""
        return f"{self.registry}/team"

    @property
    def chart(self):
        return [f"oci://{self.team}/charts/legation", f"--version={__version__}", "--plain-http"]

    def start(self):
        self.up(["worker.namespaces={*}", "worker.egress.to[0].ipBlock.cidr=198.18.0.0/15"], spire=True)
        self.connect()

    def connect(self):
        self.api = Api.from_kubeconfig(self.hub.kubeconfig, self.directory)
        self.cluster = Api.from_kubeconfig(self.target.kubeconfig, self.directory)
        self.system = self.api.within(NAMESPACE)

    def world(self):
        own = ("DOCKER_CONFIG", "KUBECACHEDIR", "HELM_CACHE_HOME")
        env = os.environ | self.env() | {name: str(self.directory / name.lower()) for name in own}
        return World(self.api, env, self.registry)

    def operators(self):
        return live_pods(self.system, f"app.kubernetes.io/instance={RELEASE}")

    def upgrade(self, *flags):
        where = [f"--namespace={NAMESPACE}", "--reuse-values", "--wait", "--timeout=5m"]
        self.hub.helm("upgrade", RELEASE, *self.chart, *where, *flags)

    @contextlib.contextmanager
    def lending(self, port):
        """Lets the operator's pods reach a server of the test's, at the same loopback address as here."""
        node = self.processes.find("hub-node")
        pods = [child for child in node.children(recursive=True) if f"--name={RELEASE}" in _arguments(child)]
        with contextlib.ExitStack() as stack:
            for network in {Path(f"/proc/{pod.pid}/ns/net").readlink(): pod.pid for pod in pods}.values():
                with ThreadPoolExecutor(1) as thread:  # which ends, and takes its network namespace along
                    stack.enter_context(serving(thread.submit(_gate_in, network, port).result()))
            yield

    @contextlib.contextmanager
    def target_unreachable(self):
        """Nothing in the hub's network, node or pod, can open a connection to the second cluster's."""

        def rules(action):
            new = "--destination", self.target.network.address, "--protocol", "tcp", "--syn"
            for chain in ("OUTPUT", "FORWARD"):
                run(*self.hub.inside, "iptables", "--wait", action, chain, *new, "--jump", "REJECT")

        rules("--insert")
        try:
            yield
        finally:
            rules("--delete")

    def _push_images(self):
        make = ["make", "--silent", "--no-print-directory", "images", "push", f"REGISTRY={self.team}"]
        env = os.environ | self._build_settings | {"COSIGN_KEY": "", "COSIGN_KEYLESS": ""}
        printed = yaml.safe_load(run(*make, env=env, cwd=containers.ROOT).stdout)
        self._push_spire_images()
        return [
            *(f"image.{key}={value}" for key, value in printed["image"].items()),
            *(f"hosts.images.{key}={value}" for key, value in printed["hosts"]["images"].items()),
        ]


def _arguments(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


def _gate_in(pid, port):
    with Path(f"/proc/{pid}/ns/net").open() as network:
        assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
    return Gate(port, port)


def live_pods(api, selector=""):
    return [pod for pod in api.list("Pod", labelSelector=selector) if "deletionTimestamp" not in pod["metadata"]]


def ready_pods(api, count, selector=""):
    """Waits until there are exactly so many, each with all of its containers ready."""

    def ready():
        pods = live_pods(api, selector)
        states = [pod["status"].get("containerStatuses", [{"ready": False}]) for pod in pods]
        assert len(pods) == count and all(one["ready"] for state in states for one in state), json.dumps(states)
        return pods

    return eventually(ready, PATIENCE)


def restarts(pods):
    return sum(container["restartCount"] for pod in pods for container in pod["status"]["containerStatuses"])

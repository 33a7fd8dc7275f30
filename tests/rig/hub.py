"""The sandbox, with an audit log and ways to disturb it."""

import contextlib
import json
import os
import time

import requests
from prometheus_client.parser import text_string_to_metric_families

from legation import bundled
from legation.sandbox import kubelet
from legation.sandbox.cluster import Cluster
from legation.sandbox.hub import NAMESPACE, RELEASE, Sandbox
from legation.sandbox.processes import Processes
from tests.rig.api import Api, eventually
from tests.rig.spire import Spire
from tests.rig.world import World

OPERATOR = f"system:serviceaccount:{NAMESPACE}:{RELEASE}"
_AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "users": [OPERATOR], "verbs": ["create", "update", "patch", "delete"]}],
}
# Fair queuing and storage statistics are for busy clusters.
FRUGAL = [
    "--enable-priority-and-fairness=false",
    "--etcd-count-metric-poll-period=0",
    "--etcd-db-metric-poll-interval=0",
]
# A watch cache costs at start-up, when idle and at each namespace's deletion. These kinds are served without one.
_UNWATCHED = """
    endpoints limitranges nodes persistentvolumeclaims persistentvolumes podtemplates replicationcontrollers
    resourcequotas controllerrevisions.apps daemonsets.apps replicasets.apps horizontalpodautoscalers.autoscaling
    cronjobs.batch certificatesigningrequests.certificates.k8s.io endpointslices.discovery.k8s.io
    flowschemas.flowcontrol.apiserver.k8s.io prioritylevelconfigurations.flowcontrol.apiserver.k8s.io
    ingressclasses.networking.k8s.io ingresses.networking.k8s.io ipaddresses.networking.k8s.io
    servicecidrs.networking.k8s.io runtimeclasses.node.k8s.io poddisruptionbudgets.policy
    deviceclasses.resource.k8s.io resourceclaims.resource.k8s.io resourceclaimtemplates.resource.k8s.io
    resourceslices.resource.k8s.io priorityclasses.scheduling.k8s.io csidrivers.storage.k8s.io csinodes.storage.k8s.io
    csistoragecapacities.storage.k8s.io storageclasses.storage.k8s.io volumeattachments.storage.k8s.io
    volumeattributesclasses.storage.k8s.io
"""
FRUGAL.append(f"--watch-cache-sizes={','.join(f'{kind}#0' for kind in _UNWATCHED.split())}")


def metrics(port):
    text = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=10).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value for sample in samples}


class _Processes(Processes):
    def start(self, name, command, env=None, **options):
        # Several control planes share a few cores, where Go's idle threads only spin.
        if name == "etcd" or name.endswith(("-apiserver", "-controllers")):
            env = os.environ | {"GOMAXPROCS": "1"}
        super().start(name, command, env, **options)


class _Second(Cluster):
    """Stays off until it is `wanted`."""

    wanted = False

    def create(self, port, etcd, flags=()):
        super().create(port, etcd, [*FRUGAL, *flags])

    def start_apiserver(self):
        if self.wanted:
            super().start_apiserver()


class Hub(Sandbox):
    def __init__(self, directory, *, lazy=False):
        """If `lazy`, the second cluster starts at the first use of `target`, `cluster` or `start_flux`."""
        self._is_up = False
        super().__init__(directory)
        self.processes = _Processes(self.directory)
        self.hub = Cluster("hub", self.directory, self.processes)
        self.target = _Second("target", self.directory, self.processes)
        self._target.wanted = not lazy

    @property
    def target(self):
        self._need_target()
        return self._target

    @target.setter
    def target(self, cluster):
        self._target = cluster

    @property
    def cluster(self):
        self._need_target()
        return self._cluster

    def start_flux(self, helm_flags=()):
        self._need_target()
        return super().start_flux(helm_flags)

    def clear_flux(self):
        """Stop Flux and the pods, and leave nothing for the next Flux to act on."""
        self.stop_flux(gently=False)
        for name in self.processes.running():
            if name.startswith(kubelet.PREFIX):
                self.processes.stop(name, gently=False)
        sources = "OCIRepository", "GitRepository", "HelmChart", "HelmRepository"
        for kind in ("Kustomization", "HelmRelease", *sources, "Deployment", "DaemonSet"):
            for body in self.cluster.list(kind):
                api, name = self.cluster.within(body["metadata"]["namespace"]), body["metadata"]["name"]
                api.delete(kind, name)
                if body["metadata"].get("finalizers"):
                    api.patch(kind, name, {"metadata": {"finalizers": None}})

    def _need_target(self):
        if self._is_up and not self._target.wanted:
            self._target.wanted = True
            self._target.start_apiserver()
            self._set_up_target()
            self._target.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")

    def _set_up_target(self):
        if self._target.wanted:
            super()._set_up_target()

    def env(self):
        return Sandbox(self.directory).env()  # naming the second cluster's kubeconfig is no use of it

    def down(self):
        self._is_up = False
        super().down()

    def start(self, *, spire=False):
        self.directory.mkdir(exist_ok=True)
        policy, self._audit = self.directory / "audit-policy.json", self.directory / "audit.log"
        policy.write_text(json.dumps(_AUDIT))
        self.up(
            apiserver_flags=[*FRUGAL, f"--audit-policy-file={policy}", f"--audit-log-path={self._audit}"], spire=spire
        )
        self.api = Api.from_kubeconfig(self.hub.kubeconfig, self.directory)
        self._cluster = Api.from_kubeconfig(self.target.kubeconfig, self.directory)
        self._is_up = True
        self.system = self.api.within(NAMESPACE)
        if spire:
            self.spire = Spire(self)

    def world(self):
        own = {
            name: str(self.directory / name.lower()) for name in ("DOCKER_CONFIG", "KUBECACHEDIR", "HELM_CACHE_HOME")
        }
        return World(self.api, os.environ | self.env() | own, self.registry)

    def writes(self, namespace, *, audit=False):
        """Everything that the operator has written there, or tried to. Audit records count only with `audit`."""
        entries = (
            json.loads(line) for line in self._audit.read_text().splitlines(keepends=True) if line.endswith("\n")
        )
        objects = ((entry["verb"], entry["objectRef"]) for entry in entries)
        found = [(verb, ref["resource"], ref.get("name")) for verb, ref in objects if ref.get("namespace") == namespace]
        return [write for write in found if audit or not (write[2] or "").startswith("legation-audit-")]

    def metrics(self):
        return metrics(self.ports["http"])

    def wait_until_idle(self):
        """Until the leader has nothing queued and has finished no reconcile for a second."""
        since = {}

        def idle():
            now = self.metrics()
            busy = sum(value for key, value in now.items() if key[0] == "legation_queue_depth")
            done = sum(
                value for key, value in now.items() if key[0] == "legation_reconciles_total" and key[2] == "success"
            )
            quiet = time.monotonic() - since.setdefault(done, time.monotonic())
            return now["legation_leader",] and not busy and quiet >= 1

        eventually(idle)

    @contextlib.contextmanager
    def operator_down(self, *, gently=True):
        self.processes.stop("operator", gently=gently)
        try:
            yield
        finally:
            self.start_operator()

    def upgrade(self, *flags, whole=False):
        """Unless `whole`, the CRDs stay as they are and only the API server validates, for under half of the work."""
        flags = (
            flags if whole else ("--set=crds.install=false", "--disable-openapi-validation", "--history-max=2", *flags)
        )
        chart = str(bundled.CHARTS / "legation")
        own = (f"--set={value}" for value in self.values)
        self.hub.helm(
            "upgrade", "--install", RELEASE, chart, f"--namespace={NAMESPACE}", "--reset-values", *own, *flags
        )

    @contextlib.contextmanager
    def configured(self, *flags):
        try:
            with self.operator_down():
                self.upgrade(*flags)
            yield
        finally:
            with self.operator_down():
                self.upgrade()

    def restart_apiserver(self, *flags):
        file = self.hub.files / "arguments.json"
        self.processes.stop("hub-apiserver", gently=False)
        file.write_text(json.dumps([*json.loads(file.read_text()), *flags]))
        self.hub.start_apiserver()
        self.hub.wait()

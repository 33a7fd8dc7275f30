"""A real control plane: kube-apiserver and kube-controller-manager."""

import base64
import json
import ssl
import urllib.request
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from legation import pki
from legation.api import times
from legation.sandbox import programs
from legation.sandbox.processes import Processes

SERVICE_RANGE = "10.96.0.0/24"
_LIFETIME = timedelta(days=3650)


def answers(url: str, ca: Path | None = None) -> bool:
    handlers = [urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))] if ca else []
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), *handlers).open(url, timeout=2):
            return True
    except OSError:
        return False


class Cluster:
    _controllers = "garbagecollector,namespace,serviceaccount,serviceaccount-token,clusterrole-aggregation"

    def __init__(self, name: str, directory: Path, processes: Processes) -> None:
        self.name = name
        self.files = directory / "data" / name
        self.kubeconfig = directory / f"{name}.kubeconfig"
        self.ca = self.files / "ca.crt"
        self.signing_key = self.files / "signing.key"
        self._processes = processes

    @property
    def url(self) -> str:
        return str(json.loads(self.kubeconfig.read_text())["clusters"][0]["cluster"]["server"])

    def create(self, port: int, etcd: str, flags: Sequence[str] = ()) -> None:
        self.files.mkdir(parents=True)
        self.signing_key.write_bytes(pki.new_key())
        self._certify(f"https://127.0.0.1:{port}", self._new_authority())
        arguments = [
            f"--etcd-servers={etcd}",
            f"--etcd-prefix=/{self.name}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--client-ca-file={self.ca}",
            f"--tls-cert-file={self.files / 'tls.crt'}",
            f"--tls-private-key-file={self.files / 'tls.key'}",
            f"--service-account-key-file={self.signing_key}",
            f"--service-account-signing-key-file={self.signing_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            *flags,
        ]
        (self.files / "arguments.json").write_text(json.dumps(arguments))

    def start(self, part: str, command: Sequence[str | Path]) -> None:
        self._processes.start(f"{self.name}-{part}", command)

    def start_apiserver(self) -> None:
        arguments = json.loads((self.files / "arguments.json").read_text())
        self.start("apiserver", [programs.ensure() / "kube-apiserver", *arguments])

    def wait(self) -> None:
        self._processes.wait_until(f"{self.name}-apiserver", lambda: answers(f"{self.url}/readyz", self.ca))

    def start_controllers(self) -> None:
        """Best after the CRDs are in: the garbage collector looks for new kinds only every 30 s."""
        arguments = [
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={self._controllers}",
            f"--service-account-private-key-file={self.signing_key}",
            f"--root-ca-file={self.ca}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]
        self.start("controllers", [programs.ensure() / "kube-controller-manager", *arguments])

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.files / 'cache'}"]
        return programs.run([programs.ensure() / "kubectl", *own, *arguments], stdin=stdin)

    def helm(self, *arguments: str, stdin: str = "") -> str:
        return programs.run([programs.ensure() / "helm", f"--kubeconfig={self.kubeconfig}", *arguments], stdin=stdin)

    def _new_authority(self) -> pki.Pair:
        return pki.new_authority(f"sandbox-{self.name}", now=times.now(), lifetime=_LIFETIME)

    def _issue(self, authority: pki.Pair, name: str, *hosts: str, group: str | None = None) -> pki.Pair:
        return pki.issue(authority, name, hosts=hosts, group=group, now=times.now(), lifetime=_LIFETIME)

    def _certify(self, url: str, authority: pki.Pair, *more_hosts: str) -> None:
        self.ca.write_bytes(authority.certificate)
        self._write_pair("tls", self._issue(authority, "kube-apiserver", "127.0.0.1", "localhost", *more_hosts))
        self._write_kubeconfig(self.kubeconfig, url, self._issue(authority, "admin", group="system:masters"))

    def _write_pair(self, name: str, pair: pki.Pair) -> None:
        (self.files / f"{name}.crt").write_bytes(pair.certificate)
        (self.files / f"{name}.key").write_bytes(pair.key)

    def _write_kubeconfig(self, file: Path, url: str, client: pki.Pair) -> None:
        def encoded(content: bytes) -> str:
            return base64.b64encode(content).decode()

        name, ca = f"sandbox-{self.name}", self.ca.read_bytes()
        user = {"client-certificate-data": encoded(client.certificate), "client-key-data": encoded(client.key)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": url, "certificate-authority-data": encoded(ca)}}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        file.touch(mode=0o600)
        file.write_text(json.dumps(config, indent=2))

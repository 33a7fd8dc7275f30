"""The configuration files of a node's programs. No I/O."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

_VOLUMES = 8

# What a kubelet would write into the machine's kernel, unless it finds it there.
_SYSCTLS = {
    "vm.overcommit_memory": 1,
    "vm.panic_on_oom": 0,
    "kernel.panic": 10,
    "kernel.panic_on_oops": 1,
    "kernel.keys.root_maxkeys": 1000000,
    "kernel.keys.root_maxbytes": 25000000,
}


@dataclass(frozen=True)
class Network:
    """Addresses from the range for benchmarks, which exist only between the two nodes and lead nowhere else."""

    number: int

    @property
    def address(self) -> str:
        return f"198.18.0.{self.number}"

    @property
    def pod_range(self) -> str:
        return f"198.19.{self.number}.0/24"


HUB, TARGET = Network(1), Network(2)


def files(name: str, folder: Path, network: Network, plugins: Path, registry_port: int) -> dict[str, str]:
    """By their paths in `folder`. Those that begin with `#!` are programs."""
    return {
        "containerd.toml": _containerd(folder, f"127.0.0.1:{registry_port}"),
        "kubelet.json": json.dumps(_kubelet(folder, network)),
        "kube-proxy.json": json.dumps(_kube_proxy(folder, network)),
        "Corefile": _coredns(folder, network, f"sandbox-{name}"),
        "resolv.conf": "",
        "cni/net.d/sandbox.conflist": json.dumps(_pod_network(network)),
        "cni/bin/sandbox": _pod_network_plugin(folder, plugins),
        "reach-registry": _reach_registry(registry_port),
        **{f"sysctl/{key}": f"{value}\n" for key, value in _SYSCTLS.items()},
        **{f"lib/volumes/{number}/.keep": "" for number in range(_VOLUMES)},
        "log/.keep": "",
    }


def storage(name: str) -> list[dict[str, object]]:
    """A default StorageClass, and volumes of that class in the node's own folder."""
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    volumes: list[dict[str, object]] = [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"local-{number}"},
            "spec": {
                "storageClassName": "local",
                "capacity": {"storage": "10Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": f"/var/lib/volumes/{number}"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            },
        }
        for number in range(_VOLUMES)
    ]
    metadata = {"name": "local", "annotations": default}
    kind = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
    return [{**kind, "metadata": metadata, "provisioner": "kubernetes.io/no-provisioner"}, *volumes]


def _containerd(folder: Path, registry: str) -> str:
    return f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{registry}/sandbox/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {json.dumps(str(folder / "cni/bin"), ensure_ascii=False)}
conf_dir = {json.dumps(str(folder / "cni/net.d"), ensure_ascii=False)}
"""


def _kubelet(folder: Path, network: Network) -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(folder / "ca.crt")}},
        "tlsCertFile": str(folder / "kubelet.crt"),
        "tlsPrivateKeyFile": str(folder / "kubelet.key"),
        "clusterDNS": [network.address],
        "clusterDomain": "cluster.local",
        "resolvConf": str(folder / "resolv.conf"),
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "protectKernelDefaults": True,
        "failSwapOn": False,
        # The disk is the machine's, and how full it is says nothing about the node.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        "serializeImagePulls": False,
        "syncFrequency": "5s",  # how soon a changed Secret reaches a pod; a minute by default
    }


def _kube_proxy(folder: Path, network: Network) -> dict[str, object]:
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(folder / "admin.kubeconfig")},
        "mode": "iptables",
        "clusterCIDR": network.pod_range,
        "oomScoreAdj": 0,
        # With these at zero it writes no setting of the kernel.
        "conntrack": {"maxPerCore": 0, "min": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }


def _coredns(folder: Path, network: Network, context: str) -> str:
    return f"""\
.:53 {{
    bind {network.address}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {json.dumps(str(folder / "admin.kubeconfig"), ensure_ascii=False)} {context}
    }}
}}
"""


def _pod_network(network: Network) -> dict[str, object]:
    addresses = {"type": "host-local", "subnet": network.pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
    return {"cniVersion": "0.4.0", "name": "sandbox", "plugins": [{"type": "sandbox", "ipam": addresses}]}


def _pod_network_plugin(folder: Path, plugins: Path) -> str:
    return f"""\
#!/bin/sh -e
{shlex.quote(str(plugins / "ptp"))}
[ "$CNI_COMMAND" != ADD ] || nsenter --net="$CNI_NETNS" {shlex.quote(str(folder / "reach-registry"))} >&2
"""


def _reach_registry(port: int) -> str:
    """Run in a network namespace, this makes the registry's loopback address work there as it does for the user."""
    return f"""\
#!/bin/sh -e
echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
iptables-restore --noflush <<END
*nat
-A OUTPUT -d 127.0.0.1 -p tcp --dport {port} -j DNAT --to-destination {HUB.address}
-A POSTROUTING -s 127.0.0.0/8 -d {HUB.address} -j MASQUERADE
COMMIT
END
"""

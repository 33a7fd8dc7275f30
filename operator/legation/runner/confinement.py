"""A container's first steps: close its network, then give up every means of opening it again."""

import ctypes
import ipaddress
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from legation.runner.plan import Network, RunError

USER = 65532
FOLDER = "/tmp/run"
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38


def enter(network: Network) -> Path:
    """The folder to work in. If any step fails, nothing runs."""
    if os.getpid() != 1:
        raise RunError("The runner confines itself only as a container's first process.")
    _load(rules(network, _resolvers() if network["dns"] else []))
    _drop_privileges()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]  # Podman passes its own on, and a proxy is a way round the rules
    (folder := Path(FOLDER)).mkdir(0o700)
    return folder


def rules(network: Network, resolvers: list[str]) -> str:
    ports = ", ".join(str(int(port)) for port in network["ports"])
    lines = [
        'oifname "lo" accept' if network["loopback"] else "",
        # The refusals of the last lines, on their way back.
        'oifname "lo" tcp flags & rst == rst accept',
        'oifname "lo" meta l4proto { icmp, icmpv6 } accept',
        "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit } accept",
        *_to(resolvers, "udp dport 53 accept"),
        *_to(resolvers, "tcp dport 53 accept"),
        *_to(network["denied"], "goto refuse"),
        *(_to(network["ranges"], f"tcp dport {{ {ports} }} accept") if ports else []),
        "goto refuse",
    ]
    body = "".join(f"    {line}\n" for line in lines if line)
    return (
        "table inet legation {\n"
        "  chain refuse {\n    meta l4proto tcp reject with tcp reset\n    reject\n  }\n"
        f"  chain output {{\n    type filter hook output priority 0; policy drop;\n{body}  }}\n"
        "}\n"
    )


def _to(ranges: Iterable[str], action: str) -> list[str]:
    networks = [ipaddress.ip_network(entry) for entry in ranges]
    four = ipaddress.collapse_addresses(entry for entry in networks if isinstance(entry, ipaddress.IPv4Network))
    six = ipaddress.collapse_addresses(entry for entry in networks if isinstance(entry, ipaddress.IPv6Network))
    merged = {"ip": ", ".join(map(str, four)), "ip6": ", ".join(map(str, six))}  # nft refuses ranges that overlap
    return [f"{family} daddr {{ {listed} }} {action}" for family, listed in merged.items() if listed]


def _resolvers() -> list[str]:
    lines = (line.split() for line in Path("/etc/resolv.conf").read_text().splitlines())
    return [words[1].partition("%")[0] for words in lines if len(words) > 1 and words[0] == "nameserver"]


def _load(text: str) -> None:
    try:
        done = subprocess.run(["/usr/sbin/nft", "-f", "-"], input=text, capture_output=True, text=True, check=False)
    except OSError as error:
        raise RunError(f"Nothing was run, since the runner's image has no usable nft: {error.strerror}.") from None
    if done.returncode:
        raise RunError(
            f"Nothing was run, since the firewall did not load; the kernel needs nftables. nft said: {done.stderr}"
        )


def _drop_privileges() -> None:
    prctl = ctypes.CDLL(None).prctl
    capability = 0
    while prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
        capability += 1
    prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    try:
        os.setgroups([])
        os.setresgid(USER, USER, USER)
        os.setresuid(USER, USER, USER)
    except OSError as error:
        raise RunError(f"Nothing was run, since the runner could not leave root: {error.strerror}.") from None
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if any(int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd", "CapAmb")):
        raise RunError("Nothing was run, since the runner could not give up its capabilities.")

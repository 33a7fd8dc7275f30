"""The server's k8s_psat cluster list, as text. No I/O."""

import json
from collections.abc import Mapping, Sequence

from legation.api import spiffe
from legation.api.base import Key
from legation.api.login import Login
from legation.api.target import Target

PROXY_PORT = 8083
LIST = "clusters.hcl"
FOLDER = "/run/spire/clusters"
_SECRET_ROOM = 880 * 1024
_LIST_ROOM = 120 * 1024  # the server reads it from one environment variable


def is_listed(target: Target) -> bool:
    return target.spec.spire is not None and not target.revoked and not target.metadata.deletion_timestamp


def file_of(target: Target) -> str:
    return f"{spiffe.cluster_name(target.key)}.kubeconfig"


def proxied(target: Key, login: Login) -> bytes:
    """A kubeconfig that sends the server to our proxy beside it, which finds the real login in the same file."""
    way = {"server": f"http://127.0.0.1:{PROXY_PORT}/{spiffe.cluster_name(target)}"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "screen",
        "clusters": [{"name": "screen", "cluster": way}],
        "contexts": [{"name": "screen", "context": {"cluster": "screen"}}],
        "extensions": [{"name": "login", "extension": {"server": login.server, "ca": login.ca, "token": login.token}}],
    }
    return json.dumps(config).encode()


def login_in(kubeconfig: bytes) -> Login:
    return Login(**json.loads(kubeconfig)["extensions"][0]["extension"])


def block(target: Target, folder: str) -> str:
    """One item of `clusters = { ... }`."""
    accounts = [target.spec.spire.agent_service_account] if target.spec.spire else []
    return (
        f"{json.dumps(spiffe.cluster_name(target.key))} = {{\n"
        f"  service_account_allow_list = {json.dumps(accounts)}\n"
        f"  kube_config_file = {json.dumps(f'{folder}/{file_of(target)}', ensure_ascii=False)}\n"
        "}\n"
    )


def packed(
    wanted: Sequence[tuple[Target, bytes]], stored: Mapping[str, bytes]
) -> tuple[dict[str, bytes], dict[Key, bool]]:
    """The Secret's data, and whether each Target got what it wants. What is stored is never displaced by another."""
    files = {file: stored[file] for target, _ in wanted if (file := file_of(target)) in stored}
    size = sum(len(file) + len(content) for file, content in files.items())
    blocks, list_size, has_room = [], 0, {}
    for target, kubeconfig in sorted(wanted, key=lambda pair: file_of(pair[0]) not in stored):
        file, item = file_of(target), block(target, FOLDER)
        growth = len(kubeconfig) - len(files[file]) if file in files else len(file) + len(kubeconfig)
        listable = list_size + len(item) <= _LIST_ROOM
        has_room[target.key] = listable and size + growth <= _SECRET_ROOM
        if has_room[target.key]:
            files[file], size = kubeconfig, size + growth
        if listable and file in files:
            blocks.append(item)
            list_size += len(item)
    return files | ({LIST: "".join(sorted(blocks)).encode()} if blocks else {}), has_room

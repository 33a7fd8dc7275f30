"""Runs a kubeconfig's `exec` credential plugin."""

import asyncio
import base64
import contextlib
import json
import math
import os
import shutil
import subprocess
from typing import Literal

from pydantic import AwareDatetime, Field

from legation import clientconfig, pki
from legation.clientconfig import Cluster, Exec, Section, Text
from legation.errors import Failure
from legation.kube.auth.credential import Credential

_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class _Status(Section):
    token: Text = ""
    certificate: Text = Field("", alias="clientCertificateData")
    key: Text = Field("", alias="clientKeyData")
    expires_at: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class _ExecCredential(Section):
    api_version: Text = Field(alias="apiVersion")
    kind: Literal["ExecCredential"] = "ExecCredential"
    status: _Status


async def run(plugin: Exec, cluster: Cluster) -> Credential:
    """Its standard error is ours, as under kubectl, since that is where it prompts and says what went wrong."""
    name = f"the credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise Failure(f"{name} has interactiveMode Always, and standard input is not a terminal")
    if (program := shutil.which(plugin.command)) is None:  # on our PATH, and not on one that `env` sets
        raise Failure(f"{name} is not installed, or not executable. {plugin.install_hint}".strip())
    spec = {"interactive": interactive} | ({"cluster": _described(cluster)} if plugin.provide_cluster_info else {})
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *plugin.args,
            env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        raise Failure(f"{name} cannot be started: {getattr(error, 'strerror', None) or error}") from None
    try:
        output, _ = await process.communicate()
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        raise
    if process.returncode:
        raise Failure(f"{name} failed with exit code {process.returncode}; see what it printed, and log in again")
    return _credential(output, plugin.api_version, name)


def _described(cluster: Cluster) -> dict[str, object]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.certificate_authority_data).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((entry.extension for entry in cluster.extensions if entry.name == _CLUSTER_EXTENSION), None)
    return {**{name: value for name, value in fields.items() if value}, "config": config}


def _credential(output: bytes, api_version: str, name: str) -> Credential:
    try:
        answer = _ExecCredential.model_validate(clientconfig.document(output))
    except ValueError:  # its message would quote the output
        raise Failure(f"{name} did not print an ExecCredential with an apiVersion and a valid status") from None
    status = answer.status
    if answer.api_version != api_version:
        raise Failure(f"{name} answered with another apiVersion than {api_version}; correct the user's exec.apiVersion")
    if bool(status.certificate) != bool(status.key) or not (status.token.strip() or status.key):
        raise Failure(f"{name} must give a token, or both a client certificate and its key")
    pair = pki.Pair(status.certificate.encode(), status.key.encode()) if status.key else None
    return Credential(status.token.strip(), pair, status.expires_at.timestamp() if status.expires_at else math.inf)

"""Runs a workload's container as a process: its arguments, environment, mounted files and ServiceAccount token."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from legation.errors import Failure
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.kube.resources import Json

LEGATION = (sys.executable, "-P", "-m", "legation")
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
OWN_ROOT = "/proc/self/cwd"
"""A pod's root, to a process that runs there. It is short, and a unix socket's path has at most 107 bytes."""

_TOKEN_LIFETIME = timedelta(days=30)
_INHERITED = re.compile(r"PATH|LANG|PYTHON\w+|SSL_CERT_\w+|(HTTPS?|NO)_PROXY", re.IGNORECASE)


def inherited_env() -> dict[str, str]:
    """The part of this process's environment that a container would get too. It holds no cloud's credentials."""
    return {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}


@dataclass(frozen=True)
class Pod:
    client: Client
    deployment: Json
    """Or a StatefulSet or a Job."""
    name: str
    root: Path
    """Stands for the container's `/`."""
    index: int = 0
    """Which of the containers."""

    @property
    def _namespace(self) -> str:
        return str(self.deployment["metadata"]["namespace"])

    @property
    def _spec(self) -> Json:
        return dict(self.deployment["spec"]["template"]["spec"])

    @property
    def container(self) -> Json:
        return dict(self._spec["containers"][self.index])

    @property
    def runs_legation(self) -> bool:
        return self.container.get("command") == ["legation"]

    async def prepare(self, ca: Path | None, ports: Mapping[str, int]) -> tuple[list[str], dict[str, str]]:
        """The command and its environment. With no namespaces to hide in, mount paths and `ports` are rewritten."""
        if ca is not None and self._spec.get("automountServiceAccountToken", True):
            token = await self.client.request_token(
                (self._namespace, self._spec["serviceAccountName"]), _TOKEN_LIFETIME
            )
            self._fill(
                ACCOUNT, {"token": token.encode(), "ca.crt": ca.read_bytes(), "namespace": self._namespace.encode()}
            )
        await self.sync_volumes()
        found = {entry["name"]: await self._value_of(entry) for entry in self.container.get("env", ())}
        own = {name: value for name, value in found.items() if value is not None}
        moved = {str(port["containerPort"]): str(ports[port["name"]]) for port in self.container.get("ports", ())}

        def argument(text: str) -> str:
            flag, equals, value = re.sub(r"\$\((\w+)\)", lambda match: own.get(match[1], match[0]), text).partition("=")
            return flag + equals + (moved.get(value, value) if flag.endswith("-port") else self._outside(value))

        server = urlsplit(self.client.server)
        env = inherited_env()
        env |= {"KUBERNETES_SERVICE_HOST": str(server.hostname), "KUBERNETES_SERVICE_PORT": str(server.port)}
        env |= {"HOME": str(self.root), "LEGATION_LISTEN": "127.0.0.1"}
        env |= {name: self._outside(value) for name, value in own.items()}
        program = LEGATION if self.runs_legation else self.container["command"]
        return [*program, *map(argument, self.container["args"])], env

    async def sync_volumes(self) -> None:
        claims = (claim["metadata"]["name"] for claim in self.deployment["spec"].get("volumeClaimTemplates", ()))
        volumes = {name: {"name": name, "persistentVolumeClaim": {}} for name in claims}
        volumes |= {volume["name"]: volume for volume in self._spec.get("volumes", ())}
        for mount in self.container.get("volumeMounts", ()):
            files = await self._files_of(volumes[mount["name"]])
            if files is None:
                self._inside(mount["mountPath"]).mkdir(parents=True, exist_ok=True)
            else:
                self._fill(mount["mountPath"], files)

    async def _value_of(self, variable: Json) -> str | None:
        if (source := variable.get("valueFrom")) is None:
            return str(variable.get("value", ""))
        if wanted := source.get("secretKeyRef"):
            secret = await self.client.get(resources.SECRETS, (self._namespace, wanted["name"]))
            value = secrets.decode(secret or {}).get(wanted["key"])
            if value is None and not wanted.get("optional"):
                raise Failure(f"variable {variable['name']}: there is no {wanted['key']} in Secret {wanted['name']}")
            return None if value is None else value.decode()
        fields = {"metadata.name": self.name, "metadata.namespace": self._namespace}
        if (path := source.get("fieldRef", {}).get("fieldPath")) not in fields:
            raise Failure(f"variable {variable['name']}: the sandbox gives only Secrets, the name and the namespace")
        return fields[path]

    async def _files_of(self, volume: Json) -> dict[str, bytes] | None:
        if "emptyDir" in volume or "persistentVolumeClaim" in volume:
            return None
        if source := volume.get("secret"):
            name = source["secretName"]
            body = await self.client.get(resources.SECRETS, (self._namespace, name))
            files = secrets.decode(body or {})
        elif source := volume.get("configMap"):
            name = source["name"]
            body = await self.client.get(resources.CONFIG_MAPS, (self._namespace, name))
            files = {key: text.encode() for key, text in (body or {}).get("data", {}).items()}
        else:
            raise Failure(f"volume {volume['name']}: the sandbox mounts only Secrets, ConfigMaps, claims and emptyDirs")
        if body is None and not source.get("optional"):
            raise Failure(f"volume {volume['name']}: {self._namespace}/{name} does not exist")
        items = source.get("items")
        return {item["path"]: files[item["key"]] for item in items if item["key"] in files} if items else files

    def _fill(self, mount_path: str, files: Mapping[str, bytes]) -> None:
        folder = self._inside(mount_path)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            if not (folder / name).exists() or (folder / name).read_bytes() != content:
                (folder / ".new").write_bytes(content)
                (folder / ".new").replace(folder / name)
        for path in folder.iterdir():
            if path.is_file() and path.name not in files:
                path.unlink()

    def _inside(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def _outside(self, value: str) -> str:
        """A path in a mount becomes the real one. Below an empty folder such as /tmp, it must mean the host's file."""
        empty = {volume["name"] for volume in self._spec.get("volumes", ()) if "emptyDir" in volume}
        mounts = [{"name": "", "mountPath": ACCOUNT}, *self.container.get("volumeMounts", ())]
        for mount in mounts:
            path = mount["mountPath"].rstrip("/")
            if value == path or (value.startswith(f"{path}/") and mount["name"] not in empty):
                return str(self._inside(value))
        return value

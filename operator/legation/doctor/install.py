"""The installation as the user may read it. What several checks need is read once."""

import asyncio
import posixpath
from dataclasses import dataclass
from functools import cached_property

from legation.api import trust
from legation.api.base import Json, Key
from legation.api.target import Target
from legation.api.trust import AgentTrust
from legation.client.actions import Kind
from legation.doctor.findings import CannotCheckError
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube import resources, secrets
from legation.kube.client import ApiError, Client

_OPERATORS = "app.kubernetes.io/name=legation,app.kubernetes.io/component=operator"
_USUAL_NAMESPACE = "legation-system"


@dataclass(frozen=True)
class Operator:
    """Its Deployment, whose arguments are the chart's values."""

    namespace: str
    release: str
    pod: Json

    @property
    def logs(self) -> str:
        return f"`kubectl -n {self.namespace} logs deployment/{self.release}`"

    @property
    def _container(self) -> Json:
        containers = self.pod["containers"]
        return dict(next((one for one in containers if one["name"] == "operator"), containers[0]))

    def flag(self, name: str) -> str:
        """Empty if it is not given, and `true` for a switch."""
        given = (argument.partition("=") for argument in reversed(self._container.get("args", ())))
        return next((value if equals else "true" for flag, equals, value in given if flag == f"--{name}"), "")

    def source_of(self, file: str) -> tuple[resources.Resource, str, str] | None:
        """The kind, the name and the key of what is mounted as `file`."""
        volumes = {volume["name"]: volume for volume in self.pod.get("volumes", ())}
        for mount in sorted(self._container.get("volumeMounts", ()), key=lambda mount: -len(mount["mountPath"])):
            if (inside := posixpath.relpath(posixpath.join("/", file), mount["mountPath"])).startswith("../"):
                continue
            path = posixpath.normpath(posixpath.join(mount.get("subPath", ""), inside))
            for resource, type, name in (
                (resources.CONFIG_MAPS, "configMap", "name"),
                (resources.SECRETS, "secret", "secretName"),
            ):
                if source := volumes[mount["name"]].get(type):
                    renamed = {item["path"]: item["key"] for item in source.get("items", ())}
                    return resource, source[name], renamed.get(path, path)
            break
        return None


class Install:
    def __init__(self, client: Client, *, namespace: str, operator_namespace: str) -> None:
        """An empty `namespace` is all of them, and an empty `operator_namespace` is searched for."""
        self.client = client
        self.namespace = namespace
        self._operator_namespace = operator_namespace

    @cached_property
    def operators(self) -> asyncio.Task[list[Operator]]:
        return asyncio.create_task(self._find_operators())

    @cached_property
    def targets(self) -> asyncio.Task[list[Target]]:
        return asyncio.create_task(self.every(Target))

    async def operator(self) -> Operator:
        if len(found := await self.operators) != 1:
            raise CannotCheckError("This needs the settings of the one operator.")
        return found[0]

    async def trust(self) -> AgentTrust | None:
        body = await self.client.get(resource_of(AgentTrust), trust.DEFAULT)
        return AgentTrust.model_validate(body) if body else None

    async def every(self, kind: type[Kind]) -> list[Kind]:
        namespace = self.namespace if kind.namespaced else ""
        try:
            bodies = await self.client.list(resource_of(kind), namespace)
        except ApiError as error:
            if error.status == 404:
                raise CannotCheckError(f"This cluster has no kind {kind.__name__}.") from None
            if error.status == 403 and kind.namespaced and not namespace:
                raise CannotCheckError(
                    f"You may not list {kind.plural} in every namespace; name one with -n."
                ) from None
            raise
        return [kind.model_validate(body) for body in bodies]

    async def secret(self, key: Key) -> dict[str, bytes]:
        """Empty if there is none."""
        return secrets.decode(await self.client.get(resources.SECRETS, key) or {})

    async def _find_operators(self) -> list[Operator]:
        try:
            found = await self._deployments(self._operator_namespace)
        except ApiError as error:
            if error.status != 403 or self._operator_namespace:
                raise
            try:
                found = await self._deployments(_USUAL_NAMESPACE)
            except Failure:
                found = []
            if not found:
                raise CannotCheckError(
                    "You may not search for the operator's Deployment; say where it is with --operator-namespace."
                ) from None
        return [Operator(*resources.key_of(body), body["spec"]["template"]["spec"]) for body in found]

    async def _deployments(self, namespace: str) -> list[Json]:
        return await self.client.list(resources.DEPLOYMENTS, namespace, labelSelector=_OPERATORS)

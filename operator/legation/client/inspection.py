"""Reads from a Target's cluster through its agent, with the user's own rights on the hub."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from pydantic import ValidationError

from legation.api import conditions, names
from legation.api.base import Json, LocalRef
from legation.api.inspection import TargetInspection, TargetInspectionSpec
from legation.api.target import Target
from legation.client.actions import fetch
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube.client import ApiError, Client
from legation.protocol import sealing
from legation.protocol.inspection import Answer, check

_INSPECTIONS = resource_of(TargetInspection)


class Inspector:
    def __init__(self, client: Client, target: Target, seconds: int, warn: Callable[[str], None]) -> None:
        """Each read waits for the agent for `seconds`."""
        self._client = client
        self._target = target
        self._seconds = seconds
        self._warn = warn
        self._key = sealing.new_key()

    async def read(self, path: str, query: Mapping[str, str] | None = None, accept: str = "") -> Answer:
        """Whatever the cluster answers. Raises NotInspectableError, or Failure if no answer is to be had."""
        made = TargetInspection.model_validate(await self._create(path, query or {}, accept))
        try:
            async with asyncio.timeout(self._seconds):
                return Answer.unseal(await self._answer_to(made), self._key, made.id)
        except TimeoutError:
            raise Failure(await self._why_unanswered()) from None

    async def _create(self, path: str, query: Mapping[str, str], accept: str) -> Json:
        namespace, name = self._target.key
        try:
            spec = TargetInspectionSpec(
                target_ref=LocalRef(name=name),
                path=path,
                query=dict(query),
                accept=accept,
                recipient=sealing.recipient_of(self._key),
                timeout_seconds=self._seconds,
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise Failure(f"the request's {first['loc'][0]} is not valid: {first['msg']}") from None
        check(spec, self._target.inspectable or None)
        body = _INSPECTIONS.typed({"metadata": {"generateName": f"{names.shorten(name, 40)}-"}, "spec": spec.wire()})
        try:
            return await self._client.request("POST", _INSPECTIONS.path(namespace), body, warn=self._warn)
        except ApiError as error:
            _, is_ours, cause = str(error).partition(" denied the request: ")
            if not is_ours and error.status == 403:
                raise Failure(f"{error}; an administrator can bind the chart's target-inspector ClusterRole") from None
            raise Failure(cause if is_ours else str(error)) from None

    async def _answer_to(self, made: TargetInspection) -> str:
        """A watch that breaks is begun again from the same version, which still has the answer."""
        (namespace, name), since = made.key, made.metadata.resource_version
        while True:
            watch = self._client.watch(
                _INSPECTIONS, namespace, since, self._seconds + 1, fieldSelector=f"metadata.name={name}"
            )
            try:
                async with contextlib.aclosing(watch):
                    async for event in watch:
                        if answer := event["object"].get("status", {}).get("answer"):
                            return str(answer)
            except ApiError as error:
                if error.status == 410:
                    since = ""
                elif 400 <= error.status < 500:
                    raise
            await asyncio.sleep(0.25)

    async def _why_unanswered(self) -> str:
        target = await fetch(self._client, Target, self._target.key)
        waited, connected = f"no answer came in {self._seconds} s", target.status.condition(conditions.AGENT_CONNECTED)
        if target.revoked:
            return f"{waited}: Target {target.key[1]} is revoked"
        if connected is None or not connected.holds:
            return f"{waited}: Target {target.key[1]} is offline"
        return (
            f"{waited}, though the agent of Target {target.key[1]} was reporting. It may just have gone offline; "
            "otherwise its log says why the gateway gives it no work"
        )

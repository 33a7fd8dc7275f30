"""Asks the API server what the author of a request may do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from legation.api import keys
from legation.api.base import Key, Object
from legation.api.host import AgentHost
from legation.api.release import Release
from legation.api.target import Target
from legation.kube.client import Client
from legation.kube.resources import ACCESS_REVIEWS


@dataclass(frozen=True)
class Author:
    client: Client
    userinfo: Mapping[str, Any]
    warnings: list[str]
    """Shown to them by kubectl."""

    @property
    def name(self) -> str:
        return str(self.userinfo.get("username", ""))

    async def may_inject(self, release: Key) -> bool:
        return await self._may(keys.INJECT_VERB, keys.GROUP, Release.plural, release)

    async def may_enrol(self, host: Key) -> bool:
        return await self._may(keys.ENROL_VERB, keys.GROUP, AgentHost.plural, host)

    async def may_administer(self, target: Key) -> bool:
        return await self._may(keys.ADMINISTER_VERB, keys.GROUP, Target.plural, target)

    async def may_inspect(self, target: Key) -> bool:
        return await self._may(keys.INSPECT_VERB, keys.GROUP, Target.plural, target)

    async def may_approve(self, kind: type[Object], key: Key) -> bool:
        return await self._may(keys.APPROVE_VERB, keys.GROUP, kind.plural, key)

    async def may_get_config_map(self, config_map: Key) -> bool:
        return await self._may("get", "", "configmaps", config_map)

    async def may_get_secret(self, secret: Key) -> bool:
        """With an empty name: every Secret of the namespace."""
        return await self._may("get", "", "secrets", secret)

    async def _may(self, verb: str, group: str, resource: str, key: Key) -> bool:
        spec = {
            "user": self.name,
            **{field: self.userinfo[field] for field in ("uid", "groups", "extra") if field in self.userinfo},
            "resourceAttributes": {
                "verb": verb,
                "group": group,
                "resource": resource,
                "namespace": key[0],
                "name": key[1],
            },
        }
        review = await self.client.create(ACCESS_REVIEWS, {"metadata": {}, "spec": spec})
        return review["status"].get("allowed") is True

"""The ServiceAccount of one ability, and the namespaces in which the chart has given it rights."""

import re
from collections.abc import Sequence
from datetime import timedelta
from time import monotonic
from typing import Self

from legation.api.base import LABEL, Key
from legation.api.login import Login
from legation.api.report import MAX_NAMESPACES
from legation.errors import Failure
from legation.kube.client import Client
from legation.kube.remote import Remote

_TOKEN_LIFETIME = timedelta(minutes=30)  # longer than any change takes
_REUSE_SECONDS = 300


class Account:
    def __init__(self, local: Client, key: Key, namespaces: Sequence[str]) -> None:
        self.namespaces = tuple(namespaces)
        self._local = local
        self._key = key
        self._login: Login | None = None
        self._renew_at = 0.0

    @classmethod
    def from_flags(cls, local: Client, ability: str, account: str, namespaces: str) -> Self | None:
        """None if the ability is off."""
        if not (listed := namespaces.replace(",", " ").split()):
            return None
        if len(listed) > MAX_NAMESPACES or not all(len(one) < 64 and re.fullmatch(LABEL, one) for one in listed):
            raise Failure(f"--{ability}-namespaces must be the names of up to {MAX_NAMESPACES} namespaces")
        home, _, name = account.partition("/")
        if not home or not name:
            raise Failure(f"--{ability}-namespaces needs --{ability}-account, as NAMESPACE/NAME")
        return cls(local, (home, name), listed)

    async def login(self) -> Login:
        if self._login is None or monotonic() > self._renew_at:
            if not (ca := self._local.config.authorities):
                raise Failure("the agent's kubeconfig for its own cluster must name that cluster's CA")
            token = await self._local.request_token(self._key, _TOKEN_LIFETIME)
            self._login, self._renew_at = Login(self._local.server, ca, token), monotonic() + _REUSE_SECONDS
        return self._login

    def forget_token(self) -> None:
        self._login = None

    async def why_unbound(self, namespace: str) -> str | None:
        """Every role of the chart's may get Deployments, so the lack of that means that none is bound."""
        login = await self.login()
        async with Remote(login.server, login.ca, login.token) as cluster:
            if await cluster.may("get", "apps", "deployments", namespace):
                return None
        return (
            f"ServiceAccount {'/'.join(self._key)} has no rights in the namespace {namespace}, which did not exist "
            "when the agent's chart was last applied. Once it does, `legation rotate target` applies that again"
        )

"""Which cluster's agent is calling the gateway, and whether a Target's agent can take work.

An agent never shows the gateway its token. It writes a public key into its TargetReport, where the API server has
checked the token, and signs its requests with that key. The key counts for as long as that token works. A rotation
writes the same key under the next token, so it interrupts nothing.
"""

import asyncio
from dataclasses import dataclass
from typing import Literal

from legation.api import names, times
from legation.api.base import Key
from legation.api.target import Target
from legation.errors import Stalled, Waiting
from legation.gateway.callers import ForbiddenError, UnauthorizedError
from legation.gateway.ratelimit import RateLimit
from legation.hub.context import Hub
from legation.hub.feature import Call
from legation.hub.installation import Installation
from legation.hub.reports import ReportSummary, is_connected
from legation.hub.target_tokens import TargetTokens
from legation.protocol import signing
from legation.reasons import Reason

Ability = Literal["inspect", "changes"]
_UNKNOWN_KEY = "the request is not signed with a key that this Target's agent has reported under a working token"


@dataclass(frozen=True)
class ClusterCaller:
    """One whose signature has been checked."""

    target: Key
    signing_key: str


class ClusterAgents:
    def __init__(self, hub: Hub, installation: Installation, tokens: TargetTokens) -> None:
        self.tokens = tokens
        self._now = hub.now
        self._targets = hub.cache.targets
        self._reports = hub.cache.reports
        self._installation = installation
        self._by_id = self._reports.index(lambda one: names.cluster_agent_id(*one.key) if one.signing_key else None)
        self._rate = RateLimit(100, "a cluster's agent may send {} requests a second")

    def recognise(self, call: Call) -> ClusterCaller:
        """By the signature alone, so that a stranger costs the API server nothing."""
        report = next(iter(self._by_id[call.id]), None)
        if report is None or report.signing_key is None:
            raise UnauthorizedError(_UNKNOWN_KEY)
        request = signing.Request(self._installation.url, call.id, call.path, call.body)
        try:
            request.verify(call.token, report.signing_key, self._now())
        except signing.SignatureError:
            raise UnauthorizedError(_UNKNOWN_KEY) from None
        self._rate.take(call.id)
        return ClusterCaller(report.key, report.signing_key)

    async def admit(self, call: Call) -> Target:
        return await self.confirm(self.recognise(call))

    async def check(self, caller: ClusterCaller) -> None:
        """Raises once the caller is cut off. While the caches say that it is not, this makes no call."""
        target, token_id = self._standing(caller)
        if not self.tokens.works(target, token_id):
            await self.confirm(caller)

    async def confirm(self, caller: ClusterCaller) -> Target:
        """Past the caches: a replica whose watch has stalled must give no work to an agent that is revoked."""
        target, token_id = self._standing(caller)
        live, is_stored = await asyncio.gather(
            self._targets.refresh(caller.target), self.tokens.is_stored(target, token_id)
        )
        target = _unless_cut_off(live)
        if not is_stored:  # a rotation may have retired it just now, on a report that has yet to arrive here
            await self._reports.refresh(caller.target)
            if not await self.tokens.is_stored(*self._standing(caller)):
                raise UnauthorizedError(_UNKNOWN_KEY)
        return target

    def namespaces(self, target: Target, ability: Ability) -> tuple[str, ...] | None:
        """Where its agent has that ability, or None if it has never reported. Raises Blocked if it has it nowhere."""
        name, report = target.key[1], self._reports.get(target.key)
        if target.revoked:
            raise Stalled(Reason.REVOKED, f"Target {name} is revoked")
        _ = self._installation.url  # which raises if there is no gateway
        if report is None or report.heard_at is None:
            return None
        value = f"set {ability}.namespaces in its chart's values"
        if report.abilities is None:
            message = f"The agent of Target {name} is of a version that only reports; upgrade it, and {value}"
            raise Waiting(Reason.AGENT_TOO_OLD, message)
        if not (namespaces := report.abilities.inspect if ability == "inspect" else report.abilities.changes):
            raise Waiting(Reason.ABILITY_OFF, f"The agent of Target {name} has {ability} off; {value}")
        if not self.tokens.works(target, report.credential_id):
            message = f"The agent of Target {name} has not reported with a working token of the hub's, which work needs"
            raise Waiting(Reason.AWAITING_AGENT, message)
        return namespaces

    def why_offline(self, target: Key) -> str | None:
        report: ReportSummary | None = self._reports.get(target)
        if is_connected(report, self._now()):
            return None
        last = f"last reported at {times.stamp(report.heard_at)}" if report and report.heard_at else "never reported"
        return f"Target {target[1]} is offline: its agent has {last}"

    def _standing(self, caller: ClusterCaller) -> tuple[Target, str | None]:
        """The caller's Target, and the token that vouches for its key."""
        target, report = _unless_cut_off(self._targets.get(caller.target)), self._reports.get(caller.target)
        if report is None or report.signing_key != caller.signing_key:
            raise UnauthorizedError(_UNKNOWN_KEY)
        return target, report.credential_id


def _unless_cut_off(target: Target | None) -> Target:
    if target is None or target.revoked or target.metadata.deletion_timestamp:
        raise ForbiddenError("this Target is revoked or deleted")
    return target

"""The cluster agent's way to the gateway, whose address and CAs it reads from its Target's status."""

import asyncio
from time import monotonic

from legation.agent.gateway import GatewayClient, UntrustedError
from legation.agent.link import Link
from legation.api import names
from legation.api.base import Model
from legation.errors import Failure
from legation.protocol import clusters
from legation.protocol.settings import Settings, Trust
from legation.protocol.signing import PrivateKeys

_REREAD_SECONDS = 30  # so that a fleet does not fall on the API server while the gateway is down


class ClusterGateway:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._client: GatewayClient | None = None
        self._settings: Settings | None = None
        self._read_at = float("-inf")
        self._reading = asyncio.Lock()

    async def call(self, action: clusters.Action, message: Model, keys: PrivateKeys) -> bytes:
        """After a failure the next call may read the status again. So a rotation of the CA need not wait for us."""
        client = self._client or await self._read()
        try:
            return await client.call_as_cluster(action, message, keys)
        except Failure as error:
            if isinstance(error, UntrustedError) or monotonic() - self._read_at > _REREAD_SECONDS:
                await self._read()
            raise

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    async def _read(self) -> GatewayClient:
        async with self._reading:
            if (connection := self._link.connection) is None:
                raise Failure("there is no credential")
            self._read_at = monotonic()
            if (address := await connection.gateway()) is None:
                raise Failure("the Target's status names no gateway yet; the hub needs the chart value gateway.url")
            agent_id = names.cluster_agent_id(*connection.target)
            settings = Settings(gateway_url=address.url, agent_id=agent_id, trust=Trust(ca_bundle=address.ca_bundle))
            if self._client is None or settings != self._settings:
                await self.close()
                self._client, self._settings = GatewayClient(settings), settings
            return self._client

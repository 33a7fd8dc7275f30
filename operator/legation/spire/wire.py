"""gRPC calls to a SPIRE server over a unix socket. This needs the extra `spire`, and is imported on first use."""

from importlib import resources
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from legation.errors import Waiting
from legation.reasons import Reason

_FILES = descriptor_pb2.FileDescriptorSet.FromString(resources.files(__package__).joinpath("server.binpb").read_bytes())
_MESSAGES = message_factory.GetMessages(_FILES.file, descriptor_pool.DescriptorPool())
_METHODS = {
    "ListEntries": ("entry.v1.Entry", "Listing", "Entries"),
    "GetEntry": ("entry.v1.Entry", "EntryID", "Entry"),
    "BatchCreateEntry": ("entry.v1.Entry", "Entries", "Results"),
    "BatchUpdateEntry": ("entry.v1.Entry", "Entries", "Results"),
    "BatchDeleteEntry": ("entry.v1.Entry", "EntryIDs", "Results"),
    "ListAgents": ("agent.v1.Agent", "Listing", "Agents"),
    "BanAgent": ("agent.v1.Agent", "AgentID", "Empty"),
    "DeleteAgent": ("agent.v1.Agent", "AgentID", "Empty"),
    "CreateJoinToken": ("agent.v1.Agent", "JoinTokenRequest", "JoinToken"),
    "GetBundle": ("bundle.v1.Bundle", "Empty", "Bundle"),
    "MintX509SVID": ("svid.v1.SVID", "MintRequest", "Minted"),
}
_OPTIONS = [
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
]
_UNREACHED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class Wire:
    def __init__(self, socket: str) -> None:
        self._channel = grpc.aio.insecure_channel(f"unix:{socket}", _OPTIONS)

    async def call(self, method: str, timeout: float, **fields: Any) -> Any:
        """The answer, or None for NOT_FOUND."""
        service, *names = _METHODS[method]
        request, answer = (_MESSAGES[f"legation.spire.{name}"] for name in names)
        path = f"/spire.api.server.{service}/{method}"
        send = self._channel.unary_unary(path, request.SerializeToString, answer.FromString)
        try:
            return await send(request(**fields), timeout=timeout)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return None
            if error.code() in _UNREACHED:
                raise ConnectionError("it does not answer") from None
            remedy = "; its ID must be in the server's admin_ids" * (error.code() == grpc.StatusCode.PERMISSION_DENIED)
            raise Waiting(
                Reason.SPIRE_REFUSED, f"SPIRE refused Legation's {method}: {error.details()}{remedy}."
            ) from None

    async def close(self) -> None:
        await self._channel.close()

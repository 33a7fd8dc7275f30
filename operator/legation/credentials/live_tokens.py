"""Tells the gateway whether the token that wrote a report still works. This is the `TargetTokens`."""

from collections.abc import Callable
from datetime import datetime

from legation.api.base import Key
from legation.api.target import Target
from legation.credentials.children import TokenSecret
from legation.credentials.identity import Identities, owners_of


class LiveTokens:
    def __init__(self, identities: Identities, clock: Callable[[], datetime]) -> None:
        self._identities = identities
        self._now = clock

    def works(self, target: Target, token_id: str | None) -> bool:
        return self._secret_of(target, token_id) is not None

    async def is_stored(self, target: Target, token_id: str | None) -> bool:
        if (cached := self._secret_of(target, token_id)) is None:
            return False
        found = await self._identities.secrets.refresh(cached.key)
        return found is not None and found.uid == cached.uid and not found.terminating

    def listen(self, lost: Callable[[Key], None]) -> None:
        def if_deleted(_: Key, old: TokenSecret | None, new: TokenSecret | None) -> None:
            for target in owners_of(old) if old and not new else ():
                lost(target)

        self._identities.secrets.listen(if_deleted)

    def _secret_of(self, target: Target, token_id: str | None) -> TokenSecret | None:
        account, now = self._identities.account_of(target), self._now()
        for secret in self._identities.secrets_of(target.key):
            if (claims := secret.claims) and claims.id == token_id and account and not secret.terminating:
                return secret if claims.account_uid == account.uid and claims.expires_at > now else None
        return None

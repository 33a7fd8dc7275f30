"""Who may propose and decide a change, and what a Target must have for that."""

from legation.admission.approvals import ApprovalRules
from legation.admission.refusals import BadRequestError, need_secret, same_spec
from legation.api import keys, login
from legation.api.change import ClusterChange
from legation.api.login import Login
from legation.api.target import Target
from legation.changeset import validation
from legation.errors import Blocked
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.resources import resource_of
from legation.kube import resources, secrets


class ChangeRules:
    def __init__(self, hub: Hub, *, enabled: bool) -> None:
        self._client = hub.client
        self._enabled = enabled
        self._hold = hub.hold
        self._now = hub.now
        self.approvals = ApprovalRules("change", hub.now)

    async def change(self, author: Author, new: ClusterChange, old: ClusterChange | None) -> None:
        notes = new.metadata.annotations
        try:
            validation.check_size(new.spec.steps)  # also of a restored change, which is never validated
        except Blocked as error:
            raise BadRequestError(str(error)) from None
        if old is None:
            if keys.BOOKED in notes:
                await self.approvals.check_restored(author, new)
                author.warnings.append(f"it has the annotation {keys.BOOKED}, so it is only a record, and never runs")
            else:
                self.approvals.check_proposed(author, new)
                await self._check_proposal(author, new)
            return
        if not same_spec(new, old):
            raise BadRequestError("a change's spec cannot be edited; propose another")
        if old.metadata.annotations.get(keys.BOOKED) not in (None, notes.get(keys.BOOKED)):
            raise BadRequestError(f"the annotation {keys.BOOKED} is final")
        await self.approvals.check_edited(author, new, old, self._too_late(old))

    async def target(self, author: Author, new: Target, old: Target | None) -> None:
        if (changes := new.spec.changes) is None or same_spec(new, old):
            return
        before = old.spec.changes if old else None
        for field, ref in (
            ("readLoginSecretRef", changes.read_login_secret_ref),
            ("loginSecretRef", changes.login_secret_ref),
        ):
            await need_secret(author, f"changes.{field}", new.key[0], ref)
            is_new = ref and not (before and ref in (before.read_login_secret_ref, before.login_secret_ref))
            if ref and is_new and (secret := await self._client.get(resources.SECRETS, (new.key[0], ref.name))):
                try:
                    Login.read(secrets.decode(secret).get(login.KEY), f"Secret {ref.name}")
                except Blocked as error:
                    raise BadRequestError(str(error)) from None
        restored = self._hold and old is None  # its changes may have been switched off after it got the login
        if changes.has_login and not (before and before.has_login) and not restored:
            try:
                new.changes_in_force(installation=self._enabled)
            except Blocked as error:
                raise BadRequestError(f"a first login for changes cannot be added yet. {error}") from None

    async def _check_proposal(self, author: Author, change: ClusterChange) -> None:
        # From the API server: the Target may have been applied a moment ago, in the same file.
        body = await self._client.get(resource_of(Target), change.target_key)
        try:
            if body is None and self._enabled:
                author.warnings.append(f"Target {change.target_key[1]} does not exist; the change waits for it")
                validation.validate(change.spec.steps, None)
                return
            target = Target.model_validate(body or {"metadata": {"name": change.target_key[1]}})
            changes = target.changes_in_force(installation=self._enabled)
            validation.validate(change.spec.steps, changes.namespaces)
        except Blocked as error:
            raise BadRequestError(str(error)) from None
        if not changes.has_login and changes.cluster_agent is None:
            raise BadRequestError(
                f"Target {target.key[1]} has no changes.loginSecretRef or runner to carry it out, and no clusterAgent"
            )

    def _too_late(self, change: ClusterChange) -> str | None:
        status = change.status
        if status.phase not in (None, "Proposed") or (status.expires_at and self._now() >= status.expires_at):
            return f"it is {'Expired' if status.phase == 'Proposed' else status.phase}; propose it again"
        return None

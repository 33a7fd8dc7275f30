"""Who may propose and decide a change, and what a Target must have for that."""

from legation.admission.refusals import BadRequestError, ForbiddenError, need_secret, same_spec
from legation.api import keys, login, times
from legation.api.change import ClusterChange
from legation.api.login import Login
from legation.api.target import Target
from legation.changeset import validation
from legation.errors import Blocked
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.resources import resource_of
from legation.kube import resources, secrets

_DECISIONS = (keys.APPROVED_BY, keys.REJECTED_BY)
_FINAL = (keys.PROPOSED_BY, keys.DECIDED, keys.BOOKED, *_DECISIONS)
_MACHINES = ("system:serviceaccount:", "system:node:", "system:bootstrap:", "system:kube-", "system:anonymous")


class ChangeRules:
    def __init__(self, hub: Hub, *, enabled: bool) -> None:
        self._client = hub.client
        self._enabled = enabled
        self._hold = hub.hold
        self._now = hub.now

    def stamps(self, author: Author, new: ClusterChange, old: ClusterChange | None) -> dict[str, str]:
        """The annotations that the mutating webhook writes, over whatever was sent."""
        notes = new.metadata.annotations
        if old is None:
            return {} if keys.BOOKED in notes else {keys.PROPOSED_BY: author.name}
        if _decisions(new) and not _decisions(old):
            return {keys.DECIDED: f"{times.stamp(self._now())} {old.status.preview_digest or ''}"}
        return {}

    async def change(self, author: Author, new: ClusterChange, old: ClusterChange | None) -> None:
        notes = new.metadata.annotations
        try:
            validation.check_size(new.spec.steps)  # also of a restored change, which is never validated
        except Blocked as error:
            raise BadRequestError(str(error)) from None
        if old is None:
            if keys.BOOKED in notes:
                if not await author.may_approve(new.key):  # it could claim any approval and outcome
                    raise ForbiddenError(
                        f"restoring a change that has {keys.BOOKED} needs the verb {keys.APPROVE_VERB}"
                    )
                author.warnings.append(f"it has the annotation {keys.BOOKED}, so it is only a record, and never runs")
            elif _decisions(new) or keys.DECIDED in notes:
                raise BadRequestError(
                    "a change cannot be decided as it is proposed; somebody else does that afterwards"
                )
            elif notes.get(keys.PROPOSED_BY) != author.name:
                raise ForbiddenError(f"{keys.PROPOSED_BY} must be the proposer's own name")
            else:
                await self._check_proposal(author, new)
            return
        if not same_spec(new, old):
            raise BadRequestError("a change's spec cannot be edited; propose another")
        before = old.metadata.annotations
        altered = {name for name in _FINAL if notes.get(name) != before.get(name)}
        if undone := altered & {*before, keys.PROPOSED_BY}:
            raise BadRequestError(f"the annotation {min(undone)} is final")
        if altered - {keys.BOOKED}:
            await self._check_decision(author, new, old)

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
        if not changes.has_login:
            raise BadRequestError(f"Target {target.key[1]} has no changes.loginSecretRef or runner to carry it out")

    async def _check_decision(self, author: Author, new: ClusterChange, old: ClusterChange) -> None:
        if _decisions(old):
            raise BadRequestError("it has been decided, and a decision is final")
        if len(made := _decisions(new)) != 1:
            raise BadRequestError(f"decide with one of the annotations {' and '.join(_DECISIONS)}")
        if author.name.startswith(_MACHINES):
            raise ForbiddenError(f"a person decides a change, and {author.name} is a ServiceAccount or another machine")
        if not await author.may_approve(new.key):
            raise ForbiddenError(
                f"{author.name} needs the verb {keys.APPROVE_VERB} on clusterchanges; "
                "an administrator can bind the chart's change-approver ClusterRole"
            )
        if new.metadata.annotations[made[0]] != author.name:
            raise ForbiddenError(f"one decides only under one's own name, which here is {author.name}")
        if made[0] == keys.APPROVED_BY and author.name == old.metadata.annotations.get(keys.PROPOSED_BY):
            raise ForbiddenError("whoever proposed a change cannot approve it")
        status = old.status
        if status.phase not in (None, "Proposed") or (status.expires_at and self._now() >= status.expires_at):
            raise BadRequestError(
                f"it is {'Expired' if status.phase == 'Proposed' else status.phase}; propose it again"
            )
        if made[0] == keys.APPROVED_BY and status.preview_digest is None:
            raise BadRequestError("it has no preview yet, and an approval is for a preview; see `legation change show`")


def _decisions(change: ClusterChange) -> list[str]:
    return [name for name in _DECISIONS if name in change.metadata.annotations]

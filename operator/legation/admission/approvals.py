"""Who may decide a ClusterChange or an AgentRun: a person with the verb `approve`, once, and never its proposer."""

from collections.abc import Callable
from datetime import datetime

from legation.admission.refusals import BadRequestError, ForbiddenError
from legation.api import keys, times
from legation.api.approval import DECISIONS
from legation.api.change import ClusterChange
from legation.api.run import AgentRun
from legation.hub.author import Author

Work = ClusterChange | AgentRun
_FINAL = (keys.PROPOSED_BY, keys.DECIDED, *DECISIONS)
_MACHINES = ("system:serviceaccount:", "system:node:", "system:bootstrap:", "system:kube-", "system:anonymous")


class ApprovalRules:
    def __init__(self, noun: str, now: Callable[[], datetime]) -> None:
        """`noun` is the kind's word in commands and in the chart's roles."""
        self._noun = noun
        self._now = now

    def stamps(self, author: Author, new: Work, old: Work | None) -> dict[str, str]:
        """The annotations that the mutating webhook writes, over whatever was sent."""
        if old is None:
            return {} if keys.BOOKED in new.metadata.annotations else {keys.PROPOSED_BY: author.name}
        if decisions(new) and not decisions(old):
            return {keys.DECIDED: f"{times.stamp(self._now())} {old.status.preview_digest or ''}"}
        return {}

    async def check_restored(self, author: Author, new: Work) -> None:
        if not await author.may_approve(type(new), new.key):  # it could claim any approval and outcome
            raise ForbiddenError(f"restoring a {self._noun} that has {keys.BOOKED} needs the verb {keys.APPROVE_VERB}")

    def check_proposed(self, author: Author, new: Work) -> None:
        if decisions(new) or keys.DECIDED in new.metadata.annotations:
            raise BadRequestError(
                f"a {self._noun} cannot be decided as it is proposed; somebody else does that afterwards"
            )
        if new.metadata.annotations.get(keys.PROPOSED_BY) != author.name:
            raise ForbiddenError(f"{keys.PROPOSED_BY} must be the proposer's own name")

    async def check_edited(self, author: Author, new: Work, old: Work, too_late: str | None) -> None:
        """`too_late` says why it can no longer be decided, if so."""
        notes, before = new.metadata.annotations, old.metadata.annotations
        altered = {name for name in _FINAL if notes.get(name) != before.get(name)}
        if undone := altered & {*before, keys.PROPOSED_BY}:
            raise BadRequestError(f"the annotation {min(undone)} is final")
        if not altered:
            return
        if decisions(old):
            raise BadRequestError("it has been decided, and a decision is final")
        if len(made := decisions(new)) != 1:
            raise BadRequestError(f"decide with one of the annotations {' and '.join(DECISIONS)}")
        await self._check_decider(author, new, made[0])
        if too_late:
            raise BadRequestError(too_late)
        if made[0] == keys.APPROVED_BY and old.status.preview_digest is None:
            raise BadRequestError(
                f"it has no preview yet, and an approval is for a preview; see `legation {self._noun} show`"
            )

    async def _check_decider(self, author: Author, new: Work, decision: str) -> None:
        notes = new.metadata.annotations
        if author.name.startswith(_MACHINES):
            raise ForbiddenError(
                f"a person decides a {self._noun}, and {author.name} is a ServiceAccount or another machine"
            )
        if not await author.may_approve(type(new), new.key):
            raise ForbiddenError(
                f"{author.name} needs the verb {keys.APPROVE_VERB} on {new.plural}; "
                f"an administrator can bind the chart's {self._noun}-approver ClusterRole"
            )
        if notes[decision] != author.name:
            raise ForbiddenError(f"one decides only under one's own name, which here is {author.name}")
        if decision == keys.APPROVED_BY and keys.PROPOSED_BY not in notes:
            raise ForbiddenError(
                f"nothing says who proposed this {self._noun}, so it cannot be approved; make it again"
            )
        if decision == keys.APPROVED_BY and author.name == notes.get(keys.PROPOSED_BY):
            raise ForbiddenError(f"whoever proposed a {self._noun} cannot approve it")


def decisions(work: Work) -> list[str]:
    return [name for name in DECISIONS if name in work.metadata.annotations]

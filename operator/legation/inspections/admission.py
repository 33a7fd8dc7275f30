"""Who may inspect a Target, and whether its agent could answer."""

from legation.admission.refusals import BadRequestError, ForbiddenError, same_spec
from legation.api import keys, names
from legation.api.inspection import TargetInspection
from legation.errors import Blocked
from legation.gateway.cluster_agents import ClusterAgents
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.inspections.store import Inspections
from legation.protocol import inspection

MAX_OPEN = 32
MAX_KEPT = 8 << 20
"""The bytes of one Target's answers that have yet to be deleted."""


def stamp(author: Author, new: TargetInspection, old: TargetInspection | None) -> dict[str, str]:
    return {} if old else {keys.WRITTEN_BY: author.name}


class InspectionRules:
    def __init__(self, hub: Hub, inspections: Inspections, agents: ClusterAgents) -> None:
        self._hub = hub
        self._inspections = inspections
        self._agents = agents

    async def check(self, author: Author, new: TargetInspection, old: TargetInspection | None) -> None:
        user = old.metadata.annotations.get(keys.WRITTEN_BY) if old else author.name
        if new.metadata.annotations.get(keys.WRITTEN_BY) != user:
            raise ForbiddenError(f"the annotation {keys.WRITTEN_BY} must name whoever made the inspection")
        if same_spec(new, old):
            return
        if not await author.may_inspect(key := new.target_key):
            raise ForbiddenError(
                f"{author.name} needs the verb {keys.INSPECT_VERB} on Target {key[1]}; "
                "an administrator can bind the chart's target-inspector ClusterRole"
            )
        if self._hub.hold:
            raise BadRequestError("the hub is on hold, and gives its agents no work")
        if (target := self._hub.cache.targets.get(key) or await self._hub.cache.targets.refresh(key)) is None:
            raise BadRequestError(f"Target {key[1]} does not exist")
        try:
            inspection.check(new.spec, self._agents.namespaces(target, "inspect"))
        except (Blocked, inspection.NotInspectableError) as error:
            raise BadRequestError(str(error)) from None
        self._check_room(new)
        if offline := self._agents.why_offline(key):
            author.warnings.append(f"{offline}. This waits for it for {new.spec.timeout_seconds} s.")

    def _check_room(self, new: TargetInspection) -> None:
        others, now = self._inspections.by_agent[names.cluster_agent_id(*new.target_key)], self._hub.now()
        if sum(other.is_open(now) for other in others) >= MAX_OPEN:
            raise BadRequestError(f"{MAX_OPEN} inspections of this Target are waiting already; try again later")
        if sum(other.answer_size for other in others) > MAX_KEPT:
            raise BadRequestError(f"this Target has just given {MAX_KEPT >> 20} MiB of answers; try again in 10 s")

"""What the webhook refuses of runs, and of the access that a Target gives them."""

from legation.admission.approvals import ApprovalRules, decisions
from legation.admission.refusals import BadRequestError, ForbiddenError, check_depth, need_secret, same_spec
from legation.api import keys
from legation.api.base import Object
from legation.api.run import ENDINGS, SPEC_LIMIT, AgentRun, RunTemplate
from legation.api.target import Target
from legation.errors import Blocked
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.run_records import RunRecord
from legation.reasons import Reason
from legation.runs import secrets
from legation.runs.placement import Placement
from legation.runs.reviews import Reviews
from legation.runs.types import RunTypes


class RunRules:
    def __init__(self, hub: Hub, types: RunTypes, placement: Placement, reviews: Reviews) -> None:
        self._now = hub.now
        self._operator = f"system:serviceaccount:{hub.namespace}:{hub.release}"
        self._types = types
        self._placement = placement
        self._reviews = reviews
        self._approvals = ApprovalRules("run", hub.now)

    async def target(self, author: Author, new: Target, old: Target | None) -> None:
        if (access := new.spec.access) is None or same_spec(new, old):
            return
        await need_secret(author, "access.adminLoginSecretRef", new.key[0], access.admin_login_secret_ref)
        if (old is None or old.spec.access != access) and not await author.may_administer(new.key):
            raise ForbiddenError(
                "spec.access decides which cluster this Target's runs administer, and which agent gets its token, "
                f"so {author.name} needs the verb {keys.ADMINISTER_VERB} on it"
            )

    def stamps(self, author: Author, new: AgentRun, old: AgentRun | None) -> dict[str, str]:
        """A schedule's run comes with the name of whoever wrote its template.

        A restored run may name any proposer, so it must keep the mark that keeps it from running.
        """
        if author.name == self._operator:
            return {}
        return dropped(new, old, keys.PROPOSED_BY, keys.BOOKED) | self._approvals.stamps(author, new, old)

    async def run(self, author: Author, new: AgentRun, old: AgentRun | None) -> None:
        check_depths(new.spec)
        if old is not None:
            if not same_spec(new, old):
                raise BadRequestError("a run's spec cannot be changed; make another AgentRun")
            await self._approvals.check_edited(author, new, old, self._too_late(old))
            return
        if author.name == self._operator:  # for a schedule, whose author has passed these checks
            return
        await self.check_work(author, new)
        if new.booked_as is not None:
            if decisions(new):
                await self._approvals.check_restored(author, new)
            author.warnings.append(f"it has the annotation {keys.BOOKED}, so it is kept as a record and never run")
            return
        self._approvals.check_proposed(author, new)
        try:
            author.warnings.extend(filter(None, [self._placement.check(new, self._now())]))
        except Blocked as error:
            raise (ForbiddenError if error.reason == Reason.NOT_ALLOWED else BadRequestError)(str(error)) from None

    async def check_work(self, author: Author, run: AgentRun, prefix: str = "") -> None:
        """Whether the author may ask for this, whenever it is to run. `prefix` leads from the spec to the work."""
        spec, namespace = run.spec, run.key[0]
        if (size := len(spec.model_dump_json(exclude_defaults=True).encode())) > SPEC_LIMIT:
            raise BadRequestError(f"the spec is {size} bytes as JSON, and the limit is {SPEC_LIMIT}")
        await self._types.of(run).admit(author, run)
        await secrets.check_access(author, namespace, spec, prefix)
        for name in ref.names if (ref := spec.plays.config_map_ref) else ():
            if not await author.may_get_config_map((namespace, name)):
                raise ForbiddenError(
                    f"configMapRef names ConfigMap {namespace}/{name}, so {author.name} needs `get` on it"
                )
        known = RunRecord(id="", run=run.key, host=spec.agent_host_ref.name if spec.agent_host_ref else None)
        if (mode := self._reviews.required(run, known)) != spec.approval:
            author.warnings.append(f"by an administrator's rule, its approval is {mode}")

    def _too_late(self, run: AgentRun) -> str | None:
        status = run.status
        if status.phase in ("Running", *ENDINGS):
            return f"it is {status.phase}, so there is nothing to decide"
        if status.not_after and self._now() >= status.not_after:
            return "its time has passed; make another run"
        return None


def dropped(new: Object, old: Object | None, *names: str) -> dict[str, str]:
    """Those of these annotations that a write would remove, as `kubectl replace` does, to be put back."""
    before = old.metadata.annotations if old else {}
    return {name: before[name] for name in names if name in before and name not in new.metadata.annotations}


def check_depths(spec: RunTemplate) -> None:
    check_depth("extraVars", spec.plays.extra_vars)
    for number, step in enumerate((spec.kubernetes and spec.kubernetes.steps) or ()):
        objects = step.apply or step.delete
        check_depth(f"steps[{number}]", *(objects.manifests if objects else ()))
        check_depth(f"steps[{number}]", step.helm_upgrade.values if step.helm_upgrade else None)

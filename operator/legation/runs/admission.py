"""What the webhook refuses of runs, and of the access that a Target gives them."""

from legation.admission.refusals import BadRequestError, ForbiddenError, check_depth, need_secret, same_spec
from legation.api import keys
from legation.api.run import SPEC_LIMIT, AgentRun, AgentRunSpec
from legation.api.target import Target
from legation.errors import Blocked
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.reasons import Reason
from legation.runs.placement import Placement
from legation.runs.types import RunTypes


class RunRules:
    def __init__(self, hub: Hub, types: RunTypes, placement: Placement) -> None:
        self._now = hub.now
        self._types = types
        self._placement = placement

    async def target(self, author: Author, new: Target, old: Target | None) -> None:
        if (access := new.spec.access) is None or same_spec(new, old):
            return
        await need_secret(author, "access.adminLoginSecretRef", new.key[0], access.admin_login_secret_ref)
        if (old is None or old.spec.access != access) and not await author.may_administer(new.key):
            raise ForbiddenError(
                "spec.access decides which cluster this Target's runs administer, and which agent gets its token, "
                f"so {author.name} needs the verb {keys.ADMINISTER_VERB} on it"
            )

    async def run(self, author: Author, new: AgentRun, old: AgentRun | None) -> None:
        _check_depths(new.spec)
        if old is not None:
            if not same_spec(new, old):
                raise BadRequestError("a run's spec cannot be changed; make another AgentRun")
            return
        spec, namespace, plays = new.spec, new.key[0], new.spec.plays
        if (size := len(spec.model_dump_json(exclude_none=True).encode())) > SPEC_LIMIT:
            raise BadRequestError(f"the spec is {size} bytes as JSON, and the limit is {SPEC_LIMIT}")
        await self._types.of(new).admit(author, new)
        await need_secret(author, "git.secretRef", namespace, plays.git.secret_ref if plays.git else None)
        if (ref := plays.config_map_ref) and not await author.may_get_config_map((namespace, ref.name)):
            raise ForbiddenError(
                f"configMapRef names ConfigMap {namespace}/{ref.name}, so {author.name} needs `get` on it"
            )
        if new.booked_as is not None:
            author.warnings.append(f"it has the annotation {keys.BOOKED}, so it is kept as a record and never run")
            return
        try:
            author.warnings.extend(filter(None, [self._placement.check(new, self._now())]))
        except Blocked as error:
            raise (ForbiddenError if error.reason == Reason.NOT_ALLOWED else BadRequestError)(str(error)) from None


def _check_depths(spec: AgentRunSpec) -> None:
    check_depth("extraVars", spec.plays.extra_vars)
    for number, step in enumerate((spec.kubernetes and spec.kubernetes.steps) or ()):
        objects = step.apply or step.delete
        check_depth(f"steps[{number}]", *(objects.manifests if objects else ()))
        check_depth(f"steps[{number}]", step.helm_upgrade.values if step.helm_upgrade else None)

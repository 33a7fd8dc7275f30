"""What the webhook refuses of runs."""

import re

from legation.admission.author import Author
from legation.admission.refusals import BadRequestError, ForbiddenError, check_depth, need_secret, same_spec
from legation.api import keys, times
from legation.api.run import SPEC_LIMIT, AgentRun, AgentRunSpec, Ansible
from legation.api.steps import Step
from legation.errors import Blocked
from legation.hub.dispatch import RunDispatch


class RunRules:
    def __init__(self, dispatch: RunDispatch) -> None:
        self._dispatch = dispatch

    async def run(self, author: Author, new: AgentRun, old: AgentRun | None) -> None:
        _check_depths(new.spec)
        if old is not None:
            if not same_spec(new, old):
                raise BadRequestError("a run's spec cannot be changed; make another AgentRun")
            return
        spec, namespace, plays = new.spec, new.key[0], new.spec.plays
        if (size := len(spec.model_dump_json(exclude_none=True).encode())) > SPEC_LIMIT:
            raise BadRequestError(f"the spec is {size} bytes as JSON, and the limit is {SPEC_LIMIT}")
        if spec.ansible is not None:
            _check_groups(spec.ansible)
            await need_secret(author, "ansible.credentialsSecretRef", namespace, spec.ansible.credentials_secret_ref)
        if spec.kubernetes is not None:
            for number, step in enumerate(spec.kubernetes.steps or ()):
                _check_step(author, number, step)
            if not await author.may_administer((namespace, target := spec.kubernetes.target_ref.name)):
                raise ForbiddenError(
                    f"this run acts as the cluster's administrator, so {author.name} needs the verb "
                    f"{keys.ADMINISTER_VERB} on Target {namespace}/{target}; "
                    "an administrator can bind the chart's target-administrator ClusterRole"
                )
        await need_secret(author, "git.secretRef", namespace, plays.git.secret_ref if plays.git else None)
        if (ref := plays.config_map_ref) and not await author.may_get_config_map((namespace, ref.name)):
            raise ForbiddenError(f"configMapRef names ConfigMap {namespace}/{ref.name}, so {author.name} needs `get` on it")
        if new.booked_as is not None:
            author.warnings.append(f"it has the annotation {keys.BOOKED}, so it is kept as a record and never run")
            return
        try:
            author.warnings.extend(filter(None, [self._dispatch.check(new, times.now())]))
        except Blocked as error:
            raise (ForbiddenError if error.reason == "NotAllowed" else BadRequestError)(str(error)) from None


def _check_depths(spec: AgentRunSpec) -> None:
    check_depth("extraVars", spec.plays.extra_vars)
    for number, step in enumerate((spec.kubernetes and spec.kubernetes.steps) or ()):
        objects = step.apply or step.delete
        check_depth(f"steps[{number}]", *(objects.manifests if objects else ()))
        check_depth(f"steps[{number}]", step.helm_upgrade.values if step.helm_upgrade else None)


def _check_groups(ansible: Ansible) -> None:
    for group, members in ansible.groups.items():
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,62}", group) or group in ("all", "ungrouped"):
            raise BadRequestError(f"the group {group[:80]!r} needs a name of letters, digits and underscores, and its own")
        if strangers := set(members) - set(ansible.hosts):
            raise BadRequestError(f"the group {group} has {min(strangers)}, which ansible.hosts does not list")


def _check_step(author: Author, number: int, step: Step) -> None:
    for manifest in objects.manifests if (objects := step.apply or step.delete) else ():
        metadata = manifest.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if not all(isinstance(text, str) and text for text in (manifest.get("apiVersion"), manifest.get("kind"), name)):
            raise BadRequestError(f"steps[{number}] has a manifest without apiVersion, kind or metadata.name")
        if manifest["kind"] == "Secret" and (manifest.get("data") or manifest.get("stringData")):
            author.warnings.append(f"steps[{number}] holds a Secret's values, which whoever may read runs can see")

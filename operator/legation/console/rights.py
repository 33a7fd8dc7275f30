"""What the user may do, so that a page offers no action that the hub would refuse. The hub still decides each."""

from time import monotonic

from legation.api import keys
from legation.api.base import Json
from legation.console.standing import Standing
from legation.kube.client import ApiError, Client
from legation.kube.resources import RULES_REVIEWS

_FRESH_SECONDS = 10


class Rights:
    def __init__(self, client: Client, standing: Standing) -> None:
        self._client = client
        self._standing = standing
        self._rules: dict[str, tuple[float, list[Json] | None]] = {}

    async def lack(self, verbs: str, plural: str, namespace: str, name: str = "") -> str:
        """Why the user cannot use all of `verbs`, which are separated by spaces. Empty if they can, or may."""
        if (rules := await self._rules_in(namespace)) is None:
            return ""
        group = "" if plural in ("secrets", "serviceaccounts/token") else keys.GROUP
        for verb in verbs.split():
            if not any(_allows(rule, verb, group, plural, name) for rule in rules):
                return f"{self._standing.user} cannot {verb} {plural} in the namespace {namespace}."
        return ""

    async def _rules_in(self, namespace: str) -> list[Json] | None:
        """None if the hub cannot list them all, as with a cloud's own authorizer."""
        now = monotonic()
        self._rules = {place: found for place, found in self._rules.items() if now < found[0]}
        if namespace not in self._rules and not self._standing.hub_trouble:
            try:
                review = await self._client.create(RULES_REVIEWS, {"metadata": {}, "spec": {"namespace": namespace}})
                rules = None if review["status"]["incomplete"] else review["status"]["resourceRules"]
            except ApiError:
                rules = None
            self._rules[namespace] = now + _FRESH_SECONDS, rules
        return self._rules.get(namespace, (0, None))[1]


def _allows(rule: Json, verb: str, group: str, plural: str, name: str) -> bool:
    asked = {"verbs": verb, "apiGroups": group, "resources": plural}
    is_listed = all({"*", wanted} & set(rule.get(field, ())) for field, wanted in asked.items())
    return is_listed and name in rule.get("resourceNames", [name])

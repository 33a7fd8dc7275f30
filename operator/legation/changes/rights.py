"""The rights that each kind of login needs, and what a cluster says that one has."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Literal

from legation.api.base import Json
from legation.api.change import KINDS
from legation.kube import resources
from legation.kube.client import ApiError
from legation.kube.remote import Remote

Purpose = Literal["changer", "reader", "restarter"]
_RBAC = "rbac.authorization.k8s.io"
_ELSEWHERE = ("", "default", "kube-system", "flux-system")
_MOST_NAMESPACES = 200


def needed(purpose: Purpose) -> list[Json]:
    """As RBAC rules."""
    if purpose == "restarter":
        return [{"apiGroups": ["apps"], "resources": ["deployments", "statefulsets"], "verbs": ["get", "patch"]}]
    groups = defaultdict(list)
    for version, plural in KINDS.values():
        groups[version.rpartition("/")[0]].append(plural)
    verbs = ["get"] if purpose == "reader" else ["get", "create", "patch", "delete"]
    return [{"apiGroups": [group], "resources": plurals, "verbs": verbs} for group, plurals in groups.items()]


def manifests(purpose: Purpose, name: str, home: str, namespaces: Sequence[str]) -> list[Json]:
    """The ClusterRole is bound only by RoleBindings, so it holds in those namespaces alone."""
    own, role = {"name": name, "namespace": home}, {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
    binding = {"roleRef": role, "subjects": [{"kind": "ServiceAccount", **own}]}
    token = {"metadata": own | {"annotations": {"kubernetes.io/service-account.name": name}}}
    return [
        resources.NAMESPACES.typed({"metadata": {"name": home}}),
        resources.SERVICE_ACCOUNTS.typed({"metadata": own, "automountServiceAccountToken": False}),
        resources.SECRETS.typed(token | {"type": "kubernetes.io/service-account-token"}),
        {"apiVersion": f"{_RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": needed(purpose)},
        *(resources.ROLE_BINDINGS.typed({"metadata": own | {"namespace": each}, **binding}) for each in namespaces),
    ]


async def abilities(cluster: Remote, namespace: str) -> dict[str, list[str]]:
    """For each verb, the kinds that it may be used on."""
    return {
        verb: [
            kind
            for kind, (version, plural) in KINDS.items()
            if await cluster.may(verb, version.rpartition("/")[0], plural, namespace)
        ]
        for verb in ("get", "create", "patch", "delete")
    }


async def excesses(cluster: Remote, namespaces: Sequence[str]) -> AsyncIterator[str]:
    """A cluster answers only for a namespace that is named, so others are found by listing them, or guessed."""
    try:
        listed = [
            item["metadata"]["name"] for item in (await cluster.request("GET", resources.NAMESPACES.path()))["items"]
        ]
    except ApiError:
        listed = []
    others = [name for name in dict.fromkeys([*_ELSEWHERE, *listed[:_MOST_NAMESPACES]]) if name not in namespaces]
    rbac = [(verb, _RBAC, kind) for verb in ("create", "update", "patch") for kind in ("roles", "rolebindings")]
    rbac += [("create", _RBAC, "clusterrolebindings"), ("bind", _RBAC, "clusterroles"), ("escalate", _RBAC, "roles")]
    acting = [
        ("get", "", "pods"),
        ("create", "", "pods"),
        ("delete", "", "pods"),
        ("patch", "apps", "deployments"),
        ("get", "", "configmaps"),
    ]
    for what, questions, places in (
        ("read Secrets", [(verb, "", "secrets") for verb in ("get", "list", "watch")], [*namespaces, *others]),
        ("change RBAC", rbac, [*namespaces, *others]),
        ("act", acting, others),
    ):
        found = []
        for place in places:
            if any([await cluster.may(*question, place) for question in questions]):
                found.append(place or "every namespace")
                if not place:
                    break
        if found:
            yield f"It can {what} in {', '.join(found)}."
